"""Sweeps of ALS over ratings that no one process holds: only sums by item travel."""

from functools import reduce

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.kernels import lean
from headrace.model.live_ratings import resized
from headrace.model.matrices import own_ratings
from headrace.model.ratings.equations import equations_scratch
from headrace.model.ratings.items import MEAN, SPREAD, RatedItems, fold_in_ratings
from headrace.model.replay import Replay
from headrace.model.simd import aligned_zeros
from headrace.model.timeline import Timeline

SWEEPS = 2
BLOCK = 50_000
"""So many items' equations are summed at a time: 54 MB from each share."""


def swept(replay: Timeline, stop: int, items: RatedItems) -> RatedItems:
    """Goes on from a fit to some of the users, with every rating before position `stop`."""
    before, (count, width) = replay.time_at(stop), items.vectors.shape
    for _ in range(SWEEPS):
        solved = resized(items, count)
        for first in range(0, count, BLOCK):
            block = slice(first, first + BLOCK)
            sums = reduce(np.add, replay.each(_equations, items, before, block)).astype(np.float64)
            solved.counts[block] = counts = sums[:, 0, 0].copy()
            sums[:, 0, 0] += items.ridges[0]
            for factor in range(1, width):
                sums[:, factor, factor] += items.ridges[1] + items.ridges[2] * counts
            solved.vectors[block] = np.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]
        items = solved
    return items


def _equations(share: Replay, items: RatedItems, before: int, block: slice) -> Floats:
    """By item, F'F and then F'(z - b) of `ratings.equations`, over this share's users."""
    matrix, width = own_ratings(share, before).matrix, items.vectors.shape[1]
    rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    users, ratings = aligned_zeros(matrix.shape[0], width), matrix.data.astype(np.float64)
    _fold_in_users(items, *rows, ratings, equations_scratch(width), users)
    biases, users[:, 0] = users[:, 0].copy(), 1
    by_item = matrix[:, block].T.tocsr()
    standard = (by_item.data - items.scale[MEAN]) / items.scale[SPREAD]
    sums = np.empty((by_item.shape[0], width, width + 1), np.float32)
    by_item.data = standard - biases[by_item.indices]
    sums[..., -1] = by_item @ users
    by_item.data[:] = 1
    for factor in range(width):
        sums[..., factor] = by_item @ (users * users[:, factor, None])
    return sums


@lean
def _fold_in_users(
    items: RatedItems, starts: Longs, rows: Ints, ratings: Doubles, scratch: Floats, users: Floats
) -> None:
    for user in range(len(users)):
        start, count = starts[user], starts[user + 1] - starts[user]
        fold_in_ratings(items, rows[start:], ratings[start:], count, scratch, users[user])
