"""Scores candidates: linear . x + output . relu(hidden x + by_user u + bias).

A network's answer means nothing outside the range that it was trained on, so x and u are first
clipped to that range.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Floats
from headrace.data.items import pack_names, unpack_names
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import TILE_ROWS, add_product
from headrace.kernels.simd import LANES, broadcast, fma, load, maximum, pointer, store
from headrace.signals.shared.tables import State, named, wrong_shape

UNITS = 32
UNBOUNDED = np.finfo(np.float32).max * np.array([-1, 1], np.float32)


class Weights(NamedTuple):
    linear: Floats
    hidden: Floats
    """(features, UNITS)"""
    by_user: Floats
    """(user features + 1, UNITS); the last row is the bias."""
    output: Floats


def zero_weights(features: int, user_features: int) -> Weights:
    shapes = (features,), (features, UNITS), (user_features + 1, UNITS), (UNITS,)
    return Weights._make(np.zeros(shape, np.float32) for shape in shapes)


class Ranker(NamedTuple):
    """Weights by feature name, so that they outlive a change to the signals."""

    features: tuple[str, ...]
    user_features: tuple[str, ...]
    weights: Weights
    bounds: Floats
    """The lowest and highest value of each feature, and then of each user feature."""

    @classmethod
    def linear(cls, weights: Mapping[str, float], user_features: Sequence[str] = ()) -> Self:
        zeros = zero_weights(len(weights), len(user_features))
        zeros.linear[:] = list(weights.values())
        bounds = np.tile(UNBOUNDED, (len(weights) + len(user_features), 1))
        return cls(tuple(weights), tuple(user_features), zeros, bounds)

    def over(self, features: Sequence[str], user_features: Sequence[str]) -> "Ranker":
        """The same weights for these features, in this order. One that it lacks weighs nothing."""
        ranker = Ranker.linear(dict.fromkeys(features, 0), user_features)
        own, new = self.weights, ranker.weights
        for at, name in enumerate(self.features):
            if name in features:
                place = features.index(name)
                new.linear[place], new.hidden[place] = own.linear[at], own.hidden[at]
                ranker.bounds[place] = self.bounds[at]
        for at, name in enumerate(self.user_features):
            if name in user_features:
                place = user_features.index(name)
                new.by_user[place] = own.by_user[at]
                ranker.bounds[len(features) + place] = self.bounds[len(self.features) + at]
        new.by_user[-1], new.output[:] = own.by_user[-1], own.output
        return ranker

    def state(self, prefix: str) -> State:
        return named(self.weights, prefix) | {
            prefix + "bounds": self.bounds,
            prefix + "features": pack_names(self.features),
            prefix + "user_features": pack_names(self.user_features),
        }

    @classmethod
    def load(cls, state: Mapping[str, Array], prefix: str) -> Self:
        """One that was stored with no bounds is not clipped."""
        features = dict.fromkeys(unpack_names(state[prefix + "features"]), 0)
        ranker = cls.linear(features, unpack_names(state[prefix + "user_features"]))
        bounds = {prefix + "bounds": ranker.bounds} if prefix + "bounds" in state else {}
        for name, array in (named(ranker.weights, prefix) | bounds).items():
            if state[name].shape != array.shape:
                raise wrong_shape(name)
            array[:] = state[name]
        return ranker


@no_alloc
def clip(bounds: Floats, user: Floats, tiles: Floats) -> None:
    features, zero = tiles.shape[1], broadcast(0)
    for feature in range(features):
        low, minus_high = broadcast(bounds[feature, 0]), broadcast(-bounds[feature, 1])
        for at in range(feature * LANES, tiles.size, features * LANES):
            store(tiles, at, maximum(zero - maximum(zero - load(tiles, at), minus_high), low))
    for at, value in enumerate(user):
        user[at] = min(max(value, bounds[features + at, 0]), bounds[features + at, 1])


@no_alloc
def score(
    ranker: Weights, user: Floats, tiles: Floats, biases: Floats, units: Floats, scores: Floats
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
