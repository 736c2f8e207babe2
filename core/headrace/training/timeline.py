"""Every stored event in time order, as a refit reads it, wherever the histories are held."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container
from copy import copy
from functools import cached_property
from typing import Self, TypeVar, TypeVarTuple

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import ODD, Bools, Bytes, Floats, Ints, Keys, Longs
from headrace.data.catalog import Catalog
from headrace.data.damping import Contacts
from headrace.data.encoding import free_to_list
from headrace.data.histories import DAY, RECENT, Histories
from headrace.data.products import ProductCatalog, Products, variant_sales
from headrace.data.profile import CART, PURCHASE, EncodedHistories
from headrace.data.updates import (
    RatingUpdates,
    UpdateColumns,
    build_rating_updates,
    build_updates,
    in_time_order,
)
from headrace.data.weights import previous_events, weighed
from headrace.engine import Engine
from headrace.kernels.jit import no_alloc
from headrace.settings.model import ModelSettings
from headrace.signals.shared.fitting import AlsTrainer
from headrace.training.als import LocalAlsTrainer
from headrace.training.invented import invented_items
from headrace.training.thinning import LONGEST_HISTORY, NONE_SUMMED, SummedLikes

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

CHUNK = 50_000
"""How many updates are built at a time."""
_END = int(np.iinfo(np.int64).max)


class Timeline(ABC):
    """Replays the liked events through an engine. A position is an index into `times`.

    `LocalTimeline` holds every history. Another kind may fetch only those that are asked for.
    """

    times: Longs
    targets: Bytes
    """By position: bit i says whether the placement `LEARNED[i]` should predict the event."""
    histories: Histories
    """They include the user of every event that has been passed to `events_at`."""
    encoded: EncodedHistories

    def __init__(self, engine: Engine) -> None:
        self.engine, self.position, self._chunk_stop = engine, 0, 0
        self._ratings_until = -_END

    def __len__(self) -> int:
        return len(self.times)

    @abstractmethod
    def events_at(self, positions: Longs) -> Longs:
        """The events' rows in `histories` and `encoded`, both of which this may lengthen."""

    @abstractmethod
    def items_at(self, positions: Longs | slice) -> Ints:
        """The engine's row for each event's item."""

    @abstractmethod
    def users_at(self, positions: slice) -> Longs:
        """A number for each event's user."""

    @abstractmethod
    def als_trainer(self) -> AlsTrainer:
        """A new ALS model of these events."""

    @abstractmethod
    def each(
        self, work: Callable[["LocalTimeline", *Arguments], Result], *args: *Arguments
    ) -> list[Result]:
        """Calls a module's function on each shard of the users, where that shard is held.

        Every shard has the item rows of the engine that is being fitted.
        """

    @abstractmethod
    def through(self, engine: Engine) -> Self:
        """The same events from their start, for another engine with the same weights."""

    @abstractmethod
    def updates(self, start: int, stop: int) -> UpdateColumns:
        """The updates from the events at positions `start:stop`, with the engine's item rows."""

    def start_of_instant(self, position: int) -> int:
        """The first position with the same time, so that a basket is never cut in two."""
        if position >= len(self):
            return len(self)
        return int(np.searchsorted(self.times, self.times[position]))

    def time_at(self, position: int) -> int:
        """The time of the event at a position. Past the last one, it is later than any event."""
        return int(self.times[position]) if position < len(self) else _END

    def advance(self, stop: int) -> None:
        """Learns every event before position `stop`."""
        while self.position < stop:
            if self.position >= self._chunk_stop:
                self._draw_until(self.position + CHUNK)
            first, last = self._chunk_start, min(stop, self._chunk_stop)
            self.engine.signals.learn(self._chunk.part(slice(self.position - first, last - first)))
            if self.engine.signals.rating.model:
                self._learn_ratings(last)
            self.position = last

    def fork(self, stop: int, signals: Container[str]) -> Self:
        """A copy to be advanced as far as `stop` in another thread. Only its engine's `signals`
        are its own, and of those only the named ones are on."""
        self._draw_until(stop)
        other = copy(self)
        other.engine = copy(self.engine)
        other.engine.signals = self.engine.signals.fork(signals)
        return other

    def _draw_until(self, stop: int) -> None:
        self._chunk_start, self._chunk_stop = self.position, stop
        self._chunk = self.updates(self.position, stop)

    def _learn_ratings(self, stop: int) -> None:
        """Ratings are selected by time, because a low rating is no like and has no position."""
        since, until = self.time_at(self.position), self.time_at(stop)
        if until > self._ratings_until:
            self._ratings_until = self.time_at(max(stop, self.position + CHUNK))
            parts = self.each(LocalTimeline.rating_updates, since, self._ratings_until)
            drawn = RatingUpdates._make(map(np.concatenate, zip(*parts, strict=True)))
            self._ratings = drawn.part(np.argsort(drawn.time, kind="stable"))
        span = slice(*self._ratings.time.searchsorted([since, until]))
        self.engine.signals.learn_ratings(self.engine.look_up(self._ratings.part(span)))


_TARGETS_AN_ORDER = 4
_NONE = np.zeros(0, np.uint64)


class LocalTimeline(Timeline):
    """A position is an index into `order`, the liked events in time order."""

    def __init__(
        self,
        engine: Engine,
        histories: Histories,
        names: dict[int, str],
        summed: SummedLikes = NONE_SUMMED,
        ignored: Keys = _NONE,
    ) -> None:
        """Events of the `ignored` items teach nothing, and those items get no row."""
        super().__init__(engine)
        self.histories, self._names, self._ignored = histories, names, ignored
        self._summed = summed
        weights, ratings, _ = weighed(histories, engine.settings)
        self._contacts = Contacts.of(histories, np.zeros(len(weights), np.bool_), engine.settings)
        self.order = in_time_order(histories, self.counted(weights > 0))
        self.times = histories.time[self.order]
        # Every item gets its row now. No signal offers an item before its first event.
        for first in range(0, len(self.order), CHUNK):
            engine.add_items(histories.item[self.order[first : first + CHUNK]], names)
        rated = self.counted(~np.isnan(ratings)) if len(ratings) else self.order[:0]
        self._rated = in_time_order(histories, rated)
        self._rating_times = histories.time[self._rated]
        # Items with only low ratings come last.
        engine.add_items(np.unique(histories.item[rated]), names)
        self.encoded = engine.encode(histories)

    @classmethod
    def of(
        cls,
        settings: ModelSettings,
        histories: Histories,
        names: dict[int, str],
        summed: SummedLikes = NONE_SUMMED,
        catalog: Catalog | None = None,
    ) -> Self:
        """A timeline for a new engine. It leaves out the item ids that bots have invented."""
        if isinstance(catalog, ProductCatalog):
            products = catalog.products
            histories, names, summed, products.sold = by_product(products, histories, names, summed)
        ignored = invented_items(lambda work, *more: [work(histories, *more)], catalog)
        return cls(Engine(settings), histories, names, summed, ignored)

    def counted(self, chosen: Bools) -> Longs:
        """Those of the chosen rows that a refit learns from."""
        counted, offsets = chosen.copy(), self.histories.offsets
        for user in np.flatnonzero(np.diff(offsets) > LONGEST_HISTORY):
            rows = offsets[user] + np.flatnonzero(chosen[offsets[user] : offsets[user + 1]])
            counted[rows[:-RECENT]] = len(rows) <= LONGEST_HISTORY
        if len(self._ignored):
            counted &= ~np.isin(self.histories.item, self._ignored)
        return np.flatnonzero(counted)

    def events_at(self, positions: Longs) -> Longs:
        return self.order[positions]

    def items_at(self, positions: Longs | slice) -> Ints:
        return self.encoded.row[self.order[positions]]

    def users_at(self, positions: slice) -> Longs:
        return self.histories.offsets.searchsorted(self.order[positions], "right") - 1

    def predictable(self) -> Bools:
        """By position: whether a list could have held the event's item."""
        if self.engine.settings.repeats:
            return np.ones(len(self), np.bool_)
        return self._previous(self.encoded.weight != 0) < 0

    def listable(self) -> Bools:
        """As `predictable`, with the repeats that `repeat_after_days` allows."""
        if not len(self.encoded.until):
            return self.predictable()
        return free_to_list(self.histories, self.encoded.row, self.encoded.until)[self.order]

    @cached_property
    def targets(self) -> Bytes:  # type: ignore[override]
        """A user's carts and purchases of an item within a day are one decision, and one target.

        Of a large order, only about `_TARGETS_AN_ORDER` lines are.
        """
        decides = np.isin(self.encoded.kind, (CART, PURCHASE))
        last = self._previous(decides)
        is_new = (last < 0) | (self.times - self.histories.time[last] > DAY)
        in_orders = np.zeros(len(self), np.bool_)
        if len(orders := self._contacts.order):
            orders = orders[self.order]
            sizes = np.bincount(orders[orders >= 0], minlength=1)[orders.clip(0)] * (orders >= 0)
            draws = (self.histories.item[self.order] + self.times.view(np.uint64)) * ODD >> 40
            in_orders = (sizes > 1) & (draws.view(np.int64) % sizes.clip(1) < _TARGETS_AN_ORDER)
        bits = self.listable(), decides[self.order] & is_new, in_orders
        return np.packbits(bits, 0, "little")[0]  # type: ignore[no-any-return]

    def _previous(self, chosen: Bools) -> Longs:
        """By position: as `previous_events`, for the engine's products."""
        offsets, rows = self.encoded.offsets, self.encoded.row
        found = previous_events(offsets, rows.astype(np.uint64) * ODD, chosen & (rows >= 0))
        return found[self.order]

    def matrix_before(self, stop: int) -> csr_array:
        """Users by items: log2(1 + the weights of the events before position `stop`)."""
        kept, items = np.zeros(len(self.encoded.row), np.bool_), self.engine.items
        kept[self.order[:stop]] = True
        # Pages that are never written cost no memory.
        room, starts = stop + len(self._summed.items), np.zeros(len(self.histories) + 1, np.int64)
        columns, values = np.zeros(room, np.int32), np.zeros(room, np.float32)
        rows, places = items.rows(self._summed.keys), np.full(len(items), -1)
        _sum_cells(self.encoded, kept, self._summed, rows, places, starts, columns, values)
        columns, values = columns[: starts[-1]], values[: starts[-1]]
        np.log2(np.add(values, 1, out=values), out=values)
        # With 64-bit starts, scipy would copy the columns to 64 bits too.
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
        matrix = csr_array(
            (values, columns, starts), (len(starts) - 1, columns.max(initial=-1) + 1)
        )
        matrix.sort_indices()
        return matrix

    def als_trainer(self) -> LocalAlsTrainer:
        return LocalAlsTrainer(self.matrix_before, self.engine.settings)

    def each(
        self, work: Callable[["LocalTimeline", *Arguments], Result], *args: *Arguments
    ) -> list[Result]:
        return [work(self, *args)]

    def through(self, engine: Engine) -> Self:
        return type(self)(engine, self.histories, self._names, self._summed, self._ignored)

    def updates(self, start: int, stop: int) -> UpdateColumns:
        updates = build_updates(self.order[start:stop], self._contacts, self.encoded.weight)
        return self.engine.look_up(updates)

    def has_ratings(self, before: int) -> bool:
        """Whether any rating is earlier than that time."""
        return bool(len(self._rating_times) and self._rating_times[0] < before)

    def rating_updates(self, since: int, until: int) -> RatingUpdates:
        """The updates from the ratings between two times. Items are given as keys, not rows."""
        events = self._rated[slice(*self._rating_times.searchsorted([since, until]))]
        return build_rating_updates(events, self._contacts, self.encoded.rating)


def by_product(
    products: Products, histories: Histories, names: dict[int, str], summed: SummedLikes
) -> tuple[Histories, dict[int, str], SummedLikes, Counter[int]]:
    """The events as a refit learns them, and the sales of each variant."""
    merged, names = products.merged(histories, names)
    summed = summed._replace(keys=products.product_keys(summed.keys))
    return merged, names, summed, variant_sales(histories, merged)


@no_alloc
def _sum_cells(
    events: EncodedHistories,
    kept: Bools,
    summed: SummedLikes,
    summed_rows: Ints,
    places: Longs,
    starts: Longs,
    columns: Ints,
    values: Floats,
) -> None:
    """`places` holds, by item, its newest cell, which may be an earlier user's."""
    used = 0
    for user in range(len(starts) - 1):
        if len(summed.starts):
            for cell in range(summed.starts[user], summed.starts[user + 1]):
                row = summed_rows[summed.items[cell]]
                if row >= 0:
                    if places[row] < starts[user]:  # Several variants may share the row.
                        places[row], columns[used] = used, row
                        used += 1
                    values[places[row]] += summed.weights[cell]
        for event in range(events.offsets[user], events.offsets[user + 1]):
            if kept[event]:
                row = events.row[event]
                if places[row] < starts[user]:
                    places[row], columns[used] = used, row
                    used += 1
                values[places[row]] += events.weight[event]
        starts[user + 1] = used
