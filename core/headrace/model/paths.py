"""The order in which recent visitors met items, to find who walked the way a user is walking.

After STAN (Garg, Gupta, Malhotra, Vig and Shroff, 2019). A path has no user id: a step is joined
to the one before it by that step's item and time. Steps are numbered from 1 and kept in a ring.
"""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.kernels import inline, lean
from headrace.model.simd import pointer
from headrace.model.tiles import prefetch_span

RING = 1 << 18
VISITS = 48
"""How many of its newest steps an item remembers."""
ITEM, SPOT, BEFORE, AFTER = range(4)

MATCHED_ITEMS = 16
MATCH_DECAY = 0.9
NEARBY = 20
"""Matches on one path add up only within this many steps of each other."""

_FIELDS = AFTER + 1
_JOINS = 1 << 16
_TABLE = 4096


class Paths(NamedTuple):
    steps: Ints
    """(RING, 4): `ITEM`, `SPOT`, and the steps `BEFORE` and `AFTER`, or 0.

    A spot is the path's first step, shifted left, and then a byte that counts steps along it.
    """
    visits: Ints
    """(items, VISITS, 2): a ring of each item's steps, and their spots."""
    visit_counts: Ints
    joins: Ints
    """Steps by a hash of their item and time."""
    newest: Ints
    """One number: the newest step."""


class Matches(NamedTuple):
    """One thread's scratch: the paths that share items with a user."""

    steps: Ints
    """The step at which each path meets the user's newest shared item."""
    spots: Ints
    likeness: Floats
    votes: Floats
    table: Ints
    """Places in `steps` by a hash of the path; 0 is free."""


def empty_paths(items: int) -> Paths:
    shapes = (RING, _FIELDS), (items, VISITS, 2), items, _JOINS, 1
    return Paths(*(np.zeros(shape, np.int32) for shape in shapes))


def empty_matches() -> Matches:
    most = MATCHED_ITEMS * VISITS + 32
    steps, spots = np.zeros((2, most), np.int32)
    likeness, votes = np.zeros((2, most), np.float32)
    return Matches(steps, spots, likeness, votes, np.zeros(_TABLE, np.int32))


@inline
def is_kept(paths: Paths, step: int) -> bool:
    return bool(step > max(paths.newest[0] - RING, 0))


@inline
def field(paths: Paths, step: int, which: int) -> int:
    return int(pointer(paths.steps, (step & RING - 1) * _FIELDS)[which])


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
    spot = (step & 0x7FFFFF) << 8
    if before and not taken:
        spot = field(paths, before, SPOT) & ~0xFF | field(paths, before, SPOT) + 1 & 0xFF
        paths.steps[before & RING - 1, AFTER] = step
    for which, value in enumerate((np.int64(row), spot, 0 if taken else before, 0)):
        paths.steps[step & RING - 1, which] = value
    visit = paths.visits[row, paths.visit_counts[row] % VISITS]
    visit[0], visit[1] = step, spot
    paths.visit_counts[row] += 1
    paths.joins[_join(row, time)] = paths.newest[0] = step


@lean
def match_paths(paths: Paths, liked: Ints, last_time: int, matches: Matches) -> int:
    """likeness = the sum over shared items of decay^age / (the item's steps + 5)^(1/4).

    Returns how many places of `matches` are in use; place 0 stays empty.
    """
    steps, spots, likeness, _, table = matches
    liked, used, share = liked[:MATCHED_ITEMS], 1, 1.0
    for row in liked:
        prefetch_span(paths.visits, row * 2 * VISITS, 2 * VISITS)
    own_step = _step_at(paths, liked[0], last_time) if len(liked) else 0
    own = field(paths, own_step, SPOT) >> 8 if own_step else -1
    for row in liked:
        count, visits = paths.visit_counts[row], paths.visits[row]
        worth = np.float32(share / np.sqrt(np.sqrt(count + 5.0)))
        share *= MATCH_DECAY
        for visit in range(min(count, VISITS)):
            step, spot = visits[visit, 0], visits[visit, 1]
            if not is_kept(paths, step) or spot >> 8 == own:
                continue
            # Written as if the path were new: a branch on that would be a coin toss.
            steps[np.uint32(used)], spots[np.uint32(used)], likeness[np.uint32(used)] = (
                step,
                spot,
                0,
            )
            known = table[spot >> 8 & _TABLE - 1]
            place = table[spot >> 8 & _TABLE - 1] = np.uint32(known + used * (known == 0))
            used += known == 0
            near = np.uint8(spots[place] - spot + NEARBY) <= 2 * NEARBY
            likeness[place] += worth * np.float32(near & (spots[place] >> 8 == spot >> 8))
    for spot in spots[1:used]:
        table[spot >> 8 & _TABLE - 1] = 0
    return used
