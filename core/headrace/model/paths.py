"""The order in which recent visitors met items, to find who walked the way a user is walking.

After STAN (Garg, Gupta, Malhotra, Vig and Shroff, 2019). A path has no user id: a step is joined
to the one before it by that step's item and time. Steps are numbered from 1 and kept in a ring.
"""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.kernels import inline, lean

RING = 1 << 18
VISITS = 48
"""How many of its newest steps an item remembers."""
ITEM, PATH, PLACE, BEFORE, AFTER = range(5)

MATCHED_ITEMS = 16
MATCH_DECAY = 0.9
NEARBY = 20
"""Matches on one path add up only within this many steps of each other."""

_JOINS = 1 << 16
_TABLE = 4096


class Paths(NamedTuple):
    steps: Ints
    """(RING, 5): `ITEM`, `PATH` (its first step), `PLACE` on it, the steps `BEFORE` and `AFTER`."""
    visits: Ints
    """(items, VISITS): a ring of each item's steps."""
    visit_counts: Ints
    joins: Ints
    """Steps by a hash of their item and time."""
    newest: Ints
    """One number: the newest step."""


class Matches(NamedTuple):
    """One thread's scratch: the paths that share items with a user."""

    steps: Ints
    """The step at which each path meets the user's newest shared item."""
    likeness: Floats
    table: Ints
    """Places in `steps` by a hash of the path; 0 is free."""


def empty_paths(items: int) -> Paths:
    shapes = (RING, AFTER + 1), (items, VISITS), items, _JOINS, 1
    return Paths(*(np.zeros(shape, np.int32) for shape in shapes))


def empty_matches() -> Matches:
    most = MATCHED_ITEMS * VISITS + 32
    return Matches(np.zeros(most, np.int32), np.zeros(most, np.float32), np.zeros(_TABLE, np.int32))


@inline
def is_kept(paths: Paths, step: int) -> bool:
    return bool(step > max(paths.newest[0] - RING, 0))


@inline
def field(paths: Paths, step: int, which: int) -> int:
    return int(paths.steps[step & RING - 1, which])


@inline
def _join(row: int, time: int) -> int:
    return (row * 0x9E3779B97F4A7C1 + time) * 0x2545F4914F6CDD1D >> 40 & _JOINS - 1


@inline
def _step_at(paths: Paths, row: int, time: int) -> int:
    """The step onto `row` at `time`, or 0."""
    step = paths.joins[_join(row, time)]
    return int(step) if is_kept(paths, step) and field(paths, step, ITEM) == row else 0


@lean
def add_step(paths: Paths, row: int, time: int, earlier_row: int, earlier_time: int) -> None:
    before = _step_at(paths, earlier_row, earlier_time)
    taken = field(paths, before, AFTER) if before else 0
    if taken and field(paths, taken, ITEM) == row:
        paths.joins[_join(row, time)] = taken  # The same item again is no new step.
        return
    step = paths.newest[0] + 1
    path, place = step, 0
    if before and not taken:
        path, place = field(paths, before, PATH), field(paths, before, PLACE) + 1
        paths.steps[before & RING - 1, AFTER] = step
    for which, value in enumerate((np.int64(row), path, place, before if place else 0, 0)):
        paths.steps[step & RING - 1, which] = value
    paths.visits[row, paths.visit_counts[row] % VISITS] = step
    paths.visit_counts[row] += 1
    paths.joins[_join(row, time)] = paths.newest[0] = step


@lean
def match_paths(paths: Paths, liked: Ints, last_time: int, matches: Matches) -> int:
    """likeness = the sum over shared items of decay^age / (the item's steps + 5)^(1/4).

    Returns how many places of `matches` are in use; place 0 stays empty.
    """
    steps, likeness, table = matches
    used, share = 1, 1.0
    own_step = _step_at(paths, liked[0], last_time) if len(liked) else 0
    own = field(paths, own_step, PATH) if own_step else 0
    for row in liked[:MATCHED_ITEMS]:
        count = paths.visit_counts[row]
        worth = np.float32(share / np.sqrt(np.sqrt(count + 5.0)))
        share *= MATCH_DECAY
        for step in paths.visits[row, : min(count, VISITS)]:
            path = field(paths, step, PATH)
            if not is_kept(paths, step) or path == own:
                continue
            place = table[path & _TABLE - 1]
            if place == 0:
                table[path & _TABLE - 1], steps[used], likeness[used] = used, step, worth
                used += 1
            elif field(paths, steps[place], PATH) == path:
                apart = field(paths, steps[place], PLACE) - field(paths, step, PLACE)
                likeness[place] += worth * (abs(apart) <= NEARBY)
    for place in range(1, used):
        table[field(paths, steps[place], PATH) & _TABLE - 1] = 0
    return used
