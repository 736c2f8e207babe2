"""The timeline of events that shards hold.

The coordinator has an index of the events that a refit replays, whose number is bounded, and the
histories of the users that the refit samples. Updates pass through it a chunk at a time.
"""

from collections import ChainMap, Counter
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Bytes, Ints, Keys, Longs
from headrace.data.catalog import Catalog
from headrace.data.histories import Histories
from headrace.data.items import UNKNOWN
from headrace.data.products import ProductCatalog, Products
from headrace.data.updates import UpdateColumns
from headrace.engine import Engine
from headrace.settings import Settings
from headrace.settings.connections import StoreSettings
from headrace.settings.model import ModelSettings
from headrace.store.histories.codec import between, concatenated
from headrace.store.store import Store
from headrace.training.invented import invented_items
from headrace.training.timeline import CHUNK, Arguments, LocalTimeline, Result, Timeline, by_product
from headrace_batch.distributed.als import ShardedAlsTrainer
from headrace_batch.distributed.shards import Shard, Shards


class EventIndex(NamedTuple):
    """A row per event."""

    time: Longs
    item: Keys
    targets: Bytes
    user: Longs
    """The user's number in their shard, times the count of shards, plus the shard's number."""
    place: Ints
    """The event's index in its user's history."""


def read_timeline(
    shards: Shards, settings: Settings, cut: int, catalog: Catalog | None, since: int
) -> Timeline:
    """Makes each shard read its share of the users from Redis."""
    # Workers get only these two groups of settings, and so none of Kafka's or the API's secrets.
    store, model = (
        kind.model_construct(**{name: getattr(settings, name) for name in kind.model_fields})
        for kind in (StoreSettings, ModelSettings)
    )
    count = len(shards)
    shards.call_each(_read, [(store, model, (cut, at, count, since)) for at in range(count)])
    if isinstance(catalog, ProductCatalog):
        catalog.products.sold = sum(shards.call(_merge_variants, catalog.products), Counter[int]())
    ignored = invented_items(shards.on("histories").call, catalog)
    names = ChainMap(*shards.call(_start_timeline, model, ignored))
    return ShardedTimeline(Engine(settings), shards, dict(names))


class ShardedTimeline(Timeline):
    def __init__(self, engine: Engine, shards: Shards, names: dict[int, str]) -> None:
        self._shards, self._timelines, self._names = shards, shards.on("timeline"), names
        count = len(shards)
        parts = self._timelines.call_each(_event_index, [(at, count) for at in range(count)])
        self.times, keys, self.targets, self._users, self._places = _merged(parts)
        self._positions = [np.flatnonzero(self._users % count == at) for at in range(count)]
        """By shard: those of its events."""
        # Items get the rows that `LocalTimeline` would give them.
        for first in range(0, len(keys), CHUNK):
            engine.add_items(keys[first : first + CHUNK], names)
        engine.add_items(np.array(sorted(names), np.uint64), names)
        self._keys, self._items = engine.items.keys, engine.items.rows(keys)
        shards.call(_number_items, self._keys)
        self._fetched: Longs = np.zeros(0, np.int64)
        self.histories = concatenated(self.each(_histories_of, self._fetched))
        self._start(engine)

    def events_at(self, positions: Longs) -> Longs:
        count, users = len(self._shards), self._users[positions]
        if len(missing := np.setdiff1d(users, self._fetched)):
            wanted = [missing[missing % count == index] for index in range(count)]
            parts = self._timelines.call_each(_histories_of, [(some // count,) for some in wanted])
            self._fetched = np.concatenate([self._fetched, *wanted])
            self.histories = concatenated([self.histories, *parts])
            self.encoded = self.engine.encode(self.histories)
        order = self._fetched.argsort()
        starts = self.histories.offsets[order[self._fetched.searchsorted(users, sorter=order)]]
        return starts + self._places[positions]

    def items_at(self, positions: Longs | slice) -> Ints:
        return self._rows[self._items[positions]]

    def users_at(self, positions: slice) -> Longs:
        return self._users[positions]

    def als_trainer(self) -> ShardedAlsTrainer:
        return ShardedAlsTrainer(self._shards, self._stops, self.engine.settings)

    def each(
        self, work: Callable[[LocalTimeline, *Arguments], Result], *args: *Arguments
    ) -> list[Result]:
        return self._timelines.call(work, *args)

    def through(self, engine: Engine) -> Self:
        other = copy(self)
        other._start(engine)
        return other

    def updates(self, start: int, stop: int) -> UpdateColumns:
        spans = zip(self._stops(start), self._stops(stop), strict=True)
        parts = self._timelines.call_each(LocalTimeline.updates, spans)
        found = UpdateColumns._make(_merged(parts))
        return found._replace(item=self._rows[found.item], context=self._rows[found.context])

    def _start(self, engine: Engine) -> None:
        super().__init__(engine)
        engine.add_items(self._keys, self._names)
        self.encoded = engine.encode(self.histories)
        # Maps the shards' item rows to this engine's. `UNKNOWN` is -1, so it is placed last.
        self._rows: Ints = np.append(engine.items.rows(self._keys), np.int32(UNKNOWN))

    def _stops(self, position: int) -> Longs:
        """Each shard's own position when the timeline is at this one."""
        return np.array([own.searchsorted(position) for own in self._positions])


def _merged(parts: Sequence[EventIndex | UpdateColumns]) -> list[Array]:
    """The shards' columns, in order of time. Ties go in the order of shards."""
    order = np.argsort(np.concatenate([part.time for part in parts]), kind="stable")
    return [np.concatenate(column).take(order, axis=0) for column in zip(*parts, strict=True)]


# The functions below run on the Dask workers.


def _read(shard: Shard, store: StoreSettings, model: ModelSettings, share: tuple[int, ...]) -> None:
    with Store.open(store) as opened:
        shard.histories, shard.names, shard.summed = opened.histories.for_refit(model, *share)


def _merge_variants(shard: Shard, products: Products) -> Counter[int]:
    held = shard.histories, shard.names, shard.summed
    shard.histories, shard.names, shard.summed, sold = by_product(products, *held)
    return sold


def _start_timeline(shard: Shard, model: ModelSettings, ignored: Keys) -> dict[int, str]:
    """Returns the names of the shard's items."""
    engine = Engine(model)
    shard.timeline = LocalTimeline(engine, shard.histories, shard.names, shard.summed, ignored)
    return dict(zip(engine.items.keys.tolist(), engine.names, strict=True))


def _number_items(shard: Shard, keys: Keys) -> None:
    """Gives each item the same row as in every other shard. Shards do not need items' names."""
    engine = Engine(shard.timeline.engine.settings)
    engine.add_items(keys, dict.fromkeys(keys.tolist(), ""))
    shard.timeline = shard.timeline.through(engine)


def _event_index(timeline: LocalTimeline, index: int, count: int) -> EventIndex:
    events, users, histories = timeline.order, timeline.users_at(slice(None)), timeline.histories
    items, places = histories.item[events], (events - histories.offsets[users]).astype(np.int32)
    return EventIndex(timeline.times, items, timeline.targets, users * count + index, places)


def _histories_of(timeline: LocalTimeline, users: Longs) -> Histories:
    offsets = timeline.histories.offsets
    return between(timeline.histories, offsets[users], offsets[users + 1])
