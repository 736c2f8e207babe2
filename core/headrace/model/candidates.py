"""The items that each signal puts forward for one user."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Single
from headrace.kernels import inline, lean
from headrace.model.profile import CHOSEN, HIDDEN
from headrace.model.simd import LANES, broadcast, greater, load, lowest_bit, store
from headrace.model.taste import Taste, score_tiles
from headrace.model.trend import SLOWEST, Trend, is_born, log_count


class Candidates(NamedTuple):
    rows: Ints
    filled: Ints
    """One number: how many of `rows` are filled."""
    marks: Bytes
    """The profile's marks."""
    scores: Floats
    """Scratch, with room for every item and one vector more."""


@inline
def admit(candidates: Candidates, row: int) -> None:
    """Adds an item unless it is hidden or there already."""
    if not candidates.marks[row] & (HIDDEN | CHOSEN):
        candidates.marks[row] |= CHOSEN
        candidates.rows[candidates.filled[0]] = row
        candidates.filled[0] += 1


@inline
def count_above(scores: Floats, length: int, bar: Single) -> int:
    above, level = np.int32(0), np.float32(bar)
    for index in range(np.uint64(length)):
        above = np.int32(above + np.int32(scores[index] > level))
    return int(above)


@lean
def admit_best(candidates: Candidates, rows: Ints, length: int, quota: int) -> None:
    """Admits the `quota` of `rows[:length]` with the highest positive scores, or a few more.

    Counting the scores above a bar runs in vectors, so bisecting for the bar beats a heap.
    Positive floats are ordered as their bits are.
    """
    scores = candidates.scores
    low, high = 0, 0x7F800000
    above = count_above(scores, length, 0.0)
    while above > quota + quota // 8 and high - low > 1:
        middle = (low + high) // 2
        count = count_above(scores, length, np.int32(middle).view(np.float32))
        if count >= quota:
            low, above = middle, count
        else:
            high = middle

    # Ties can leave too many above the low bar, so the ones that clear the high bar go first.
    store(scores, length, broadcast(0))
    limit = candidates.filled[0] + quota + quota // 8
    for bits in (high, low):
        if bits == low or high - low == 1:
            bar = broadcast(np.int32(bits).view(np.float32))
            for first in range(0, length, LANES):
                winners = greater(load(scores, first), bar)
                while winners and candidates.filled[0] < limit:
                    admit(candidates, rows[first + lowest_bit(winners)])
                    winners &= winners - 1


@lean
def admit_leaders(candidates: Candidates, leaders: Ints, quota: int) -> None:
    """Admits the first `quota` of `leaders` that are not hidden."""
    for row in leaders:
        if quota == 0:
            break
        quota -= not candidates.marks[row] & HIDDEN
        admit(candidates, row)


@lean
def admit_nearest(
    candidates: Candidates, taste: Taste, user: Floats, norm: float, quota: int
) -> None:
    """Admits the exact top `quota` by user . factors.

    No item scores above the product of the norms, so the scan stops once enough items beat the
    most that the next one could score.
    """
    items, scores = len(taste.by_norm), candidates.scores
    scanned = 0
    while scanned < items:
        start, scanned = scanned, min(items, scanned + max(256, scanned // 64 * LANES))
        score_tiles(taste, user, start, scanned, scores)
        for index in range(start, scanned):
            if candidates.marks[taste.by_norm[index]] & HIDDEN:
                scores[index] = 0
        best_left = norm * taste.norms[taste.by_norm[scanned - 1]]
        if count_above(scores, scanned, best_left) >= quota:
            break
    admit_best(candidates, taste.by_norm, scanned, quota)


@lean
def admit_rest(candidates: Candidates, trend: Trend, every_row: Ints, quota: int) -> None:
    """Admits the most popular items that are left: the last resort, as it reads the catalogue."""
    for row in every_row:
        free = is_born(trend, row) and not candidates.marks[row] & (HIDDEN | CHOSEN)
        candidates.scores[row] = 1 / (64 - min(log_count(trend, row, SLOWEST), 63)) if free else 0
    admit_best(candidates, every_row, len(every_row), quota)
