"""A timeline's events as the matrices that `BiasedMF` and the challengers are fitted to."""

from dataclasses import fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from headrace.arrays import Array, Longs
from headrace.data.catalog import Catalog
from headrace.data.weights import observed
from headrace.models import MODELS, WITH_FEATURES
from headrace.models.base import Model
from headrace.models.content import item_features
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
        return fit_cells(new, cells, self._features if model in WITH_FEATURES else None).signal()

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


def fit_cells(model: Model, cells: Cells, features: csr_array | None) -> Model:
    """An item that has features gets a column, even if it has no event yet."""
    matrix, times = cells if features is None else _widened(cells, features.shape[0])
    return model.fit(matrix, times=times, features=features)


def ratings_before(timeline: Timeline, stop: int) -> Cells:
    """Each user's latest rating of each item, from before the instant at position `stop`."""
    return _stacked(timeline.each(_own_ratings, timeline.time_at(stop)))


def likes_before(timeline: Timeline, stop: int) -> Cells:
    """1 for each item that a user had liked by then. Items that are yet to come have no column."""
    return _stacked(timeline.each(_own_likes, timeline.time_at(stop)))


def _own_ratings(shard: LocalTimeline, before: int) -> Cells:
    ratings = observed(shard.histories, shard.engine.settings)
    events = shard.counted(~np.isnan(ratings))
    cells = _latest(shard, events[shard.histories.time[events] < before], ratings)
    return _widened(cells, len(shard.engine.items))


def _own_likes(shard: LocalTimeline, before: int) -> Cells:
    events = np.sort(shard.order[: shard.times.searchsorted(before)])
    return _latest(shard, events, np.sign(shard.encoded.weight))


def _latest(shard: LocalTimeline, events: Longs, values: Array) -> Cells:
    """`events` ascend, so of one cell's events the last is the latest."""
    histories = shard.histories
    users = histories.offsets.searchsorted(events, "right") - 1
    pairs = users << 32 | shard.encoded.row[events]
    order = np.argsort(pairs, kind="stable")
    last = order[np.diff(pairs[order], append=-1) != 0]
    events, count = events[last], len(histories)
    columns, starts = shard.encoded.row[events], users[last].searchsorted(np.arange(count + 1))
    shape = count, int(columns.max(initial=-1)) + 1
    matrix = csr_array((values[events].astype(np.float32), columns, starts), shape)
    return Cells(matrix, csr_array((histories.time[events].astype(float), columns, starts), shape))


def _widened(cells: Cells, items: int) -> Cells:
    for matrix in cells:
        matrix.resize(cells.matrix.shape[0], items)
    return cells


def _stacked(shards: list[Cells]) -> Cells:
    """Thinning bounds the cells but not the users, so a cluster's users with none get no row."""
    if len(shards) == 1:
        return shards[0]
    items = max(each.matrix.shape[1] for each in shards)
    sides = zip(*(_widened(each, items) for each in shards), strict=True)
    matrix, times = (vstack(side, "csr") for side in sides)
    users = np.flatnonzero(np.diff(matrix.indptr))
    return Cells(matrix[users], times[users])
