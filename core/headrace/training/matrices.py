"""A timeline's events as the matrices that `BiasedMF` and the challengers are fitted to."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from headrace.arrays import Array, Floats, Longs
from headrace.data.catalog import Catalog
from headrace.data.weights import observed
from headrace.kernels.simd import aligned_zeros
from headrace.models import MODELS, WITH_FEATURES
from headrace.models.base import Csr, Model
from headrace.models.content import item_features
from headrace.models.ratings.als import equations_scratch, solve_rows
from headrace.models.ratings.items import MEAN, SPREAD, RatedItems, resized
from headrace.settings.model import ModelSettings
from headrace.signals.shared.fitting import AlsTrainer
from headrace.training.timeline import LocalTimeline, Timeline


class TimelineData:
    """The `TrainingData` that signals are fitted to."""

    def __init__(self, timeline: Timeline, stop: int, catalog: Catalog | None) -> None:
        self._timeline, self.stop, self.catalog = timeline, stop, catalog
        self.names = timeline.engine.names
        self.has_ratings = any(timeline.each(LocalTimeline.has_ratings, timeline.time_at(stop)))

    def popularity(self) -> Longs:
        return np.bincount(self._timeline.items_at(slice(self.stop)), minlength=len(self.names))

    def als(self) -> AlsTrainer:
        return self._timeline.als_trainer()

    def fitted(self, model: str, stop: int) -> Any:
        timeline, new = self._timeline, new_model(model, self._timeline.engine.settings)
        cells = (ratings_before if new.needs_ratings else likes_before)(timeline, stop)
        kept = fit_cells(new, cells, self._features if model in WITH_FEATURES else None).signal()
        return refined(timeline, stop, kept) if model == "biased-mf" and not cells.whole else kept

    @cached_property
    def _features(self) -> csr_array | None:
        return item_features(self.catalog, self.names)


def new_model(name: str, settings: ModelSettings, **changes: object) -> Model:
    """A model that is given the seed, the scale and the `changes`, where it has such settings."""
    offered = {"seed": settings.seed, "scale": settings.rating_scale} | changes
    taken = offered.keys() & {each.name for each in fields(MODELS[name]) if each.init}
    return MODELS[name](**{setting: offered[setting] for setting in taken})


class Cells(NamedTuple):
    """Users by the engine's item rows. Locally, row `u` is user `u` of the histories."""

    matrix: csr_array
    times: csr_array
    """The same cells' times, in Unix microseconds."""
    whole: bool = True
    """False if these are only some of the users, because one process may not hold them all."""


ShardCells = Callable[[LocalTimeline, int, int], Cells]


def fit_cells(model: Model, cells: Cells, features: csr_array | None) -> Model:
    """An item that has features gets a column, even if it has no event yet."""
    matrix, times, _ = cells if features is None else _widened(cells, features.shape[0])
    return model.fit(matrix, times=times, features=features)


def ratings_before(timeline: Timeline, stop: int) -> Cells:
    """Each user's latest rating of each item, from before the instant at position `stop`."""
    return _gathered(timeline, own_ratings, stop)


def likes_before(timeline: Timeline, stop: int) -> Cells:
    """1 for each item that a user had liked by then. Items that are yet to come have no column."""
    return _gathered(timeline, _own_likes, stop)


def own_ratings(shard: LocalTimeline, before: int, every: int = 1) -> Cells:
    """The ratings of one user in `every`, at times earlier than `before`."""
    ratings = observed(shard.histories, shard.engine.settings)
    events = shard.counted(~np.isnan(ratings))
    cells = _latest(shard, events[shard.histories.time[events] < before], ratings, every)
    return _widened(cells, len(shard.engine.items))


def _own_likes(shard: LocalTimeline, before: int, every: int) -> Cells:
    events = np.sort(shard.order[: shard.times.searchsorted(before)])
    return _latest(shard, events, np.sign(shard.encoded.weight), every)


def _latest(shard: LocalTimeline, events: Longs, values: Array, every: int) -> Cells:
    """`events` ascend, so of one cell's events the last is the latest."""
    histories = shard.histories
    users = histories.offsets.searchsorted(events, "right") - 1
    events, users = events[users % every == 0], users[users % every == 0] // every
    pairs = users << 32 | shard.encoded.row[events]
    order = np.argsort(pairs, kind="stable")
    last = order[np.diff(pairs[order], append=-1) != 0]
    events, count = events[last], -(-len(histories) // every)
    columns, starts = shard.encoded.row[events], users[last].searchsorted(np.arange(count + 1))
    shape = count, int(columns.max(initial=-1)) + 1
    matrix = csr_array((values[events].astype(np.float32), columns, starts), shape)
    return Cells(matrix, csr_array((histories.time[events].astype(float), columns, starts), shape))


def _widened(cells: Cells, items: int) -> Cells:
    for matrix in cells[:2]:
        matrix.resize(cells.matrix.shape[0], items)
    return cells


def _gathered(timeline: Timeline, own: ShardCells, stop: int) -> Cells:
    """Stacks the shards' cells. If they are too many, only one user in `every` is taken."""
    before, every = timeline.time_at(stop), 1
    if timeline.most_gathered:
        every = max(-(-sum(timeline.each(_size, own, before)) // timeline.most_gathered), 1)
    parts = timeline.each(own, before, every)
    items = max(part.matrix.shape[1] for part in parts)
    matrices, times, _ = zip(*(_widened(part, items) for part in parts), strict=True)
    return Cells(vstack(matrices, "csr"), vstack(times, "csr"), every == 1)


def _size(shard: LocalTimeline, own: ShardCells, before: int) -> int:
    return int(own(shard, before, 1).matrix.nnz)


SWEEPS = 2
BLOCK = 50_000
"""So many items' equations are summed at a time: 54 MB from each shard."""


def refined(timeline: Timeline, stop: int, items: RatedItems) -> RatedItems:
    """Improves a fit to a sample of the users by ALS sweeps over all ratings before `stop`."""
    before, (count, width) = timeline.time_at(stop), items.vectors.shape
    for _ in range(SWEEPS):
        solved = resized(items, count)
        for first in range(0, count, BLOCK):
            block = slice(first, first + BLOCK)
            by_shard = timeline.each(_equations, items, before, block)
            sums = reduce(np.add, by_shard).astype(np.float64)
            solved.counts[block] = counts = sums[:, 0, 0].copy()
            sums[:, 0, 0] += items.ridges[0]
            for factor in range(1, width):
                sums[:, factor, factor] += items.ridges[1] + items.ridges[2] * counts
            solved.vectors[block] = np.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]
        items = solved
    return items


def _equations(shard: LocalTimeline, items: RatedItems, before: int, block: slice) -> Floats:
    """By item, F'F and then F'(z - b) of `ratings/als.py`, over this shard's users."""
    matrix, width = own_ratings(shard, before).matrix, items.vectors.shape[1]
    users = aligned_zeros(matrix.shape[0], width)
    matrix.data = (matrix.data - items.scale[MEAN]) / items.scale[SPREAD]
    scratch = equations_scratch(width)
    solve_rows(users, 0, len(users), Csr.of(matrix), items.vectors, items.ridges, scratch)
    biases, users[:, 0] = users[:, 0].copy(), 1
    by_item = matrix[:, block].T.tocsr()
    sums = np.empty((by_item.shape[0], width, width + 1), np.float32)
    by_item.data -= biases[by_item.indices]
    sums[..., -1] = by_item @ users
    by_item.data[:] = 1
    for factor in range(width):
        sums[..., factor] = by_item @ (users * users[:, factor, None])
    return sums
