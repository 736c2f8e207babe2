"""How far an update is trusted. Every live signal learns from what is left of it.

A user with a past counts at once. Anyone can make up new ids, so an item's newcomers count
together, and only as far as two bounds allow.
"""

import math

import numpy as np

from headrace.data.counts import (
    HALF_LIVES,
    LAST_TIME,
    LATELY,
    LEVEL,
    REFUSED,
    UNCOUNTED,
    ItemCounts,
    count_event,
    decayed,
    is_tiny,
    raised,
)
from headrace.data.damping import LEAST_SHARE
from headrace.data.histories import SECOND, VISIT_GAP
from headrace.data.items import UNKNOWN
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc

LEEWAY, HEAD_START = 4, 2
"""An item may draw `LEEWAY` times the site's usual newcomers for each of its established users,
and the usual ones for `HEAD_START` more."""
BURST, GROWTH = 1.5, 0.3
"""Newcomers may raise an item's fastest count to `BURST` times their share of the site, plus
`GROWTH` times its next fastest. So an item that only they meet can double every 100 events."""


def count_trusted(counts: ItemCounts, updates: UpdateColumns) -> UpdateColumns:
    """Counts the updates, and returns a copy that is cut down to what counted."""
    changed = "weight", "first", "bought", "context"
    trusted = updates._replace(**{name: getattr(updates, name).copy() for name in changed})
    _count(counts, trusted)
    return trusted


@no_alloc
def _count(counts: ItemCounts, updates: UpdateColumns) -> None:
    for at, row in enumerate(updates.item):
        if updates.weight[at] <= 0:
            continue
        is_first, is_newcomer = updates.first[at], updates.newcomer[at]
        if is_newcomer and not is_tiny(counts):
            _cut_down(counts, updates, at)
        weight, seconds = np.float64(updates.weight[at]), updates.time[at] / SECOND
        count_event(counts, row, weight, seconds, updates.in_visit[at] == 0, is_first)

        person, own = min(weight, 1.0) * is_first, counts.newcomers[row]
        for kind in range(2):
            counts.traffic[kind] *= math.exp2(-weight / HALF_LIVES[LATELY])
        counts.traffic[int(is_newcomer)] += person
        if is_newcomer:
            own[UNCOUNTED] += is_first and not updates.first[at]
            own[LEVEL] = raised(counts, own[LEVEL], LATELY, max(person, updates.bought[at]))


@inline
def _cut_down(counts: ItemCounts, updates: UpdateColumns, at: int) -> None:
    row, context = updates.item[at], updates.context[at]
    in_proportion = _room_in_proportion(counts, row)
    room = min(in_proportion, _room_in_a_burst(counts, row, updates.time[at]))
    counts.newcomers[row, REFUSED] = room < LEAST_SHARE
    # Real sales come in bursts too, and a beacon cannot report one.
    updates.bought[at] *= min(in_proportion, 1)
    if room < 1:
        updates.weight[at] = min(updates.weight[at], 1) * room
        updates.first[at] &= room >= LEAST_SHARE
    # A pushed item could otherwise tie itself to any items that are met after it.
    for step, earlier in enumerate(context):
        if earlier != UNKNOWN and counts.newcomers[earlier, REFUSED]:
            context[step] = UNKNOWN


@inline
def _room_in_proportion(counts: ItemCounts, row: int) -> float:
    """How many more newcomers may count. On a site of anonymous visits, this is no bound."""
    newcomers = decayed(counts, counts.newcomers[row, LEVEL], LATELY)
    established = max(decayed(counts, counts.items[row, LATELY], LATELY) - newcomers, 0)
    usual_ratio = (counts.traffic[1] + 1) / (counts.traffic[0] + 1)
    return float(max(usual_ratio * (LEEWAY * established + HEAD_START) - newcomers, 0))


@inline
def _room_in_a_burst(counts: ItemCounts, row: int, time: int) -> float:
    """What is refused does not move the clock, so sending more makes no room.

    The clock of a quiet site hardly moves, so a pause as long as a visit's makes room for one.
    """
    levels, usual_share = counts.items[row], (counts.traffic[1] + 1) / (counts.traffic.sum() + 1)
    most = BURST * usual_share + GROWTH * decayed(counts, levels[1], 1)
    room = most - decayed(counts, levels[0], 0)
    return float(max(room, (time - levels[LAST_TIME] * SECOND) / VISIT_GAP, 0))
