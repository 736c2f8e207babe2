"""The items that had the most buyers in the last few days."""

from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.data.histories import DAY
from headrace.data.updates import Purged, UpdateColumns
from headrace.kernels.jit import no_alloc
from headrace.placements.built_in import LONGEST_WINDOW, USUAL_WINDOW
from headrace.signals.shared.base import Feature, UserBatch
from headrace.signals.shared.chart import Chart
from headrace.signals.shared.tables import State, Tables

DAYS = LONGEST_WINDOW + 2
LEAST_GAP = 7
"""One user's purchases of an item count once in so many days."""


class DailySales(NamedTuple):
    buyers: Array
    """(items, DAYS): a ring of days."""
    today: Longs
    """The newest day in it, and how often it has changed."""


def empty_daily(items: int) -> DailySales:
    return DailySales(np.zeros((items, DAYS), np.uint16), np.zeros(2, np.int64))


def first_day(now: int, window: float | None) -> int:
    """A window begins with the whole of its first day, in UTC."""
    return int(now - (window or USUAL_WINDOW) * DAY) // DAY


def new_buyers(updates: UpdateColumns) -> Bools:
    is_new: Bools = (updates.repeats == 0) | (updates.gap >= LEAST_GAP)
    return is_new & (updates.bought >= 0.5)


@no_alloc
def _count_sales(daily: DailySales, updates: UpdateColumns, counted: Bools) -> None:
    buyers, today = daily
    for at, row in enumerate(updates.item):
        if not counted[at]:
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
    tables: Tables[DailySales] = Tables("daily_sales", empty_daily)
    _summed: tuple[Any, Floats] = None, np.zeros(0, np.float32)

    def version(self, batch: UserBatch) -> Any:
        return first_day(batch.now, batch.window), *self.tables.arrays.today.tolist()

    def buyers(self, first: int) -> Floats:
        """By row, from that day on."""
        (daily, (today, changes)), (known, sums) = self.tables.arrays, self._summed
        if (version := (first, changes, len(daily))) != known:
            counted = np.zeros(DAYS, np.uint16)
            counted[np.arange(max(first, today - DAYS + 1), today + 1) % DAYS] = 1
            sums = np.einsum("id,d->i", daily, counted, dtype=np.float32)
            self._summed = version, sums
        return sums

    def sort(self, batch: UserBatch) -> tuple[Ints, Floats]:
        buyers = self.buyers(first_day(batch.now, batch.window))
        sold = np.flatnonzero(buyers).astype(np.int32)
        return sold[np.argsort(-buyers[sold], kind="stable")], buyers

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _count_sales(self.tables.arrays, updates, new_buyers(updates))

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
