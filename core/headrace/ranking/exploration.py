"""Which little-shown items get a chance: Thompson sampling on events per showing."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.data.counts import BORN_CLOCK, HALF_LIVES, SLOWEST, ItemCounts
from headrace.data.profile import FILTERED, IN_CATALOG
from headrace.ranking.filters import Eligible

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

    def draws(self, trend: ItemCounts, items: int, allowed: Eligible | None) -> Iterator[list[int]]:
        """Arms for one list after another. A draw costs more than a list, so a few share it."""
        while True:
            yield from repeat(self.arms(trend, items, allowed).tolist(), _LISTS_A_DRAW)

    def arms(self, trend: ItemCounts, items: int, allowed: Eligible | None) -> Ints:
        """Of a sample of little-known items, those that draw the highest rates of events."""
        among = allowed.rows if allowed else None
        count = items if among is None else len(among)
        drawn = self.random.choice(count, min(count, SAMPLE), replace=False, shuffle=False)
        rows: Ints = drawn.astype(np.int32) if among is None else among[drawn]
        born, marks = trend.items[rows, BORN_CLOCK] > 0, allowed.marks[rows] if allowed else 0
        events = born * np.exp2(trend.items[rows, SLOWEST] - trend.clock[0] / HALF_LIVES[SLOWEST])
        fit = (born | (marks & IN_CATALOG > 0)) & (marks & FILTERED == 0) & (events < KNOWN_AFTER)
        rows, events = rows[fit], events[fit]
        shown = self.shown[rows]
        before = self._before[rows] = np.where(shown, self._before[rows], events)
        rates = self.random.beta(1 + np.maximum(events - before, 0), PRIOR_SHOWINGS + shown)
        best: Ints = rows[np.argsort(-rates)[:ARMS]]
        return best
