"""The items that are put forward for one user, each once."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints
from headrace.data.profile import CHOSEN, HIDDEN, UNVERIFIED
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, aligned_zeros, padded
from headrace.kernels.topk import select_best


class Candidates(NamedTuple):
    rows: Ints
    filled: Ints
    """One number: how many of `rows` are filled."""
    flags: Bytes
    """By item row. They are the profile's."""
    scores: Floats
    """Scratch, with room for every item and one vector more."""
    chosen: Ints
    """Scratch, as long as `rows`."""


def empty_candidates(flags: Bytes, quota: int) -> Candidates:
    """With room for `quota` items, and for the eighth more that a selection may give."""
    rows, chosen = np.zeros((2, padded(quota * 9 // 8 + 1) + LANES), np.int32)
    scores = aligned_zeros(padded(len(flags)) + 2 * LANES)
    return Candidates(rows, np.zeros(1, np.int32), flags, scores, chosen)


@inline
def add(candidates: Candidates, row: int) -> None:
    """Adds an item unless it is hidden or there already, or there is no room."""
    _add(candidates, row, HIDDEN | CHOSEN)


@inline
def add_own(candidates: Candidates, row: int) -> None:
    """As `add`, for an item that the user has met. It is added even if it is `UNVERIFIED`."""
    _add(candidates, row, (HIDDEN | CHOSEN) & ~UNVERIFIED)


@inline
def _add(candidates: Candidates, row: int, refused: int) -> None:
    flags, count = candidates.flags[row], candidates.filled[0]
    is_new = not flags & refused and count < len(candidates.rows) - LANES
    candidates.rows[count] = row
    candidates.filled[0] += is_new
    candidates.flags[row] = flags | CHOSEN * is_new


@no_alloc
def add_best(candidates: Candidates, rows: Ints, length: int, quota: int) -> None:
    """Adds those of `rows[:length]` that have the highest positive `candidates.scores`."""
    chosen = candidates.chosen
    for place in chosen[: select_best(candidates.scores, length, quota, chosen)]:
        add(candidates, rows[place])


@no_alloc
def add_first(candidates: Candidates, rows: Ints, quota: int) -> None:
    """Adds the first `quota` of `rows` that are not hidden."""
    for row in rows:
        if quota == 0:
            break
        quota -= not candidates.flags[row] & HIDDEN
        add(candidates, row)
