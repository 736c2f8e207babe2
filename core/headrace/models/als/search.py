"""ALS item factors, arranged for fold-in and for top-k search."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints, Longs
from headrace.data.candidates import Candidates, add, add_best
from headrace.data.profile import HIDDEN
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import dot
from headrace.kernels.simd import LANES, aligned_zeros, broadcast, fma, padded, store, widen
from headrace.kernels.topk import count_above, select_best

_STEPS = np.float32(2**15 - 1)


class ItemFactors(NamedTuple):
    factors: Floats
    """(fitted items, k) in the eigenbasis of their Gram matrix, k padded to whole vectors."""
    diagonal: Floats
    """The Gram matrix's eigenvalues plus the ridge."""
    norms: Floats
    by_norm: Ints
    """The rows that a search reads, in order of falling norm."""
    tiles: Array
    """(tiles, k, LANES): the factors in that order, a vector of items at a time. They are 16-bit
    fractions of the tile's highest norm, since a search waits mostly for memory."""


def arrange(factors: Floats, diagonal: Floats) -> ItemFactors:
    """`factors` are in their eigenbasis already."""
    items, rank = factors.shape
    wide = aligned_zeros(items, padded(rank))
    wide[:, :rank] = factors
    norms = np.linalg.norm(wide, axis=1)
    by_norm = np.argsort(-norms, kind="stable").astype(np.int32)
    tiles = aligned_zeros(padded(items) // LANES, padded(rank), LANES // 2).view(np.int16)
    scales = _STEPS / norms[by_norm[::LANES], None].clip(1e-15)  # Far lower norms underflow.
    for lane in range(LANES):
        rows = by_norm[lane::LANES]
        tiles[: len(rows), :, lane] = np.rint(wide[rows] * scales[: len(rows)])
    diagonal = np.pad(diagonal.astype(np.float32), (0, padded(rank) - rank), constant_values=1)
    return ItemFactors(wide, diagonal, norms, by_norm, tiles)


def searching(items: ItemFactors, count: int | None) -> ItemFactors:
    """The same factors, searched only among so many of the highest norms."""
    return items._replace(by_norm=items.by_norm[:count])


def no_factors() -> ItemFactors:
    return arrange(np.zeros((0, LANES), np.float32), np.ones(LANES, np.float32))


@no_alloc
def _score_tiles(items: ItemFactors, user: Floats, start: int, stop: int, scores: Floats) -> None:
    """scores[i] = user . factors[by_norm[i]], for whole tiles from item `start` to `stop`."""
    rank = len(user)
    for first in range(start, stop, LANES):
        a = b = c = d = broadcast(0)
        for index in range(0, rank, 4):
            at = first * rank + index * LANES
            a = fma(broadcast(user[index]), widen(items.tiles, at), a)
            b = fma(broadcast(user[index + 1]), widen(items.tiles, at + LANES), b)
            c = fma(broadcast(user[index + 2]), widen(items.tiles, at + 2 * LANES), c)
            d = fma(broadcast(user[index + 3]), widen(items.tiles, at + 3 * LANES), d)
        step = broadcast(items.norms[items.by_norm[first]] / _STEPS)
        store(scores, first, (a + b + (c + d)) * step)


@no_alloc
def add_nearest(candidates: Candidates, items: ItemFactors, user: Floats, quota: int) -> None:
    """Adds the exact top `quota` by user . factors.

    No item scores above the product of the norms, so the scan stops once enough items beat the
    most that the next one could score.
    """
    count, scores, scanned = len(items.by_norm), candidates.scores, 0
    norm = np.sqrt(dot(user, 0, user, 0, len(user)))
    while scanned < count:
        start, scanned = scanned, min(count, scanned + max(256, scanned // 64 * LANES))
        _score_tiles(items, user, start, scanned, scores)
        for index in range(start, scanned):
            shown = not candidates.flags[np.uint32(items.by_norm[np.uint32(index)])] & HIDDEN
            scores[np.uint32(index)] *= np.float32(shown)
        if count_above(scores, scanned, norm * items.norms[items.by_norm[scanned - 1]]) >= quota:
            break
    add_best(candidates, items.by_norm, scanned, quota)


@no_alloc
def add_ann_hits(
    candidates: Candidates, items: ItemFactors, user: Floats, hits: Longs, quota: int, are_all: bool
) -> bool:
    """Adds the top `quota` of an index's hits by exact score, if that many may be shown
    or there are no others."""
    scores, chosen, shown = candidates.scores, candidates.chosen, 0
    for place, row in enumerate(hits):
        free = row >= 0 and not candidates.flags[row] & HIDDEN
        scores[place] = dot(items.factors, row * len(user), user, 0, len(user)) if free else 0
        shown += scores[place] > 0
    if shown < quota and not are_all:
        return False
    for place in chosen[: select_best(scores, len(hits), quota, chosen)]:
        add(candidates, hits[place])
    return True
