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
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.sums import log_of
from headrace.signals.shared.tables import Tables

HALF_LIVES = (1.0, 5.0, 25.0, 150.0)
"""In days."""
TIME_SCALES = len(HALF_LIVES)
BUYERS, SECOND_ORDERS, REPEATS, LOG_GAPS = range(TIME_SCALES, TIME_SCALES + 4)
TOP_SCALES, TOP_ITEMS, QUOTA = (1, 2), 128, 50
FAINTEST = 0.3
USUAL_GAP = 5.0
"""log2 of the days that are assumed until an item has been bought again."""


class SalesCounts(NamedTuple):
    items: Doubles
    """A row per item. For each half-life, log2(recent buyers) + day / half-life. Then totals."""
    top_items: Ints
    top_lengths: Ints


def empty_sales(items: int) -> SalesCounts:
    lists = len(TOP_SCALES)
    top_items, lengths = np.zeros((lists, TOP_ITEMS), np.int32), np.zeros(lists, np.int32)
    return SalesCounts(np.zeros((items, LOG_GAPS + 1)), top_items, lengths)


@no_alloc
def _learn(sales: SalesCounts, updates: UpdateColumns) -> None:
    """A repeat purchase adds only as much as the user's last one has decayed, so one user never
    counts for more than one buyer."""
    for at, row in enumerate(updates.item):
        share, repeats, gap = updates.bought[at], updates.repeats[at], updates.gap[at]
        if share <= 0:
            continue
        own = sales.items[row]
        for scale, half_life in enumerate(HALF_LIVES):
            added = share * (1 - math.exp2(-gap / half_life) if repeats else 1.0) + 1e-9
            level = math.log2(added) + updates.time[at] / DAY / half_life
            own[scale] = np.logaddexp2(own[scale], level) if own[BUYERS] + own[REPEATS] else level
        if repeats:
            own[SECOND_ORDERS] += share * (repeats == 1)
            own[REPEATS] += share / math.sqrt(repeats)
            own[LOG_GAPS] += share / math.sqrt(repeats) * math.log2(gap + 1)
        else:
            own[BUYERS] += share
        for index, scale in enumerate(TOP_SCALES):
            promote(sales.top_items, sales.top_lengths, index, sales.items, scale, row)


class SalesInputs(NamedTuple):
    sales: SalesCounts

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        _, top_items, lengths = self.sales
        for index in range(len(top_items) * wanted):
            add_first(candidates, top_items[index, : lengths[index]], QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        # This is the day of the newest event, so that the sales of an old log still count.
        day = user.counts.clock[1] * SECOND / DAY
        for place, row in enumerate(rows):
            own = self.sales.items[row]
            sold = own[BUYERS] + own[REPEATS] > 0
            for scale, half_life in enumerate(HALF_LIVES):
                buyers = (
                    math.exp2(np.float32(max(own[scale] - day / half_life, -30))) if sold else 0
                )
                put(out, place, scale, rough_log2(buyers + FAINTEST))
            put(out, place, TIME_SCALES, rough_log2((own[SECOND_ORDERS] + 0.5) / (own[BUYERS] + 4)))
            put(out, place, TIME_SCALES + 1, rough_log2((own[REPEATS] + 0.5) / (own[BUYERS] + 4)))
            put(out, place, TIME_SCALES + 2, (own[LOG_GAPS] + 2 * USUAL_GAP) / (own[REPEATS] + 2))


class Sales(Signal):
    features = (
        *(Feature(f"sales_{scale}", log_of(FAINTEST)) for scale in range(TIME_SCALES)),
        *(Feature(name, None) for name in ("rebuyer_share", "repeat_rate", "item_gap")),
    )
    blends = {"next-purchase": {"sales_2": 0.15}}
    quota = QUOTA * len(TOP_SCALES)
    personal = False
    reason = "selling well"
    counted = True
    tables: Tables[SalesCounts] = Tables("sales", empty_sales, "top_items")

    @property
    def in_use(self) -> bool:
        return bool(self.tables.arrays.top_lengths[0])

    def inputs(self, scratch: None, batch: UserBatch) -> SalesInputs:
        return SalesInputs(self.tables.arrays)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, updates)

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        items, top_items, lengths = self.tables.arrays
        rows, days = purged.item[purged.bought], purged.time[purged.bought] / DAY
        for scale, half_life in enumerate(HALF_LIVES):
            shares = np.exp2((days / half_life - items[rows, scale]).clip(max=0))
            items[:, scale] += np.log2((1 - np.bincount(rows, shares, len(items))).clip(1e-9))
        for index, scale in enumerate(TOP_SCALES):
            own = top_items[index, : lengths[index]]
            own[:] = own[np.argsort(-items[own, scale], kind="stable")]
