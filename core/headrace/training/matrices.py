"""A timeline's events as the matrices that `BiasedMF` and the challengers are fitted to."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from headrace.arrays import Array, Doubles, Floats, Ints, Longs
from headrace.data.catalog import Catalog, Listing
from headrace.data.weights import observed
from headrace.kernels.jit import no_alloc
from headrace.kernels.simd import aligned_zeros
from headrace.models.content import features_of
from headrace.models.ratings.als import equations_scratch
from headrace.models.ratings.items import MEAN, SPREAD, RatedItems, fold_in_ratings
from headrace.signals.rating import resized
from headrace.training.local import LocalTimeline
from headrace.training.timeline import Timeline


class Cells(NamedTuple):
    """Users by the engine's item rows. Locally, row `u` is user `u` of the histories."""

    matrix: csr_array
    times: csr_array
    """The same cells' times, in Unix microseconds."""
    whole: bool = True
    """False if these are only some of the users, because one process may not hold them all."""


def ratings_before(replay: Timeline, stop: int) -> Cells:
    """Each user's latest rating of each item, from before the instant at position `stop`."""
    return _gathered(replay, own_ratings, stop)


def likes_before(replay: Timeline, stop: int) -> Cells:
    """1 for each item that a user had liked by then. Items that are yet to come have no column."""
    return _gathered(replay, _own_likes, stop)


def item_features(catalog: Catalog | None, names: list[str]) -> csr_array | None:
    """Items by the hashed words of their listings, or None if there are none."""
    if not catalog:
        return None
    features = features_of([catalog.get(name) or Listing("") for name in names])
    return features[:, np.unique(features.indices)] if features.nnz else None


def own_ratings(share: LocalTimeline, before: int, every: int = 1) -> Cells:
    """Those of one user in `every`, at times earlier than `before`."""
    ratings = observed(share.histories, share.engine.settings)
    events = share.counted(~np.isnan(ratings))
    cells = _latest(share, events[share.histories.time[events] < before], ratings, every)
    return _widened(cells, len(share.engine.items))


def _own_likes(share: LocalTimeline, before: int, every: int) -> Cells:
    events = np.sort(share.order[: share.times.searchsorted(before)])
    return _latest(share, events, np.sign(share.past.weight), every)


def _latest(share: LocalTimeline, events: Longs, values: Array, every: int) -> Cells:
    """`events` ascend, so of one cell's events the last is the latest."""
    histories = share.histories
    users = histories.offsets.searchsorted(events, "right") - 1
    events, users = events[users % every == 0], users[users % every == 0] // every
    pairs = users << 32 | share.past.row[events]
    order = np.argsort(pairs, kind="stable")
    last = order[np.diff(pairs[order], append=-1) != 0]
    events, count = events[last], -(-len(histories) // every)
    columns, starts = share.past.row[events], users[last].searchsorted(np.arange(count + 1))
    shape = count, int(columns.max(initial=-1)) + 1
    matrix = csr_array((values[events].astype(np.float32), columns, starts), shape)
    return Cells(matrix, csr_array((histories.time[events].astype(float), columns, starts), shape))


def _widened(cells: Cells, items: int) -> Cells:
    for matrix in cells[:2]:
        matrix.resize(cells.matrix.shape[0], items)
    return cells


def _gathered(
    replay: Timeline, own: Callable[[LocalTimeline, int, int], Cells], stop: int
) -> Cells:
    before, every = replay.time_at(stop), 1
    if replay.most_gathered:
        every = max(-(-sum(replay.each(_size, own, before)) // replay.most_gathered), 1)
    parts = replay.each(own, before, every)
    items = max(part.matrix.shape[1] for part in parts)
    matrices, times, _ = zip(*(_widened(part, items) for part in parts), strict=True)
    return Cells(vstack(matrices, "csr"), vstack(times, "csr"), every == 1)


def _size(
    share: LocalTimeline, own: Callable[[LocalTimeline, int, int], Cells], before: int
) -> int:
    return int(own(share, before, 1).matrix.nnz)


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


def _equations(share: LocalTimeline, items: RatedItems, before: int, block: slice) -> Floats:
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


@no_alloc
def _fold_in_users(
    items: RatedItems, starts: Longs, rows: Ints, ratings: Doubles, scratch: Floats, users: Floats
) -> None:
    for user in range(len(users)):
        start, count = starts[user], starts[user + 1] - starts[user]
        fold_in_ratings(items, rows[start:], ratings[start:], count, scratch, users[user])
