"""The timeline of events that shards hold.

The coordinator has an index of the newest events and the histories of the users that the refit
samples. Updates pass through it a chunk at a time.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Bytes, Doubles, Ints, Keys, Longs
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
from headrace.training.thinning import LONGEST_TAIL
from headrace.training.timeline import CHUNK, Arguments, LocalTimeline, Result, Timeline, by_product
from headrace_batch.distributed.als import ShardedAlsTrainer
from headrace_batch.distributed.shards import Shard, Shards


class ShardItems(NamedTuple):
    """A shard's items, in order of their first events, and those events' times."""

    keys: Keys
    names: list[str]
    times: Longs
    """Items that have only low ratings come last, and have no time."""


class EventIndex(NamedTuple):
    """A row per event."""

    time: Longs
    item: Ints
    targets: Bytes
    user: Longs
    """The user's number in their shard, times the count of shards, plus the shard's number."""
    place: Longs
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
    return ShardedTimeline(Engine(settings), shards, shards.call(_start_timeline, model, ignored))


class ShardedTimeline(Timeline):
    most_gathered = 2_000_000

    def __init__(self, engine: Engine, shards: Shards, items: list[ShardItems]) -> None:
        self._shards, self._timelines = shards, shards.on("timeline")
        self._names: dict[int, str] = {}
        for part in items:
            self._names.update(zip(part.keys.tolist(), part.names, strict=True))
        keys, times = _merged([(part.keys[: len(part.times)], part.times) for part in items], 1)
        unliked = sorted(key for part in items for key in part.keys[len(part.times) :].tolist())
        self._keys = np.array(list(dict.fromkeys(keys.tolist() + unliked)), np.uint64)
        self.first_time = int(times[0]) if len(times) else 0
        shards.call(_number_items, self._keys)

        self._bounds = self._chunk_bounds()
        starts = self._bounds.sum(axis=1)
        # The gate replays up to twice the longest tail through the current generation.
        first = max(starts.searchsorted(starts[-1] - 2 * LONGEST_TAIL, "right") - 1, 0)
        self._older_by_shard, self._chunk_starts = self._bounds[first], starts - starts[first]
        calls = [(older, index, len(shards)) for index, older in enumerate(self._older_by_shard)]
        self._index = EventIndex._make(_merged(self._timelines.call_each(_event_index, calls), 0))
        self.times = self._index.time

        self._fetched: Longs = np.zeros(0, np.int64)
        self.histories = concatenated(self.each(_histories_of, self._fetched))
        self._start(engine)

    def events_at(self, positions: Longs) -> Longs:
        count, users = len(self._shards), self._index.user[positions]
        if len(missing := np.setdiff1d(users, self._fetched)):
            wanted = [missing[missing % count == index] for index in range(count)]
            parts = self._timelines.call_each(_histories_of, [(some // count,) for some in wanted])
            self._fetched = np.concatenate([self._fetched, *wanted])
            self.histories = concatenated([self.histories, *parts])
            self.encoded = self.engine.encode(self.histories)
        order = self._fetched.argsort()
        starts = self.histories.offsets[order[self._fetched.searchsorted(users, sorter=order)]]
        return starts + self._index.place[positions]

    def items_at(self, positions: Longs | slice) -> Ints:
        return self._rows[self._index.item[positions]]

    def users_at(self, positions: slice) -> Longs:
        return self._index.user[positions]

    def targets(self) -> Bytes:
        return self._index.targets

    def older_counts(self, half_life: float) -> Doubles:
        calls = [(older, int(self.times[0]), half_life) for older in self._older_by_shard]
        by_shard = self._timelines.call_each(_decayed_counts, calls)
        counts = super().older_counts(half_life)
        counts[self._rows[:-1]] = np.logaddexp2.reduce(by_shard)
        return counts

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

    def _start(self, engine: Engine) -> None:
        super().__init__(engine, int(self._older_by_shard.sum()))
        engine.add_items(self._keys, self._names)
        self.encoded = engine.encode(self.histories)
        # Maps the shards' item rows to this engine's. `UNKNOWN` is -1, so it is placed last.
        self._rows: Ints = np.append(engine.items.rows(self._keys), np.int32(UNKNOWN))

    def _chunk_at(self, position: int) -> tuple[int, UpdateColumns]:
        chunk = int(self._chunk_starts.searchsorted(position, "right")) - 1
        parts = self._timelines.call_each(LocalTimeline.updates, self._bounds[chunk : chunk + 2].T)
        updates = UpdateColumns._make(_merged(parts, UpdateColumns._fields.index("time")))
        item, context = self._rows[updates.item], self._rows[updates.context]
        return int(self._chunk_starts[chunk]), updates._replace(item=item, context=context)

    def _chunk_bounds(self) -> Longs:
        """(chunks + 1, shards): each shard's position at the start of each chunk.

        A chunk has at most about twice `CHUNK` events, however many of them share one time.
        """
        count = len(self._shards)
        step = -(-CHUNK // count)
        samples = [
            (times, np.full(len(times), index), np.arange(len(times)) * step)
            for index, times in enumerate(self.each(_sampled_times, step))
        ]
        cuts = [column[::count] for column in _merged(samples, by=0)]
        calls = [(index, *cuts) for index in range(count)]
        return np.stack(self._timelines.call_each(_events_before, calls), axis=1)

    def _stops(self, position: int) -> Longs:
        """Each shard's own position when the timeline is at this one."""
        count = len(self._shards)
        newer = np.bincount(self._index.user[:position] % count, minlength=count)
        stops: Longs = self._older_by_shard + newer
        return stops


def _merged(parts: Sequence[Sequence[Array]], by: int) -> list[Array]:
    """The shards' columns, sorted by the one that holds times. Ties go in the order of shards."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[by], kind="stable")
    return [column.take(order, axis=0) for column in columns]


# The functions below run on the Dask workers.


def _read(shard: Shard, store: StoreSettings, model: ModelSettings, share: tuple[int, ...]) -> None:
    with Store.open(store) as opened:
        shard.histories, shard.names, shard.summed = opened.histories.for_refit(model, *share)


def _merge_variants(shard: Shard, products: Products) -> Counter[int]:
    held = shard.histories, shard.names, shard.summed
    shard.histories, shard.names, shard.summed, sold = by_product(products, *held)
    return sold


def _start_timeline(shard: Shard, model: ModelSettings, ignored: Keys) -> ShardItems:
    held = shard.histories, shard.names, shard.summed
    timeline = shard.timeline = LocalTimeline(Engine(model), *held, ignored)
    # Rows are handed out in order, so the highest so far rises at each item's first event.
    highest, items = np.maximum.accumulate(timeline.items_at(slice(None))), timeline.engine.items
    firsts = highest.searchsorted(range(highest.max(initial=-1) + 1))
    return ShardItems(items.keys, items.names, timeline.times[firsts])


def _number_items(shard: Shard, keys: Keys) -> None:
    """Gives each item the same row as in every other shard. Shards do not need items' names."""
    engine = Engine(shard.timeline.engine.settings)
    engine.add_items(keys, dict.fromkeys(keys.tolist(), ""))
    shard.timeline = shard.timeline.through(engine)


def _sampled_times(timeline: LocalTimeline, step: int) -> Longs:
    return timeline.times[::step].copy()


def _events_before(
    timeline: LocalTimeline, index: int, times: Longs, owners: Longs, positions: Longs
) -> Longs:
    """How many of shard `index`'s events come before each given one, and then how many it has.

    Events of one time go in the order of their shards.
    """
    earlier, no_later = (timeline.times.searchsorted(times, side) for side in ("left", "right"))
    before = np.select([index < owners, index == owners], [no_later, positions], earlier)
    return np.append(before, len(timeline))


def _event_index(timeline: LocalTimeline, start: int, index: int, count: int) -> EventIndex:
    events, offsets = timeline.order[start:], timeline.histories.offsets
    users = offsets.searchsorted(events, "right") - 1
    items, targets = timeline.items_at(slice(start, None)), timeline.targets()[start:]
    places = events - offsets[users]
    return EventIndex(timeline.times[start:], items, targets, users * count + index, places)


def _histories_of(timeline: LocalTimeline, users: Longs) -> Histories:
    offsets = timeline.histories.offsets
    return between(timeline.histories, offsets[users], offsets[users + 1])


def _decayed_counts(timeline: LocalTimeline, stop: int, origin: int, half_life: float) -> Doubles:
    """By item: log2 of the sum of 2^((time - origin) / half-life) before position `stop`."""
    rows, ages = timeline.items_at(slice(stop)), (timeline.times[:stop] - origin) / half_life
    newest = np.full(len(timeline.engine.items), -np.inf)
    np.maximum.at(newest, rows, ages)
    sums = np.bincount(rows, np.exp2(ages - newest[rows]), len(newest))
    counts: Doubles = newest + np.log2(sums.clip(1))
    return counts
