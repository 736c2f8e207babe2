"""The items that each signal puts forward for one user."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Longs
from headrace.data.counts import SLOWEST, ItemCounts, is_born, log_count
from headrace.data.profile import CHOSEN, HIDDEN, IN_CATALOG
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, pointer
from headrace.kernels.topk import count_above, select_best
from headrace.signals.covisitation import Neighbours
from headrace.signals.factors import ItemFactors, dot, score_tiles


class Candidates(NamedTuple):
    rows: Ints
    filled: Ints
    """How many of `rows` are filled, and how many were before the search by ALS factors."""
    marks: Bytes
    """The profile's marks."""
    scores: Floats
    """Scratch, with room for every item and one vector more."""
    chosen: Ints
    """Scratch, as long as `rows`."""


@inline
def admit(candidates: Candidates, row: int) -> None:
    """Adds an item unless it is hidden or there already."""
    mark = candidates.marks[row]
    candidates.rows[candidates.filled[0]] = row
    candidates.filled[0] += not mark & (HIDDEN | CHOSEN)
    candidates.marks[row] = mark | CHOSEN * (not mark & HIDDEN)


@no_alloc
def _admit_best(candidates: Candidates, rows: Ints, length: int, quota: int) -> None:
    chosen = candidates.chosen
    for place in chosen[: select_best(candidates.scores, length, quota, chosen)]:
        admit(candidates, rows[place])


@no_alloc
def admit_neighbours(
    candidates: Candidates, neighbours: Neighbours, used: int, lane: int, quota: int
) -> None:
    """Hidden items must have been cleared from `neighbours`."""
    sums = pointer(neighbours.sums, lane)
    for place in range(used):
        candidates.scores[place] = sums[place * LANES]
    _admit_best(candidates, neighbours.rows, used, quota)


@no_alloc
def admit_leaders(candidates: Candidates, leaders: Ints, quota: int) -> None:
    """Admits the first `quota` of `leaders` that are not hidden."""
    for row in leaders:
        if quota == 0:
            break
        quota -= not candidates.marks[row] & HIDDEN
        admit(candidates, row)


@no_alloc
def admit_nearest(
    candidates: Candidates, taste: ItemFactors, user: Floats, norm: float, quota: int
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
            shown = not candidates.marks[np.uint32(taste.by_norm[np.uint32(index)])] & HIDDEN
            scores[np.uint32(index)] *= np.float32(shown)
        best_left = norm * taste.norms[taste.by_norm[scanned - 1]]
        if count_above(scores, scanned, best_left) >= quota:
            break
    _admit_best(candidates, taste.by_norm, scanned, quota)


@no_alloc
def admit_found(
    candidates: Candidates, taste: ItemFactors, user: Floats, found: Longs, quota: int
) -> bool:
    """Admits the top `quota` of an index's finds by exact score, if that many may be shown."""
    scores, chosen, shown = candidates.scores, candidates.chosen, 0
    for place, row in enumerate(found):
        free = row >= 0 and not candidates.marks[row] & HIDDEN
        scores[place] = dot(taste.factors, row * len(user), user, 0, len(user)) if free else 0
        shown += scores[place] > 0
    if shown < quota:
        return False
    for place in chosen[: select_best(scores, len(found), quota, chosen)]:
        admit(candidates, found[place])
    return True


@no_alloc
def admit_rest(candidates: Candidates, trend: ItemCounts, quota: int) -> None:
    """Admits the most popular items that are left: the last resort, as it reads the catalogue."""
    items, chosen = len(trend.items), candidates.chosen
    for row in range(items):
        mark = candidates.marks[row]
        if is_born(trend, row):
            level = log_count(trend, row, SLOWEST)
            popularity = 1 / (64 - min(level, 63)) if level > -1e3 else 1e-9 * trend.people[row]
            popularity = max(popularity, 1e-10)
        else:
            popularity = 1e-12 if mark & IN_CATALOG else 0.0
        candidates.scores[row] = 0 if mark & (HIDDEN | CHOSEN) else popularity
    for row in chosen[: select_best(candidates.scores, items, quota, chosen)]:
        admit(candidates, row)
