"""A timeline's events as the matrices that `BiasedMF` and the challengers are fitted to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from headrace.arrays import Array, Longs
from headrace.model.catalog import Catalog
from headrace.model.content import features_of
from headrace.model.listing import Listing
from headrace.model.rating_events import observed
from headrace.model.replay import Replay
from headrace.model.timeline import Timeline


class Cells(NamedTuple):
    """Users by the engine's item rows. From a `Replay`, row `u` is user `u` of its histories."""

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


def own_ratings(share: Replay, before: int, every: int = 1) -> Cells:
    """Those of one user in `every`, at times earlier than `before`."""
    ratings = observed(share.histories, share.engine.settings)
    events = share.counted(~np.isnan(ratings))
    cells = _latest(share, events[share.histories.time[events] < before], ratings, every)
    return _widened(cells, len(share.engine.items))


def _own_likes(share: Replay, before: int, every: int) -> Cells:
    events = np.sort(share.order[: share.times.searchsorted(before)])
    return _latest(share, events, np.sign(share.past.weight), every)


def _latest(share: Replay, events: Longs, values: Array, every: int) -> Cells:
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


def _gathered(replay: Timeline, own: Callable[[Replay, int, int], Cells], stop: int) -> Cells:
    before, every = replay.time_at(stop), 1
    if replay.most_gathered:
        every = max(-(-sum(replay.each(_size, own, before)) // replay.most_gathered), 1)
    parts = replay.each(own, before, every)
    items = max(part.matrix.shape[1] for part in parts)
    matrices, times, _ = zip(*(_widened(part, items) for part in parts), strict=True)
    return Cells(vstack(matrices, "csr"), vstack(times, "csr"), every == 1)


def _size(share: Replay, own: Callable[[Replay, int, int], Cells], before: int) -> int:
    return int(own(share, before, 1).matrix.nnz)
