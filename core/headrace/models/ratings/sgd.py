"""Stochastic gradient descent on the sum that ALS minimises (Funk, 2006)."""

import numpy as np

from headrace.arrays import Floats, Ints, owners
from headrace.kernels.jit import no_alloc
from headrace.kernels.simd import LANES, broadcast, fma, load, pointer, prefetch, store, total
from headrace.models.ratings.als import Side, ridge_of, with_bias
from headrace.models.ratings.items import deviation

_PASSES = 5
_LOOKAHEAD = 16


class Descent:
    """Goes through the ratings that the sides observe, in one shuffled order."""

    def __init__(self, users: Side, items: Side, random: np.random.Generator) -> None:
        starts, columns, values = users.ratings
        order = random.permutation(len(columns))
        rows = owners(starts).astype(np.int32)
        self._cells = rows[order], columns[order], values[order].astype(np.float32)
        self._sides = users.vectors, users.counts, items.vectors, items.counts

    def sweep(self, ridges: Floats, rate: float) -> None:
        for _ in range(_PASSES):
            descend(*self._cells, *self._sides, ridges, rate)


@no_alloc
def descend(
    rows: Ints,
    columns: Ints,
    values: Floats,
    users: Floats,
    user_counts: Floats,
    items: Floats,
    item_counts: Floats,
    ridges: Floats,
    rate: float,
) -> None:
    """For each rating with error e, a user's p and an item's q each take a step:

        p = (p + step * q1) / (1 + rate * D / count)
        step = rate * e / (1 + rate * (|p1|² + |q1|²))

    where q1 is q with its bias replaced by 1, and D holds the row's ridges. Both divisions are
    near 1 in the ordinary course, and keep an outlier from throwing the vectors off.
    """
    width, one, pace = users.shape[1], np.float32(1), np.float32(rate)
    for cell in range(len(values)):
        ahead = min(cell + _LOOKAHEAD, len(values) - 1)
        prefetch(users, rows[ahead] * width)
        prefetch(items, columns[ahead] * width)
        p, q = pointer(users, rows[cell] * width), pointer(items, columns[cell] * width)
        squares = broadcast(0)
        for at in range(0, width, LANES):
            p1, q1 = with_bias(load(p, at), at, one), with_bias(load(q, at), at, one)
            squares = fma(p1, p1, fma(q1, q1, squares))
        error = values[cell] - deviation(p, q, width)
        step = broadcast(pace * error / (one + pace * total(squares)))
        for at in range(0, width, LANES):
            p0, q0 = load(p, at), load(q, at)
            for own, old, other, count in (
                (p, p0, q0, user_counts[rows[cell]]),
                (q, q0, p0, item_counts[columns[cell]]),
            ):
                diagonal = with_bias(broadcast(ridge_of(ridges, count)), at, ridges[0])
                shrink = fma(broadcast(pace / count), diagonal, broadcast(1))
                store(own, at, fma(step, with_bias(other, at, one), old) / shrink)
