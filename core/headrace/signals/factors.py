"""A generation's ALS item factors, arranged for fold-in and for top-k search."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Single
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, aligned_zeros, broadcast, fma, load, padded, store, total


class ItemFactors(NamedTuple):
    factors: Floats
    """(fitted items, k) in the eigenbasis of their Gram matrix, k padded to whole vectors."""
    diagonal: Floats
    """The Gram matrix's eigenvalues plus the ridge."""
    norms: Floats
    by_norm: Ints
    """The rows that a search reads, in order of falling norm."""
    tiles: Floats
    """(tiles, k, LANES): the factors in that order, a vector of items at a time."""


def arrange(factors: Floats, diagonal: Floats) -> ItemFactors:
    """`factors` are in their eigenbasis already."""
    items, rank = factors.shape
    wide = aligned_zeros(items, padded(rank))
    wide[:, :rank] = factors
    norms = np.linalg.norm(wide, axis=1)
    by_norm = np.argsort(-norms, kind="stable").astype(np.int32)
    tiles = aligned_zeros(padded(items) // LANES, padded(rank), LANES)
    for lane in range(LANES):
        rows = by_norm[lane::LANES]
        tiles[: len(rows), :, lane] = wide[rows]
    diagonal = np.pad(diagonal.astype(np.float32), (0, padded(rank) - rank), constant_values=1)
    return ItemFactors(wide, diagonal, norms, by_norm, tiles)


def searching(taste: ItemFactors, items: int) -> ItemFactors:
    """The same factors, searched only among so many of the highest norms."""
    return taste._replace(by_norm=taste.by_norm[:items])


def no_taste() -> ItemFactors:
    return arrange(np.zeros((0, LANES), np.float32), np.ones(LANES, np.float32))


@inline
def dot(left: Floats, left_start: int, right: Floats, right_start: int, length: int) -> Single:
    products = broadcast(0)
    for at in range(0, length, LANES):
        products = fma(load(left, left_start + at), load(right, right_start + at), products)
    return total(products)


@no_alloc
def score_tiles(taste: ItemFactors, user: Floats, start: int, stop: int, scores: Floats) -> None:
    """scores[i] = user . factors[by_norm[i]], for whole tiles from item `start` to `stop`."""
    rank = len(user)
    for first in range(start, stop, LANES):
        a = b = c = d = broadcast(0)
        for index in range(0, rank, 4):
            at = first * rank + index * LANES
            a = fma(broadcast(user[index]), load(taste.tiles, at), a)
            b = fma(broadcast(user[index + 1]), load(taste.tiles, at + LANES), b)
            c = fma(broadcast(user[index + 2]), load(taste.tiles, at + 2 * LANES), c)
            d = fma(broadcast(user[index + 3]), load(taste.tiles, at + 3 * LANES), d)
        store(scores, first, a + b + (c + d))
