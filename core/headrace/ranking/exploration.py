"""Which little-shown items get a chance: Thompson sampling on events per showing."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from headrace.arrays import Bytes, Floats, Ints
from headrace.data.counts import FIRST_CLOCK, HALF_LIVES, SLOWEST, ItemCounts
from headrace.data.profile import HIDDEN, IN_CATALOG

KNOWN_AFTER = 10
"""An item with so many recent events makes its own way."""
PRIOR_SHOWINGS = 20
SAMPLE, ARMS = 256, 16
_LISTS_A_DRAW = 4


class Bandit:
    """Showings are counted in each process, by a race that may lose a few. Events are shared."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.shown: Floats = np.zeros(1, np.float32)
        """By row: how many slots it has been given."""
        self._before: Floats = np.zeros(1, np.float32)
        """Its events before the first of them, which are no reward."""

    def grow(self, capacity: int) -> None:
        more = 0, capacity - len(self.shown)
        self.shown, self._before = np.pad(self.shown, more), np.pad(self._before, more)

    def draws(self, counts: ItemCounts, flags: Bytes, among: Ints | int) -> Iterator[list[int]]:
        """Arms for one list after another. A draw costs more than a list, so a few share it."""
        while True:
            yield from repeat(self.arms(counts, flags, among).tolist(), _LISTS_A_DRAW)

    def arms(self, counts: ItemCounts, flags: Bytes, among: Ints | int) -> Ints:
        """Of a sample of little-known items, those that draw the highest rates of events.

        The sample is from the rows `among`, or from so many.
        """
        size = min(among if isinstance(among, int) else len(among), SAMPLE)
        rows = self.random.choice(among, size, replace=False, shuffle=False).astype(np.int32)
        met, flags = counts.items[rows, FIRST_CLOCK] > 0, flags[rows]
        events = met * np.exp2(counts.items[rows, SLOWEST] - counts.clock[0] / HALF_LIVES[SLOWEST])
        fit = (met | (flags & IN_CATALOG > 0)) & (flags & HIDDEN == 0) & (events < KNOWN_AFTER)
        rows, events = rows[fit], events[fit]
        shown = self.shown[rows]
        before = self._before[rows] = np.where(shown, self._before[rows], events)
        rates = self.random.beta(1 + np.maximum(events - before, 0), PRIOR_SHOWINGS + shown)
        best: Ints = rows[np.argsort(-rates)[:ARMS]]
        return best
