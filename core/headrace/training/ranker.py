"""Learns the ranker by a listwise softmax over each example's candidates, with Adam."""

import math

import numpy as np

from headrace.arrays import Array, Floats, Ints, Longs
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.linalg import TILE_ROWS, add_product, add_scaled
from headrace.kernels.simd import (
    LANES,
    broadcast,
    fma,
    load,
    maximum,
    pointer,
    store,
    total,
    transpose,
)
from headrace.ranking.ranker import UNBOUNDED, UNITS, Ranker, Weights, score
from headrace.training.examples import MISSED, STEP, Examples, unpack_tiles

ENOUGH_EXAMPLES = 300
EPOCHS, MOST_EPOCHS = 4, 70
RARE = 0.05
"""A feature that is non-zero less often than this is not scaled, as its spread is misleading."""
BATCH = 32
RATE = 0.01
DECAY = 2.0
_TINY = np.float32(1e-12)


def fit_ranker(examples: Examples, start: Ranker, seed: int) -> Ranker:
    """Starts from the fixed blend `start`, and returns that if there are too few examples."""
    examples, blend = examples.where(examples.labels != MISSED), start.weights
    count = len(examples.labels)
    if count < ENOUGH_EXAMPLES:
        return start
    random = np.random.default_rng(seed)
    sampled = random.integers(0, count, 4000)
    tiles = examples.starts[sampled] + random.integers(0, examples.counts[sampled]) // LANES
    sample = examples.tiles[tiles].transpose(1, 0, 2).reshape(len(blend.linear), -1)
    mean, spread = _mean_and_spread(sample * STEP, 1)
    rare = np.count_nonzero(sample, 1) < len(tiles) * LANES * RARE
    # The items of one basket share their candidates, and so one pass through the network.
    runs = np.flatnonzero(np.diff(examples.starts, prepend=-1, append=-1))
    spread[rare], bounds = 1, _bounds(examples, runs[:-1])
    user_mean, user_spread = _mean_and_spread(examples.users, 0)
    examples = examples._replace(users=(examples.users - user_mean) / user_spread)

    prior = np.concatenate([part.ravel() for part in blend._replace(linear=blend.linear * spread)])
    weights = prior + random.normal(0, 0.1, len(prior)).astype(np.float32) * (prior == 0)
    ranker = _unflatten(weights, blend)
    gradient = np.zeros_like(prior)
    slopes = _unflatten(gradient, blend)
    epochs = min(max(EPOCHS, 20_000 // (len(runs) - 1)), MOST_EPOCHS)
    order = np.concatenate([random.permutation(len(runs) - 1) for _ in range(epochs)])
    scale = np.reciprocal(spread)
    _descend(ranker, slopes, examples, mean, scale, (runs, order), weights, gradient, prior)

    # The examples say nothing of a feature that never varies, so it keeps its blend. They do not
    # show how far a rare one goes, so the blend's rare features are not clipped either.
    idle = sample.min(1) == sample.max(1)
    bounds[: len(idle)][idle | rare & (blend.linear > 0)] = UNBOUNDED
    linear = np.where(idle, blend.linear, ranker.linear / spread)
    hidden, by_user = ranker.hidden * ~idle[:, None] / spread[:, None], ranker.by_user.copy()
    by_user[:-1] /= user_spread[:, None]
    by_user[-1] -= mean @ hidden + user_mean @ by_user[:-1]
    # The linear term's offset is the same for all of a user's candidates, so it can go.
    learned = Weights(linear, hidden, by_user, ranker.output.copy())
    return start._replace(weights=learned, bounds=bounds)


def _bounds(examples: Examples, chosen: Longs) -> Floats:
    low, high = _extremes(examples.tiles, examples.starts[chosen], examples.counts[chosen])
    lowest = np.append(low.reshape(-1, LANES).min(1) * STEP, examples.users.min(0))
    highest = np.append(high.reshape(-1, LANES).max(1) * STEP, examples.users.max(0))
    return np.stack((lowest, highest), axis=1)


@kernel
def _extremes(tiles: Array, starts: Longs, counts: Ints) -> tuple[Array, Array]:
    """The lowest and the highest value at each place of those examples' tiles."""
    low, high = tiles[starts[0]].flatten(), tiles[starts[0]].flatten()
    for example, start in enumerate(starts):
        for tile in range(start, start + (counts[example] + LANES - 1) // LANES):
            values = pointer(tiles, tile * len(low))
            for at in range(len(low)):
                low[at], high[at] = min(low[at], values[at]), max(high[at], values[at])
    return low, high


def _mean_and_spread(values: Floats, axis: int) -> tuple[Floats, Floats]:
    """A feature that hardly varied, such as a log at its floor, must not blow up when it does."""
    mean = values.mean(axis, np.float64)
    spread = np.maximum(values.std(axis, np.float64), np.abs(mean / 6).clip(0.05, 1))
    return mean.astype(np.float32), spread.astype(np.float32)


def _unflatten(flat: Floats, blend: Weights) -> Weights:
    parts = np.split(flat, np.cumsum([part.size for part in blend])[:-1])
    return Weights(*(part.reshape(like.shape) for part, like in zip(parts, blend, strict=True)))


@kernel
def _descend(
    ranker: Weights,
    slopes: Weights,
    examples: Examples,
    mean: Floats,
    scale: Floats,
    steps: tuple[Longs, Longs],
    weights: Floats,
    gradient: Floats,
    prior: Floats,
) -> None:
    """`ranker` and `slopes` are views of `weights` and `gradient`."""
    (runs, order), most = steps, 0
    for count in examples.counts:
        most = max(most, count // LANES + 1)
    biases, errors = np.empty(UNITS, np.float32), np.empty(most * LANES, np.float32)
    units = np.empty((most, UNITS, LANES), np.float32)
    standard = np.empty((most, len(mean), LANES), np.float32)
    momentum, squares = np.zeros_like(weights), np.zeros_like(weights)
    pull = np.float32(DECAY * BATCH / (len(runs) - 1))
    for done in range(1, len(order) + 1):
        example, stop = runs[order[done - 1]], runs[order[done - 1] + 1]
        start, count = examples.starts[example], examples.counts[example]
        tiles = standard[: (count + LANES - 1) // LANES]
        unpack_tiles(examples.tiles[start:], mean, scale, tiles)
        score(ranker, examples.users[example], tiles, biases, units, errors)
        _softmax_errors(errors, count, examples.labels[example:stop])
        add_slopes(ranker, examples.users[example], tiles, units, errors, slopes)
        if done % BATCH == 0:
            warm_up = min(1.0, done / (20 * BATCH))
            rate = np.float32(RATE * warm_up * (1 - done / len(order)))
            unbias = np.float32(1 / (1 - 0.99 ** (done / BATCH)))
            for index in range(len(weights)):
                slope = gradient[index] + pull * (weights[index] - prior[index])
                momentum[index] += np.float32(0.1) * (slope - momentum[index])
                squares[index] += np.float32(0.01) * (slope * slope + _TINY - squares[index])
                size = np.sqrt(squares[index] * unbias) + np.float32(1e-3)
                weights[index] -= rate * momentum[index] / size
                gradient[index] = 0
                # An unused unit's numbers would fade into subnormals, which are slow.
                weights[index] = weights[index] + _TINY - _TINY
                momentum[index] = momentum[index] + _TINY - _TINY


@no_alloc
def _softmax_errors(scores: Floats, count: int, labels: Ints) -> None:
    """Turns scores into the loss's slope: over the labels, softmax(scores) - one_hot(label)."""
    top, odds_total = np.float32(-np.inf), np.float32(0)
    for index in range(count):
        top = max(top, scores[index])
    for index in range(count):
        scores[index] = math.exp(max(scores[index] - top, np.float32(-20)))
        odds_total += scores[index]
    for index in range(len(scores)):
        scores[index] = scores[index] / odds_total * len(labels) if index < count else 0
    for label in labels:
        scores[label] -= 1


@no_alloc
def add_slopes(
    ranker: Weights, user: Floats, tiles: Floats, units: Floats, errors: Floats, slopes: Weights
) -> None:
    """Back-propagates `errors` through `score`, whose `units` it overwrites."""
    features = len(ranker.linear)
    for unit in range(UNITS):
        by_output = by_bias = broadcast(0)
        for tile in range(len(tiles)):
            at, error = (tile * UNITS + unit) * LANES, load(errors, tile * LANES)
            active = load(units, at)
            by_output = fma(active, error, by_output)
            # 1 where the unit is on, and 0 where it is off.
            is_on = active / maximum(active, broadcast(1e-30))
            store(units, at, is_on * error * broadcast(ranker.output[unit]))
            by_bias += load(units, at)
        slopes.output[unit] += total(by_output)
        slopes.by_user[len(user), unit] += total(by_bias)
        for feature in range(len(user)):
            slopes.by_user[feature, unit] += total(by_bias) * user[feature]

    for feature in range(features):
        direct = broadcast(0)
        for tile in range(len(tiles)):
            x = load(tiles, (tile * features + feature) * LANES)
            direct = fma(x, load(errors, tile * LANES), direct)
        slopes.linear[feature] += total(direct)
    whole = features // TILE_ROWS * TILE_ROWS
    for tile in range(len(tiles)):
        for unit in range(0, UNITS, LANES):
            back = pointer(units, (tile * UNITS + unit) * LANES)
            transpose(back, 0)
            for feature in range(0, whole, TILE_ROWS):
                out = pointer(slopes.hidden, feature * UNITS + unit)
                inputs = pointer(tiles, (tile * features + feature) * LANES)
                add_product(out, UNITS, inputs, LANES, 1, back, LANES, LANES)
            for feature in range(whole, features):
                out = pointer(slopes.hidden, feature * UNITS + unit)
                for lane in range(LANES):
                    add_scaled(out, tiles[tile, feature, lane], pointer(back, lane * LANES), LANES)
