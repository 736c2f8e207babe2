"""Decayed counts of the people who met each item, at several speeds, and each speed's leaders.

Counts decay by the weight of newer events, not by seconds, which suits any traffic and ignores
bad clocks. A count is kept as log2(count) + clock / half-life, which changes only when its item
has an event.

An item's newest few people are pending: each is counted, as of when they came, once `PENDING` more
have followed. So a few users cannot start a trend, whatever they send.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints, Longs
from headrace.kernels.jit import inline, no_alloc

HALF_LIVES = (30.0, 300.0, 3e3, 3e4, 3e5, 1e3, 3e4)
SPEEDS = len(HALF_LIVES)
FIRST_OPENER = 5
"""Speeds from this one on count only events that open a visit."""
SLOWEST = 4
BORN_CLOCK, BORN_TIME, LAST_TIME = range(SPEEDS, SPEEDS + 3)

LEADING_SPEEDS = (1, 2, 3, 5)
LEADERS = 256
_NEVER = -1e9

PENDING = 6
CLOCK, TIME, WEIGHT, OPENS_VISIT = range(4)
"""What is kept of a pending person."""
ENOUGH_PEOPLE = 3
"""So many make an id that no catalogue names fit to list."""
TINY_SITE = 100
"""Until a site has so many `followers`, every person is counted at once, and any id is listed."""


class ItemCounts(NamedTuple):
    items: Doubles
    """A row per item: a level per speed, then `BORN_CLOCK`, `BORN_TIME` and `LAST_TIME`."""
    leaders: Ints
    """For each of `LEADING_SPEEDS`, the items with the highest levels, best first."""
    leader_counts: Ints
    clock: Doubles
    """The weight of all events so far, and the newest event's time in seconds."""
    people: Ints
    """By item: how many have met it, the pending ones too."""
    pending: Doubles
    """(items, PENDING, 4)"""
    followers: Longs
    """One number: how many people have met an item after two or more others."""


def empty_trend(items: int) -> ItemCounts:
    lists = len(LEADING_SPEEDS)
    leaders, counts = np.zeros((lists, LEADERS), np.int32), np.zeros(lists, np.int32)
    levels, people = np.zeros((items, LAST_TIME + 1)), np.zeros(items, np.int32)
    pending, followers = np.zeros((items, PENDING, 4)), np.zeros(1, np.int64)
    return ItemCounts(levels, leaders, counts, np.zeros(2), people, pending, followers)


@inline
def is_born(trend: ItemCounts, row: int) -> bool:
    """Whether the item has had an event."""
    return bool(trend.items[row, BORN_CLOCK] > 0)


@inline
def log_count(trend: ItemCounts, row: int, speed: int) -> float:
    """log2 of the sum over the item's people of weight * 2^-(later weight / half-life)."""
    return float(trend.items[row, speed] - trend.clock[0] * (1 / HALF_LIVES[speed]))


def log_counts(trend: ItemCounts, speed: int) -> Doubles:
    """`log_count` of every row, and minus infinity for one that has had no event."""
    levels = trend.items[:, speed] - trend.clock[0] / HALF_LIVES[speed]
    return np.where(trend.items[:, BORN_CLOCK] > 0, levels, -np.inf)


@inline
def is_tiny(trend: ItemCounts) -> bool:
    return bool(trend.followers[0] < TINY_SITE)


@no_alloc
def count_event(
    trend: ItemCounts, row: int, weight: float, seconds: float, opens_visit: bool, is_first: bool
) -> None:
    """Every event moves the clock, and only a person's first with the item is counted."""
    trend.clock[0] += weight
    trend.clock[1] = max(trend.clock[1], seconds)
    (clock, now), levels = trend.clock, trend.items[row]
    if not is_born(trend, row):
        for speed in range(SPEEDS):
            levels[speed] = _NEVER
        levels[BORN_CLOCK], levels[BORN_TIME], levels[LAST_TIME] = clock, now, now
    if not is_first:
        return

    weight = min(weight, 1.0)
    if is_tiny(trend):
        _add(trend, row, clock, now, weight, opens_visit)
    else:
        slot = trend.pending[row, trend.people[row] % PENDING]
        if slot[WEIGHT] > 0:
            _add(trend, row, slot[CLOCK], slot[TIME], slot[WEIGHT], slot[OPENS_VISIT] > 0)
        slot[CLOCK], slot[TIME], slot[WEIGHT], slot[OPENS_VISIT] = clock, now, weight, opens_visit
    trend.people[row] += 1
    trend.followers[0] += trend.people[row] >= ENOUGH_PEOPLE


@no_alloc
def _add(
    trend: ItemCounts, row: int, clock: float, seconds: float, weight: float, opens_visit: bool
) -> None:
    """Counts a person who came when the clock stood at `clock`."""
    levels, speeds = trend.items[row], SPEEDS if opens_visit else FIRST_OPENER
    levels[LAST_TIME] = max(seconds, levels[LAST_TIME])
    for speed in range(speeds):
        halvings = clock * (1 / HALF_LIVES[speed])
        count = math.exp2(max(levels[speed] - halvings, -60.0)) + weight
        levels[speed] = math.log2(count) + halvings
    for index, speed in enumerate(LEADING_SPEEDS):
        if speed < speeds:
            _promote(trend, index, speed, row)


@inline
def _promote(trend: ItemCounts, index: int, speed: int, row: int) -> None:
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
