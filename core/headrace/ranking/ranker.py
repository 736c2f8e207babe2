"""Scores candidates: linear . x + output . relu(hidden x + by_user u + bias)."""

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

    @classmethod
    def linear(cls, weights: Mapping[str, float], user_features: Sequence[str] = ()) -> Self:
        zeros = zero_weights(len(weights), len(user_features))
        zeros.linear[:] = list(weights.values())
        return cls(tuple(weights), tuple(user_features), zeros)

    def over(self, features: Sequence[str], user_features: Sequence[str]) -> "Ranker":
        """The same weights for these features, in this order. One that it lacks weighs nothing."""
        own, new = self.weights, zero_weights(len(features), len(user_features))
        for at, name in enumerate(self.features):
            if name in features:
                place = features.index(name)
                new.linear[place], new.hidden[place] = own.linear[at], own.hidden[at]
        for at, name in enumerate(self.user_features):
            if name in user_features:
                new.by_user[user_features.index(name)] = own.by_user[at]
        new.by_user[-1], new.output[:] = own.by_user[-1], own.output
        return Ranker(tuple(features), tuple(user_features), new)

    def state(self, prefix: str) -> State:
        return named(self.weights, prefix) | {
            prefix + "features": pack_names(self.features),
            prefix + "user_features": pack_names(self.user_features),
        }

    @classmethod
    def load(cls, state: Mapping[str, Array], prefix: str) -> Self:
        features = tuple(unpack_names(state[prefix + "features"]))
        user_features = tuple(unpack_names(state[prefix + "user_features"]))
        weights = zero_weights(len(features), len(user_features))
        for name, array in named(weights, prefix).items():
            if state[name].shape != array.shape:
                raise wrong_shape(name)
            array[:] = state[name]
        return cls(features, user_features, weights)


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
