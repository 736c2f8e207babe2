"""The items that had the most buyers in the last few days."""

from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints, Longs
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
    tables: Tables[DailySales] = Tables("daily_sales", empty_daily)

    def version(self, batch: UserBatch) -> Any:
        """A window begins with the whole of its first day, in UTC."""
        first = int(batch.now - (batch.window or USUAL_WINDOW) * DAY) // DAY
        return first, *self.tables.arrays.today.tolist()

    def sort(self, batch: UserBatch) -> tuple[Ints, Floats]:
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
