"""Decayed counts of the people who met each item, and lists of the items with the highest counts.

Each item has a count for each of several time scales. A time scale is one of `HALF_LIVES`.

Counts decay by the weight of newer events, not by seconds, which suits any traffic and ignores
bad clocks. A count is kept as log2(count) + clock / half-life, which changes only when its item
has an event.

An item's newest few people are pending. Each is counted, with the time at which they came, only
after `PENDING` more have followed. So a few users cannot start a trend, whatever they send.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.data.histories import SECOND
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.topk import promote

HALF_LIVES = (30.0, 300.0, 3e3, 3e4, 3e5, 1e3, 3e4)
TIME_SCALES = len(HALF_LIVES)
FIRST_OPENER = 5
"""The time scales from this one on count only the events that open a visit."""
SLOWEST = 4
FIRST_CLOCK, FIRST_TIME, LAST_TIME = range(TIME_SCALES, TIME_SCALES + 3)

TOP_SCALES = (1, 2, 3, 5)
"""The time scales for which a list of the top items is kept."""
TOP_ITEMS = 256
FAINTEST = -6.0
"""In features, a lower log count is raised to this."""
_NEVER, _FAINT = -1e9, 2.0**-60

PENDING = 6
CLOCK, TIME, WEIGHT, OPENS_VISIT = range(4)
"""What is kept of a pending person."""
ENOUGH_PEOPLE = 3
"""An id that is not in the catalogue may be listed once so many people have met it."""
TINY_SITE = 100
"""Until a site has so many `followers`, every person is counted at once, and any id is listed."""


class ItemCounts(NamedTuple):
    items: Doubles
    """A row per item: a level per time scale, then `FIRST_CLOCK`, `FIRST_TIME` and `LAST_TIME`."""
    top_items: Ints
    """For each of `TOP_SCALES`, the items with the highest levels, best first."""
    top_lengths: Ints
    clock: Doubles
    """The weight of all events so far, and the newest event's time in seconds."""
    people: Ints
    """By item: how many have met it, the pending ones too."""
    pending: Doubles
    """(items, PENDING, 4)"""
    followers: Longs
    """One number: how many people have met an item after two or more others."""


def empty_counts(items: int) -> ItemCounts:
    lists = len(TOP_SCALES)
    top_items, lengths = np.zeros((lists, TOP_ITEMS), np.int32), np.zeros(lists, np.int32)
    levels, people = np.zeros((items, LAST_TIME + 1)), np.zeros(items, np.int32)
    pending, followers = np.zeros((items, PENDING, 4)), np.zeros(1, np.int64)
    return ItemCounts(levels, top_items, lengths, np.zeros(2), people, pending, followers)


@inline
def has_events(counts: ItemCounts, row: int) -> bool:
    """Whether the item has had an event."""
    return bool(counts.items[row, FIRST_CLOCK] > 0)


@inline
def log_count(counts: ItemCounts, row: int, scale: int) -> float:
    """log2 of the sum over the item's people of weight * 2^-(later weight / half-life)."""
    return float(counts.items[row, scale] - counts.clock[0] * (1 / HALF_LIVES[scale]))


def log_counts(counts: ItemCounts, scale: int) -> Doubles:
    """`log_count` of every row, and minus infinity for one that has had no event."""
    levels = counts.items[:, scale] - counts.clock[0] / HALF_LIVES[scale]
    return np.where(counts.items[:, FIRST_CLOCK] > 0, levels, -np.inf)


@inline
def is_tiny(counts: ItemCounts) -> bool:
    return bool(counts.followers[0] < TINY_SITE)


@no_alloc
def count_events(counts: ItemCounts, updates: UpdateColumns) -> None:
    for at, row in enumerate(updates.item):
        weight = np.float64(updates.weight[at])
        if weight > 0:
            seconds, opens_visit = updates.time[at] / SECOND, updates.in_visit[at] == 0
            count_event(counts, row, weight, seconds, opens_visit, updates.first[at])


@no_alloc
def count_event(
    counts: ItemCounts, row: int, weight: float, seconds: float, opens_visit: bool, is_first: bool
) -> None:
    """Every event moves the clock, and only a person's first with the item is counted."""
    counts.clock[0] += weight
    counts.clock[1] = max(counts.clock[1], seconds)
    (clock, now), levels = counts.clock, counts.items[row]
    if not has_events(counts, row):
        for scale in range(TIME_SCALES):
            levels[scale] = _NEVER
        levels[FIRST_CLOCK], levels[FIRST_TIME], levels[LAST_TIME] = clock, now, now
    if not is_first:
        return

    # By the event's own time: in a backlog, one partition has already moved `now` to the end.
    weight = min(weight, 1.0)
    if is_tiny(counts):
        _add(counts, row, clock, seconds, weight, opens_visit)
    else:
        slot = counts.pending[row, counts.people[row] % PENDING]
        if slot[WEIGHT] > 0:
            _add(counts, row, slot[CLOCK], slot[TIME], slot[WEIGHT], slot[OPENS_VISIT] > 0)
        slot[CLOCK], slot[TIME] = clock, seconds
        slot[WEIGHT], slot[OPENS_VISIT] = weight, opens_visit
    counts.people[row] += 1
    counts.followers[0] += counts.people[row] >= ENOUGH_PEOPLE


@no_alloc
def _add(
    counts: ItemCounts, row: int, clock: float, seconds: float, weight: float, opens_visit: bool
) -> None:
    """Counts a person who came when the clock stood at `clock`."""
    levels, scales = counts.items[row], TIME_SCALES if opens_visit else FIRST_OPENER
    levels[LAST_TIME] = max(seconds, levels[LAST_TIME])
    for scale in range(scales):
        halvings = clock * (1 / HALF_LIVES[scale])
        count = math.exp2(max(levels[scale] - halvings, -60.0)) + weight
        levels[scale] = math.log2(count) + halvings
    for index, scale in enumerate(TOP_SCALES):
        if scale < scales:
            promote(counts.top_items, counts.top_lengths, index, counts.items, scale, row)


def remove_people(counts: ItemCounts, rows: Ints, times: Longs) -> Floats:
    """Each row loses one person, who first met it at the given time. The next refit is exact.

    Returns, by item and time scale, the share of its count that is left.
    """
    items, which, lost = np.unique(rows, return_inverse=True, return_counts=True)
    ages = counts.clock[0] - _clock_at(counts, times / SECOND)
    kept = np.ones((len(counts.items), TIME_SCALES), np.float32)
    counts.people[items] = np.maximum(counts.people[items] - lost, 0)
    for scale, half_life in enumerate(HALF_LIVES):
        before = np.exp2(log_counts(counts, scale)[items]).clip(_FAINT)
        after = before - np.bincount(which, np.exp2(-ages / half_life), len(items))
        after[counts.people[items] == 0] = 0
        counts.items[items, scale] = np.log2(after.clip(_FAINT)) + counts.clock[0] / half_life
        kept[items, scale] = after.clip(0) / before
    # Its last counted person goes back to where the usual pace of its people would put them.
    latest, (first, last) = np.zeros(len(items)), counts.items[items, FIRST_TIME:].T
    np.maximum.at(latest, which, times / SECOND)
    usual = latest - (latest - first) * PENDING / np.maximum(counts.people[items], PENDING)
    counts.items[items, LAST_TIME] = np.where(latest >= last, usual.clip(first, last), last)
    counts.pending[items, :, WEIGHT] = 0
    counts.items[items[counts.people[items] == 0]] = 0
    for index, scale in enumerate(TOP_SCALES):
        levels = log_counts(counts, scale)
        best = np.argsort(-levels, kind="stable")[:TOP_ITEMS]
        length = counts.top_lengths[index] = np.count_nonzero(levels[best] > np.log2(2 * _FAINT))
        counts.top_items[index, :length] = best[:length]
    return kept


def _clock_at(counts: ItemCounts, seconds: Doubles) -> Doubles:
    """About where the clock stood at those times, judged by when items had their first events."""
    met = counts.items[counts.items[:, FIRST_CLOCK] > 0]
    times = np.append(np.sort(met[:, FIRST_TIME]), counts.clock[1])
    return np.interp(seconds, times, np.append(np.sort(met[:, FIRST_CLOCK]), counts.clock[0]))
