"""What many people are meeting now: the engine's counts at each speed, and their leaders."""

from typing import NamedTuple

from headrace.arrays import Ints
from headrace.data.candidates import Candidates, add_first
from headrace.data.counts import FAINTEST, LEADING_SPEEDS, SPEEDS, has_events, log_count
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import unsigned
from headrace.signals.base import Batch, Feature, Output, Signal, User, put

QUOTA = 40


class TrendingInputs(NamedTuple):
    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        counts = user.counts
        for index in range(len(counts.leaders) * wanted):
            add_first(candidates, counts.leaders[index, : counts.leader_counts[index]], QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        for place, signed in enumerate(rows):
            row = unsigned(signed)
            floor = 0.0 if has_events(user.counts, row) else -1e9
            for speed in range(SPEEDS):
                put(out, place, speed, max(log_count(user.counts, row, speed) + floor, FAINTEST))


class Trending(Signal):
    features = tuple(Feature(f"trend_{speed}", FAINTEST) for speed in range(SPEEDS))
    blends = {
        "for-you": {"trend_1": 0.05, "trend_2": 0.1, "trend_3": 0.15},
        "similar": {"trend_4": 0.01},  # It does little more than break ties.
    }
    quota = QUOTA * len(LEADING_SPEEDS)
    personal = False

    def inputs(self, scratch: None, batch: Batch) -> TrendingInputs:
        return TrendingInputs()
