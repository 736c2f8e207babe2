"""How well an item sells, and how often and how soon its buyers buy it again."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.candidates import Candidates, add_first
from headrace.data.histories import DAY, SECOND
from headrace.data.updates import Purged, UpdateColumns
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import rough_log2
from headrace.kernels.topk import promote
from headrace.settings.model import ModelSettings
from headrace.signals.base import Batch, Feature, Output, Signal, User, put
from headrace.signals.sums import log_of
from headrace.signals.tables import Tables

HALF_LIVES = (1.0, 5.0, 25.0, 150.0)
"""In days."""
SPEEDS = len(HALF_LIVES)
BUYERS, SECOND_ORDERS, REPEATS, LOG_GAPS = range(SPEEDS, SPEEDS + 4)
LEADING_SPEEDS, LEADERS, QUOTA = (1, 2), 128, 50
FAINTEST = 0.3
USUAL_GAP = 5.0
"""log2 of the days that are assumed until an item has been bought again."""


class SalesCounts(NamedTuple):
    items: Doubles
    """A row per item. For each speed, log2(recent buyers) + day / half-life; then the totals."""
    leaders: Ints
    leader_counts: Ints


def empty_sales(items: int) -> SalesCounts:
    lists = len(LEADING_SPEEDS)
    leaders, lengths = np.zeros((lists, LEADERS), np.int32), np.zeros(lists, np.int32)
    return SalesCounts(np.zeros((items, LOG_GAPS + 1)), leaders, lengths)


@no_alloc
def _learn(sales: SalesCounts, updates: UpdateColumns) -> None:
    """A repeat adds only what its user's last purchase has lost, so one user never counts for more
    than one buyer."""
    for at, row in enumerate(updates.item):
        share, repeats, gap = updates.bought[at], updates.repeats[at], updates.gap[at]
        if share <= 0:
            continue
        own = sales.items[row]
        for speed, half_life in enumerate(HALF_LIVES):
            added = share * (1 - math.exp2(-gap / half_life) if repeats else 1.0) + 1e-9
            level = math.log2(added) + updates.time[at] / DAY / half_life
            own[speed] = np.logaddexp2(own[speed], level) if own[BUYERS] + own[REPEATS] else level
        if repeats:
            own[SECOND_ORDERS] += share * (repeats == 1)
            own[REPEATS] += share / math.sqrt(repeats)
            own[LOG_GAPS] += share / math.sqrt(repeats) * math.log2(gap + 1)
        else:
            own[BUYERS] += share
        for index, speed in enumerate(LEADING_SPEEDS):
            promote(sales.leaders, sales.leader_counts, index, sales.items, speed, row)


class SalesInputs(NamedTuple):
    sales: SalesCounts

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        _, leaders, lengths = self.sales
        for index in range(len(leaders) * wanted):
            add_first(candidates, leaders[index, : lengths[index]], QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        day = (
            user.counts.clock[1] * SECOND / DAY
        )  # Of the newest event, so an old log still counts.
        for place, row in enumerate(rows):
            own = self.sales.items[row]
            sold = own[BUYERS] + own[REPEATS] > 0
            for speed, half_life in enumerate(HALF_LIVES):
                buyers = (
                    math.exp2(np.float32(max(own[speed] - day / half_life, -30))) if sold else 0
                )
                put(out, place, speed, rough_log2(buyers + FAINTEST))
            put(out, place, SPEEDS, rough_log2((own[SECOND_ORDERS] + 0.5) / (own[BUYERS] + 4)))
            put(out, place, SPEEDS + 1, rough_log2((own[REPEATS] + 0.5) / (own[BUYERS] + 4)))
            put(out, place, SPEEDS + 2, (own[LOG_GAPS] + 2 * USUAL_GAP) / (own[REPEATS] + 2))


class Sales(Signal):
    features = (
        *(Feature(f"sales_{speed}", log_of(FAINTEST)) for speed in range(SPEEDS)),
        *(Feature(name, None) for name in ("rebuyer_share", "repeat_rate", "item_gap")),
    )
    blends = {"next-purchase": {"sales_2": 0.15}, "bought-together": {"sales_2": 0.05}}
    quota = QUOTA * len(LEADING_SPEEDS)
    personal = False
    reason = "selling well"
    counted = True
    tables: Tables[SalesCounts]

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self.tables = Tables("sales", empty_sales, "leaders")

    @property
    def in_use(self) -> bool:
        return bool(self.tables.arrays.leader_counts[0])

    def inputs(self, scratch: None, batch: Batch) -> SalesInputs:
        return SalesInputs(self.tables.arrays)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, updates)

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        items, leaders, lengths = self.tables.arrays
        rows, days = purged.item[purged.bought], purged.time[purged.bought] / DAY
        for speed, half_life in enumerate(HALF_LIVES):
            shares = np.exp2((days / half_life - items[rows, speed]).clip(max=0))
            items[:, speed] += np.log2((1 - np.bincount(rows, shares, len(items))).clip(1e-9))
        for index, speed in enumerate(LEADING_SPEEDS):
            own = leaders[index, : lengths[index]]
            own[:] = own[np.argsort(-items[own, speed], kind="stable")]
