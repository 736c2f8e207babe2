"""How much an event counts."""

import numpy as np

from headrace.arrays import Floats, Keys
from headrace.kernels import lean
from headrace.model.histories import VISITED
from headrace.names import name_key
from headrace.settings.model import ModelSettings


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
