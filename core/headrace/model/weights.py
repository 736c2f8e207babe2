"""How much an event counts."""

import numpy as np

from headrace.arrays import Bools, Doubles, Floats, Keys, Longs
from headrace.kernels import lean
from headrace.model.histories import VISITED, Histories
from headrace.model.profile import NO_RATINGS
from headrace.model.rating_events import may_hold_ratings, observed, standing
from headrace.names import name_key
from headrace.settings.model import ModelSettings


def weigh(histories: Histories, settings: ModelSettings) -> tuple[Floats, Floats]:
    """Each event's weight, and the ratings that stand, as `Past` holds them.

    A value below the middle of a stated scale makes a dislike. A replaced rating weighs nothing.
    """
    weights = type_weights(histories.kind, settings)
    if not may_hold_ratings(histories, settings):
        return weights, NO_RATINGS
    given = observed(histories, settings)
    ratings, may_be_like = standing(histories, given), weights >= 0
    weights[may_be_like & _is_low(histories.value, settings)] = -1
    weights[may_be_like & np.isnan(ratings) & ~np.isnan(given)] = 0
    return weights, ratings


def event_weights(histories: Histories, settings: ModelSettings) -> Floats:
    """Positive for a like, and negative for a dislike or a low rating."""
    return weigh(histories, settings)[0]


def are_likes(histories: Histories, rows: Longs, settings: ModelSettings) -> Bools:
    """Whether the events at `rows` were likes when they came."""
    weighted = type_weights(histories.kind[rows], settings) > 0
    return weighted & ~_is_low(histories.value[rows], settings)


def _is_low(values: Doubles, settings: ModelSettings) -> Bools:
    return values < (sum(settings.rating_scale) / 2 if settings.rating_scale else -np.inf)


def type_weights(kinds: Keys, settings: ModelSettings) -> Floats:
    """The weight of each event's type: negative for a dislike, 0 for an unknown type."""
    known = np.array([VISITED, *map(name_key, settings.weights)], np.uint64)
    weights = np.zeros(len(kinds), np.float32)
    _match(kinds, known, np.array([1, *settings.weights.values()], np.float32), weights)
    return weights


@lean
def _match(kinds: Keys, known: Keys, weight_of: Floats, weights: Floats) -> None:
    for index in range(len(known)):
        kind, weight = known[index], weight_of[index]
        for event in range(len(kinds)):
            weights[event] = weight if kinds[event] == kind else weights[event]
