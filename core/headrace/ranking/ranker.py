"""Scores candidates: linear . x + output . relu(hidden x + by_user u + bias)."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import TILE_ROWS, add_product
from headrace.kernels.simd import LANES, broadcast, fma, load, maximum, pointer, store
from headrace.ranking.features import ITEM_FEATURES, USER_FEATURES

UNITS = 32

BLEND = {
    "trend_1": 0.05,
    "trend_2": 0.1,
    "trend_3": 0.15,
    "sgd_visit": 0.1,
    "sgd_taste": 0.2,
    "taste_cosine": 1.5,
    "visit_cosine": 1.5,
    "last_slow": 0.1,
    "visit_fast": 0.15,
    "visit_slow": 0.2,
    "taste_slow": 0.1,
}
"""The linear weights until a refit has examples enough to learn from."""
EXTRA_WEIGHT = 0.1
"""Likewise, for a predicted rating or a challenger's score."""
LIKENESS = {
    "taste_cosine": 2.0,
    "sgd_visit": 0.05,
    "last_slow": 0.1,
    "last_back": 0.05,
    "trend_4": 0.01,
}
"""The linear weights for similar items. Popularity does little more than break ties."""


class Ranker(NamedTuple):
    linear: Floats
    hidden: Floats
    """(ITEM_FEATURES and then any extra ones, UNITS)"""
    by_user: Floats
    """(USER_FEATURES + 1, UNITS); the last row is the bias."""
    output: Floats

    @property
    def extras(self) -> int:
        return len(self.linear) - len(ITEM_FEATURES)


def fixed_blend(weights: dict[str, float] = BLEND, extras: int = 0) -> Ranker:
    linear = [weights.get(name, 0) for name in ITEM_FEATURES] + [EXTRA_WEIGHT] * extras
    return Ranker(
        np.array(linear, np.float32),
        np.zeros((len(linear), UNITS), np.float32),
        np.zeros((len(USER_FEATURES) + 1, UNITS), np.float32),
        np.zeros(UNITS, np.float32),
    )


@no_alloc
def score(
    ranker: Ranker, user: Floats, tiles: Floats, biases: Floats, units: Floats, scores: Floats
) -> None:
    """Scores every lane of `tiles`. `units` (tiles, UNITS, LANES) is left holding the ReLUs."""
    for unit in range(UNITS):
        biases[unit] = ranker.by_user[len(user), unit]
    for feature in range(len(user)):
        for unit in range(UNITS):
            biases[unit] += user[feature] * ranker.by_user[feature, unit]

    features, hidden = len(ranker.linear), ranker.hidden
    for tile in range(len(tiles)):
        inputs, active, result = tiles[tile], units[tile], broadcast(0)
        for feature in range(features):
            result = fma(broadcast(ranker.linear[feature]), load(inputs, feature * LANES), result)
        for unit in range(UNITS):
            store(active, unit * LANES, broadcast(biases[unit]))
        for unit in range(0, UNITS, TILE_ROWS):
            out, weights = pointer(active, unit * LANES), pointer(hidden, unit)
            add_product(out, LANES, weights, 1, UNITS, pointer(inputs, 0), LANES, features)
        for unit in range(UNITS):
            rectified = maximum(load(active, unit * LANES), broadcast(0))
            store(active, unit * LANES, rectified)
            result = fma(broadcast(ranker.output[unit]), rectified, result)
        store(scores, tile * LANES, result)
