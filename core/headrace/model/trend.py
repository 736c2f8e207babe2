"""Decayed event counts at several speeds, and each speed's leading items.

Counts decay by the weight of newer events, not by seconds, which suits any traffic and ignores
bad clocks. A count is kept as log2(count) + clock / half-life, which changes only when its item
has an event.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints
from headrace.kernels import inline, lean

HALF_LIVES = (30.0, 300.0, 3e3, 3e4, 3e5, 1e3, 3e4)
SPEEDS = len(HALF_LIVES)
FIRST_OPENER = 5
"""Speeds from this one on count only events that open a visit."""
SLOWEST = 4
BORN_CLOCK, BORN_TIME, LAST_TIME = range(SPEEDS, SPEEDS + 3)

LEADING_SPEEDS = (1, 2, 3, 5)
LEADERS = 256
_NEVER = -1e9


class Trend(NamedTuple):
    items: Doubles
    """A row per item: a level per speed, then `BORN_CLOCK`, `BORN_TIME` and `LAST_TIME`."""
    leaders: Ints
    """For each of `LEADING_SPEEDS`, the items with the highest levels, best first."""
    leader_counts: Ints
    clock: Doubles
    """The weight of all events so far, and the newest event's time in seconds."""


def empty_trend(items: int) -> Trend:
    lists = len(LEADING_SPEEDS)
    leaders, counts = np.zeros((lists, LEADERS), np.int32), np.zeros(lists, np.int32)
    return Trend(np.zeros((items, LAST_TIME + 1)), leaders, counts, np.zeros(2))


@inline
def is_born(trend: Trend, row: int) -> bool:
    """Whether the item has had an event."""
    return bool(trend.items[row, BORN_CLOCK] > 0)


@inline
def log_count(trend: Trend, row: int, speed: int) -> float:
    """log2 of the sum over the item's events of weight * 2^-(later weight / half-life)."""
    return float(trend.items[row, speed] - trend.clock[0] * (1 / HALF_LIVES[speed]))


@lean
def count_event(trend: Trend, row: int, weight: float, seconds: float, opens_visit: bool) -> None:
    trend.clock[0] += weight
    trend.clock[1] = max(trend.clock[1], seconds)
    clock, levels = trend.clock[0], trend.items[row]
    if not is_born(trend, row):
        for speed in range(SPEEDS):
            levels[speed] = _NEVER
        levels[BORN_CLOCK], levels[BORN_TIME] = clock, trend.clock[1]
    levels[LAST_TIME] = trend.clock[1]

    speeds = SPEEDS if opens_visit else FIRST_OPENER
    for speed in range(speeds):
        count = math.exp2(max(log_count(trend, row, speed), -60.0)) + weight
        levels[speed] = math.log2(count) + clock * (1 / HALF_LIVES[speed])
    for index, speed in enumerate(LEADING_SPEEDS):
        if speed < speeds:
            _promote(trend, index, speed, row)


@inline
def _promote(trend: Trend, index: int, speed: int, row: int) -> None:
    """Moves an item whose level has risen to its place among the leaders."""
    leaders, count = trend.leaders[index], trend.leader_counts[index]
    level = trend.items[row, speed]
    if count == LEADERS and level < trend.items[leaders[count - 1], speed]:
        return
    place = 0
    while place < count and leaders[place] != row:
        place += 1
    if place == count:
        trend.leader_counts[index] = min(count + 1, LEADERS)
        place = min(count, LEADERS - 1)
    while place > 0 and trend.items[leaders[place - 1], speed] < level:
        leaders[place] = leaders[place - 1]
        place -= 1
    leaders[place] = row
