"""What many people are meeting now: the engine's counts at each time scale, and its top items."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Ints
from headrace.data.candidates import Candidates, add_first
from headrace.data.counts import (
    FAINTEST,
    HALF_LIVES,
    TIME_SCALES,
    TOP_SCALES,
    has_events,
    log_count,
)
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import unsigned
from headrace.kernels.simd import LANES, broadcast, load, maximum, store
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put, tile_of

QUOTA = 40
BURST = TIME_SCALES
"""How far an item is above several times its usual rate. A site that has never had a burst cannot
teach its ranker about one, and there the blend's weight lets breaking news rise."""
_FAST, _SLOW, _SURPRISE = 1, 3, 3
_FEWEST = 2
"""log2 of the people that are not yet a burst. Newcomers alone cannot bring so many at once."""


class TrendInputs(NamedTuple):
    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        counts = user.counts
        for index in range(len(counts.top_items) * wanted):
            add_first(candidates, counts.top_items[index, : counts.top_lengths[index]], QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        counts = user.counts
        # What a steady rate would have left in the fast count, for each person in the slow one.
        filled = 1 - 0.5 ** (counts.clock[0] / HALF_LIVES[_SLOW] + 0.01)
        steady = HALF_LIVES[_FAST] / HALF_LIVES[_SLOW] / filled
        usual = np.float32(np.log2(_SURPRISE * steady))
        for place, signed in enumerate(rows):
            row = unsigned(signed)
            floor = 0.0 if has_events(counts, row) else -1e9
            for scale in range(TIME_SCALES):
                put(out, place, scale, max(log_count(counts, row, scale) + floor, FAINTEST))
        for place in range(0, len(rows), LANES):
            tile = tile_of(out, place)
            expected = maximum(load(tile, _SLOW * LANES) + broadcast(usual), broadcast(_FEWEST))
            store(tile, BURST * LANES, maximum(load(tile, _FAST * LANES) - expected, broadcast(0)))


class Trend(Signal):
    features = (
        *(Feature(f"trend_{scale}", FAINTEST) for scale in range(TIME_SCALES)),
        Feature("burst"),
    )
    blends = {
        "for-you": {"trend_1": 0.05, "trend_2": 0.1, "trend_3": 0.15, "burst": 2},
        "next-purchase": {"trend_2": 0.05, "trend_3": 0.05},
        "similar": {"trend_4": 0.01},  # It does little more than break ties.
    }
    quota = QUOTA * len(TOP_SCALES)
    personal = False
    reason = "popular now"

    def inputs(self, scratch: None, batch: UserBatch) -> TrendInputs:
        return TrendInputs()
