"""Lists that are the same for everyone: the best sellers of some days, and the newest items."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Doubles, Floats, Ints, Keys, Longs, name_key
from headrace.data.candidates import Candidates, add_first
from headrace.data.catalog import Listing, quantity
from headrace.data.counts import FIRST_CLOCK, FIRST_TIME, ItemCounts
from headrace.data.histories import DAY
from headrace.data.updates import Purged, UpdateColumns
from headrace.kernels.jit import no_alloc
from headrace.placements.built_in import LONGEST_WINDOW, USUAL_WINDOW
from headrace.settings.model import ModelSettings
from headrace.signals.base import Batch, Feature, Fitter, Output, Signal, TrainingData, User, put
from headrace.signals.tables import State, Tables

DAYS = LONGEST_WINDOW + 2
_LONGEST_DATE = 9999_12_31
LEAST_GAP = 7
"""One user's purchases of an item count once in so many days."""


class ChartInputs(NamedTuple):
    order: Ints
    """The rows that are in the chart, best first."""
    scores: Floats
    """By row."""
    length: int

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        add_first(candidates, self.order, self.length * wanted)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        for place, row in enumerate(rows):
            put(out, place, 0, self.scores[row])


class Chart(Signal):
    """Its items are sorted again only when what they are sorted by may have changed."""

    personal = False
    _sorted: tuple[Any, ChartInputs] = (
        None,
        ChartInputs(np.zeros(0, np.int32), np.zeros(0, np.float32), 0),
    )

    def sort(self, batch: Batch) -> tuple[Ints, Floats]:
        raise NotImplementedError

    def version(self, batch: Batch) -> Any:
        raise NotImplementedError

    def inputs(self, scratch: None, batch: Batch) -> ChartInputs:
        known, chart = self._sorted
        if (
            batch.placement in self.blends
            and (version := (len(batch.counts.items), self.version(batch))) != known
        ):
            self._sorted = version, (chart := ChartInputs(*self.sort(batch), 0))
        return chart._replace(length=batch.k)


class DailySales(NamedTuple):
    buyers: Array
    """(items, DAYS): a ring of days."""
    today: Longs
    """The newest day in it, and how often it has changed."""


def empty_daily(items: int) -> DailySales:
    return DailySales(np.zeros((items, DAYS), np.uint16), np.zeros(2, np.int64))


@no_alloc
def _count_sales(daily: DailySales, updates: UpdateColumns) -> None:
    buyers, today = daily
    for at, row in enumerate(updates.item):
        if updates.bought[at] < 0.5 or (updates.repeats[at] and updates.gap[at] < LEAST_GAP):
            continue
        day = updates.time[at] // DAY
        for past in range(max(today[0], day - DAYS) + 1, day + 1):
            for item in range(len(buyers)):
                if buyers[item, past % DAYS]:
                    buyers[item, past % DAYS] = 0
        today[0], today[1] = max(today[0], day), today[1] + 1
        if day > today[0] - DAYS:
            buyers[row, day % DAYS] = min(buyers[row, day % DAYS] + 1, 2**16 - 1)


class Bestsellers(Chart):
    features = (Feature("buyers"),)
    blends = {"bestsellers": {"buyers": 1}}
    reason = "a best seller"
    counted = True
    tables: Tables[DailySales]

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self.tables = Tables("daily_sales", empty_daily)

    def version(self, batch: Batch) -> Any:
        """A window begins with the whole of its first day, in UTC."""
        first = int(batch.now - (batch.window or USUAL_WINDOW) * DAY) // DAY
        return first, *self.tables.arrays.today.tolist()

    def sort(self, batch: Batch) -> tuple[Ints, Floats]:
        first, today, _ = self.version(batch)
        counted = np.zeros(DAYS, np.uint16)
        counted[np.arange(max(first, today - DAYS + 1), today + 1) % DAYS] = 1
        buyers = np.einsum("id,d->i", self.tables.arrays.buyers, counted, dtype=np.float32)
        sold = np.flatnonzero(buyers).astype(np.int32)
        return sold[np.argsort(-buyers[sold], kind="stable")], buyers

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _count_sales(self.tables.arrays, updates)

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        (buyers, today), days = self.tables.arrays, purged.time // DAY
        lost = purged.bought & (days > today[0] - DAYS)
        cells, counts = np.unique(
            purged.item[lost] * np.int64(DAYS) + days[lost] % DAYS, return_counts=True
        )
        buyers.flat[cells] = (buyers.flat[cells] - counts).clip(0)
        today[1] += 1

    def state(self, items: int) -> State:
        return super().state(items) if self.tables.arrays.today[1] else {}


class Latest(Chart):
    """By the catalogue's `published`, or else by first event. An item that has neither is the
    newest of all, unless the catalogue had it at the last refit."""

    features = (Feature("newness"),)
    blends = {"latest": {"newness": 1}}
    reason = "new"

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self._old: Keys = np.zeros(0, np.uint64)
        self._published: Doubles = np.zeros(1)
        """By row: Unix seconds, infinity for a new item with no date, or else 0."""
        self._changes = 0
        self._last: tuple[Doubles, Ints, Floats] = np.zeros(0), *self._sorted[1][:2]

    def version(self, batch: Batch) -> Any:
        return self._changes, batch.counts.clock.item(0)

    def times(self, counts: ItemCounts) -> Doubles:
        """By row: when the item came, in Unix seconds; undated, infinity if new, or else 0."""
        items, published = counts.items, self._published
        undated = (items[:, FIRST_CLOCK] > 0) & ((published == 0) | (published == np.inf))
        return np.where(undated, items[:, FIRST_TIME], published)

    def sort(self, batch: Batch) -> tuple[Ints, Floats]:
        times = self.times(batch.counts)
        if np.array_equal(times, self._last[0]):  # Few events and changes bring a new item.
            return self._last[1:]
        rows = np.flatnonzero(times).astype(np.int32)[::-1]
        order, scores = (
            rows[np.argsort(-times[rows], kind="stable")],
            np.zeros(len(times), np.float32),
        )
        scores[order] = 1 / np.arange(1, len(order) + 1)
        self._last = times, order, scores
        return order, scores

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        keys = np.array(
            [name_key(each.item) if each else 0 for each in changes.values()], np.uint64
        )
        is_new = self._old.searchsorted(keys) == self._old.searchsorted(keys, "right")
        self._published[list(changes)] = [
            (_published(listing) or (np.inf if new else 0)) if listing else 0
            for listing, new in zip(changes.values(), is_new.tolist(), strict=True)
        ]
        self._changes += 1

    def fitter(self, data: TrainingData) -> Fitter | None:
        keys = np.sort(np.array([name_key(each.item) for each in data.catalog or ()], np.uint64))
        return lambda stop: {"latest.catalog": keys}

    def grow(self, capacity: int) -> None:
        self._published = np.pad(self._published, (0, capacity - len(self._published)))

    def state(self, items: int) -> State:
        return {"latest.catalog": self._old}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        self._old = state.get("latest.catalog", self._old)


def _published(listing: Listing) -> float:
    """In Unix seconds; 0 if it has no date."""
    value = listing.attributes.get("published", listing.available_from)
    if value is None:
        return 0
    if 0 < (seconds := quantity(value) or 0) <= _LONGEST_DATE:
        digits = f"{seconds:.0f}"  # Such as 20270301.
        return quantity(f"{digits[:4]}-{digits[4:6]}-{digits[6:]}") or 0
    return seconds
