"""How much an event counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Doubles, Floats, Keys, Longs
from headrace.events.standard_types import StandardType
from headrace.model.event_types import type_table
from headrace.model.histories import MET, Histories
from headrace.model.profile import NO_RATINGS
from headrace.model.rating_events import observed, standing
from headrace.model.undoing import FIRST_UNDOING, zero_undone
from headrace.names import name_key
from headrace.settings.model import ModelSettings

_TYPES_NAMED = 5
_RATING = int(StandardType.RATING)


class Weighed(NamedTuple):
    weights: Floats
    """Positive for a like, and negative for a dislike or a low rating."""
    ratings: Floats
    """The ratings that stand, as `Past` holds them."""
    void: Bools
    """The events that count as if they had not happened: of no weight, or undone."""


def weighed(histories: Histories, settings: ModelSettings) -> Weighed:
    """A rating below a stated scale's middle is a dislike. A replaced rating weighs nothing."""
    table = type_table(settings)
    rows = table.rows(histories.kind)
    weights, types = table.weight.take(rows), table.standard.take(rows)
    last_type = types.max(initial=0)
    if last_type >= FIRST_UNDOING:
        zero_undone(histories, types, weights)
    void = (weights == 0) & (histories.kind != MET)
    if not (settings.rating_scale or (last_type >= _RATING and _RATING in types)):
        return Weighed(weights, NO_RATINGS, void)
    given = observed(histories, settings)
    ratings, may_be_like = standing(histories, given), (weights >= 0) & table.may_rate.take(rows)
    weights[may_be_like & _is_low(histories.value, settings)] = -1
    weights[may_be_like & np.isnan(ratings) & ~np.isnan(given)] = 0
    return Weighed(weights, ratings, void & np.isnan(given) & (weights == 0))


def weigh(histories: Histories, settings: ModelSettings) -> tuple[Floats, Floats]:
    """Each event's weight, and the ratings that stand."""
    return weighed(histories, settings)[:2]


def event_weights(histories: Histories, settings: ModelSettings) -> Floats:
    return weighed(histories, settings).weights


def are_likes(histories: Histories, rows: Longs, settings: ModelSettings) -> Bools:
    """Whether the events at `rows` were likes when they came."""
    table = type_table(settings)
    types = table.rows(histories.kind[rows])
    is_low = table.may_rate[types] & _is_low(histories.value[rows], settings)
    return (table.weight[types] > 0) & ~is_low


def without_likes(histories: Histories, among: Bools, settings: ModelSettings) -> Histories:
    """The likes `among` these events go on hiding their items, and say nothing of taste."""
    weights, _, void = weighed(histories, settings)
    blanked = among & (weights >= 0) & ~void
    return replace(histories, kind=np.where(blanked, np.uint64(MET), histories.kind))


def _is_low(values: Doubles, settings: ModelSettings) -> Bools:
    return values < (sum(settings.rating_scale) / 2 if settings.rating_scale else -np.inf)


def type_weights(kinds: Keys, settings: ModelSettings) -> Floats:
    """The weight of each event's type: negative for a dislike, 0 for an unknown type."""
    table = type_table(settings)
    return table.weight.take(table.rows(kinds))


def are_unknown(kinds: Keys, settings: ModelSettings) -> Bools:
    """Whether each type has no usual name and is not in `weights`, so weighs 0 by oversight."""
    table = type_table(settings)
    return ~table.is_known.take(table.rows(kinds))


def type_counts(kinds: Keys, names: Mapping[int, str]) -> Counter[str]:
    keys, counts = np.unique_counts(kinds)
    return Counter(dict(zip(map(names.__getitem__, keys.tolist()), counts.tolist(), strict=True)))


def weight_fault(counts: Mapping[str, int], settings: ModelSettings) -> str | None:
    """Why events with these counts by type are no ground for a model, if they are not.

    Types that weigh nothing on purpose, such as impressions, count neither for nor against.
    """
    if not counts:
        return "there are no events"
    names, numbers = zip(*Counter(counts).most_common(), strict=True)
    kinds, sizes = np.array(list(map(name_key, names)), np.uint64), np.array(numbers)
    weights, unknown = type_weights(kinds, settings), are_unknown(kinds, settings)
    if not (weights > 0).any():
        fault, blamed = "no event has a positive weight", weights <= 0
    elif sizes[unknown].sum() > sizes[weights != 0].sum():
        fault, blamed = "most events weigh nothing", unknown
    else:
        return None
    found = ", ".join(
        f"{names[at]} ({sizes[at]:,})" for at in np.flatnonzero(blamed)[:_TYPES_NAMED]
    )
    return f"{fault}: {found}; give each type a weight in `weights`, or 0 if it should not count"
