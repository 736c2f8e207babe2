"""What many people are meeting now: the engine's counts at each speed, and their leaders."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Ints
from headrace.data.candidates import Candidates, add_first
from headrace.data.counts import FAINTEST, HALF_LIVES, LEADING_SPEEDS, SPEEDS, has_events, log_count
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import unsigned
from headrace.kernels.simd import LANES, broadcast, load, maximum, store
from headrace.signals.base import Batch, Feature, Output, Signal, User, put, tile_of

QUOTA = 40
BURST = SPEEDS
"""How far an item is above several times its usual rate. A site that has never had a burst cannot
teach its ranker about one, and there the blend's weight lets breaking news rise."""
_FAST, _SLOW, _SURPRISE = 1, 3, 3


class TrendingInputs(NamedTuple):
    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        counts = user.counts
        for index in range(len(counts.leaders) * wanted):
            add_first(candidates, counts.leaders[index, : counts.leader_counts[index]], QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        counts = user.counts
        # What a steady rate would have left in the fast count, for each person in the slow one.
        steady = (
            HALF_LIVES[_FAST]
            / HALF_LIVES[_SLOW]
            / (1 - 0.5 ** (counts.clock[0] / HALF_LIVES[_SLOW] + 0.01))
        )
        usual = np.float32(np.log2(_SURPRISE * steady))
        for place, signed in enumerate(rows):
            row = unsigned(signed)
            floor = 0.0 if has_events(counts, row) else -1e9
            for speed in range(SPEEDS):
                put(out, place, speed, max(log_count(counts, row, speed) + floor, FAINTEST))
        for place in range(0, len(rows), LANES):
            tile = tile_of(out, place)
            expected = maximum(load(tile, _SLOW * LANES) + broadcast(usual), broadcast(1))
            store(tile, BURST * LANES, maximum(load(tile, _FAST * LANES) - expected, broadcast(0)))


class Trending(Signal):
    features = (*(Feature(f"trend_{speed}", FAINTEST) for speed in range(SPEEDS)), Feature("burst"))
    blends = {
        "for-you": {"trend_1": 0.05, "trend_2": 0.1, "trend_3": 0.15, "burst": 2},
        "next-purchase": {"trend_2": 0.05, "trend_3": 0.05},
        "similar": {"trend_4": 0.01},  # It does little more than break ties.
    }
    quota = QUOTA * len(LEADING_SPEEDS)
    personal = False
    reason = "popular now"

    def inputs(self, scratch: None, batch: Batch) -> TrendingInputs:
        return TrendingInputs()
