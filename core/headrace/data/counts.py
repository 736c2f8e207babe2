"""Decayed counts of the people who met each item, and lists of the items with the highest counts.

Each item has a count for each of several time scales. A time scale is one of `HALF_LIVES`.

Counts decay by the weight of newer events, not by seconds, which suits any traffic and ignores
bad clocks. A count is kept as log2(count) + clock / half-life, which changes only when its item
has an event.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.data.histories import SECOND
from headrace.data.updates import Purged
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.topk import promote

HALF_LIVES = (30.0, 300.0, 3e3, 3e4, 3e5, 1e3, 3e4)
TIME_SCALES = len(HALF_LIVES)
FIRST_OPENER = 5
"""The time scales from this one on count only the events that open a visit."""
LATELY, SLOWEST = 3, 4
FIRST_CLOCK, FIRST_TIME, LAST_TIME = range(TIME_SCALES, TIME_SCALES + 3)
LEVEL, REFUSED, UNCOUNTED = range(3)
"""Of an item's newcomers: their part of its `LATELY` level, whether the last one was refused, and
how many have been."""

TOP_SCALES = (1, 2, 3, 5)
"""The time scales for which a list of the top items is kept."""
TOP_ITEMS = 256
FAINTEST = -6.0
"""In features, a lower log count is raised to this."""
_NEVER, _FAINT = -1e9, 2.0**-60

FEW_PEOPLE = 7
"""No signal tells more people of long ago from so many."""
ENOUGH_PEOPLE = 3
"""An id that is not in the catalogue may be listed once so many people have met it."""
TINY_SITE = 100
"""Until a site has so many `followers`, every newcomer counts in full, and any id is listed."""


class ItemCounts(NamedTuple):
    items: Doubles
    """A row per item: a level per time scale, then `FIRST_CLOCK`, `FIRST_TIME` and `LAST_TIME`."""
    top_items: Ints
    """For each of `TOP_SCALES`, the items with the highest levels, best first."""
    top_lengths: Ints
    clock: Doubles
    """The weight of all events so far, and the newest event's time in seconds."""
    people: Ints
    """By item: how many have met it, whether they counted or not."""
    newcomers: Doubles
    """A row per item: `LEVEL`, `REFUSED` and `UNCOUNTED`."""
    traffic: Doubles
    """The people who have counted on the whole site of late: those with a past, then newcomers."""
    followers: Longs
    """One number: how many people have met an item after two or more others."""


def empty_counts(items: int) -> ItemCounts:
    lists = len(TOP_SCALES)
    top_items, lengths = np.zeros((lists, TOP_ITEMS), np.int32), np.zeros(lists, np.int32)
    levels, people = np.zeros((items, LAST_TIME + 1)), np.zeros(items, np.int32)
    sums = np.zeros((items, 3)), np.zeros(2), np.zeros(1, np.int64)
    return ItemCounts(levels, top_items, lengths, np.zeros(2), people, *sums)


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


@inline
def decayed(counts: ItemCounts, level: float, scale: int) -> float:
    """The count that a level stands for now."""
    return math.exp2(max(level - counts.clock[0] * (1 / HALF_LIVES[scale]), -60.0))


@inline
def raised(counts: ItemCounts, level: float, scale: int, weight: float) -> float:
    """The level once `weight` is added to its count."""
    halvings = counts.clock[0] * (1 / HALF_LIVES[scale])
    return float(math.log2(decayed(counts, level, scale) + weight) + halvings)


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
    counts.people[row] += is_first
    counts.followers[0] += is_first and counts.people[row] >= ENOUGH_PEOPLE
    if not is_first or weight == 0:
        return

    # By the event's own time: in a backlog, one partition has already moved `now` to the end.
    levels[LAST_TIME] = max(seconds, levels[LAST_TIME])
    scales = TIME_SCALES if opens_visit else FIRST_OPENER
    for scale in range(scales):
        levels[scale] = raised(counts, levels[scale], scale, min(weight, 1.0))
    for index, scale in enumerate(TOP_SCALES):
        if scale < scales:
            promote(counts.top_items, counts.top_lengths, index, counts.items, scale, row)


def remove_people(counts: ItemCounts, purged: Purged) -> tuple[Floats, Doubles]:
    """Takes out the people whose first contacts were purged. The next refit is exact.

    Returns, by item and time scale, the share of its count that is left, and for each row of
    `purged` the share that had counted.
    """
    rows, times = purged.item[purged.first], purged.time[purged.first]
    items, which, lost = np.unique(rows, return_inverse=True, return_counts=True)
    ages = counts.clock[0] - _clock_at(counts, times / SECOND)
    # An item cannot lose more newcomers than have counted for it.
    halvings = counts.clock[0] / HALF_LIVES[LATELY]
    had = np.exp2(counts.newcomers[:, LEVEL] - halvings).clip(_FAINT)
    left_of_each = np.exp2(-ages / HALF_LIVES[LATELY]) * purged.newcomer[purged.first]
    sent = np.bincount(rows, left_of_each, len(had))
    counted = np.where(purged.newcomer, (had / np.maximum(sent, had))[purged.item], 1)
    refused = counts.newcomers[items, UNCOUNTED] - np.bincount(which, purged.newcomer[purged.first])
    counts.newcomers[items, UNCOUNTED] = refused.clip(0)
    counts.newcomers[items, LEVEL] = np.log2((had - sent)[items].clip(_FAINT)) + halvings

    kept = np.ones((len(counts.items), TIME_SCALES), np.float32)
    counts.people[items] = np.maximum(counts.people[items] - lost, 0)
    for scale, half_life in enumerate(HALF_LIVES):
        before = np.exp2(log_counts(counts, scale)[items]).clip(_FAINT)
        after = before - np.bincount(which, counted[purged.first] * np.exp2(-ages / half_life))
        after[counts.people[items] == 0] = 0
        counts.items[items, scale] = np.log2(after.clip(_FAINT)) + counts.clock[0] / half_life
        kept[items, scale] = after.clip(0) / before
    # Its last counted person goes back to where the usual pace of its people would put them.
    latest, (first, last) = np.zeros(len(items)), counts.items[items, FIRST_TIME:].T
    np.maximum.at(latest, which, times / SECOND)
    usual = latest - (latest - first) / counts.people[items].clip(1)
    counts.items[items, LAST_TIME] = np.where(latest >= last, usual.clip(first, last), last)
    counts.items[items[counts.people[items] == 0]] = 0
    for index, scale in enumerate(TOP_SCALES):
        levels = log_counts(counts, scale)
        best = np.argsort(-levels, kind="stable")[:TOP_ITEMS]
        length = counts.top_lengths[index] = np.count_nonzero(levels[best] > np.log2(2 * _FAINT))
        counts.top_items[index, :length] = best[:length]
    return kept, counted


def _clock_at(counts: ItemCounts, seconds: Doubles) -> Doubles:
    """About where the clock stood at those times, judged by when items had their first events."""
    met = counts.items[counts.items[:, FIRST_CLOCK] > 0]
    times = np.append(np.sort(met[:, FIRST_TIME]), counts.clock[1])
    return np.interp(seconds, times, np.append(np.sort(met[:, FIRST_CLOCK]), counts.clock[0]))
