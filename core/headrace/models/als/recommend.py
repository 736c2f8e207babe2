"""Fold-in and exact top-k for the rows of a matrix, on the engine's own kernels."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.data.profile import HIDDEN
from headrace.kernels.jit import in_parallel, kernel
from headrace.kernels.simd import LANES, aligned_zeros, padded
from headrace.models.als.fold_in import fold_in, fold_in_scratch
from headrace.signals.candidates import Candidates, admit_nearest
from headrace.signals.factors import ItemFactors, dot


class TopItems(NamedTuple):
    """Row `u`'s list is `items[u, :lengths[u]]`, best first."""

    items: Ints
    scores: Floats
    lengths: Ints


def top_items(
    taste: ItemFactors, starts: Longs, columns: Ints, boosts: Floats, ridges: Doubles, k: int
) -> TopItems:
    """For users in CSR form. `taste.diagonal` holds no ridge, since each user has their own."""
    users, (items, rank) = len(ridges), taste.factors.shape
    top = TopItems(
        np.zeros((users, k), np.int32), np.zeros((users, k), np.float32), np.zeros(users, np.int32)
    )

    def some(first: int, last: int) -> None:
        room = np.zeros((3, 2 * k + LANES), np.int32)
        scores = aligned_zeros(padded(items) + 2 * LANES)
        candidates = Candidates(room[0], room[1], np.zeros(items, np.uint8), scores, room[2])
        scratch = fold_in_scratch(rank)
        _rank(taste, starts, columns, boosts, ridges, first, last, candidates, scratch, *top)

    in_parallel(some, users, 32)
    return top


@kernel
def _rank(
    taste: ItemFactors,
    starts: Longs,
    columns: Ints,
    boosts: Floats,
    ridges: Doubles,
    first: int,
    last: int,
    candidates: Candidates,
    scratch: Floats,
    items: Ints,
    scores: Floats,
    lengths: Ints,
) -> None:
    rank, k = len(taste.diagonal), items.shape[1]
    vector, diagonal = np.empty(rank, np.float32), np.empty(rank, np.float32)
    for user in range(first, last):
        start, stop = starts[user], starts[user + 1]
        seen = columns[start:stop]
        for at in range(rank):
            diagonal[at] = taste.diagonal[at] + ridges[user]
        fold_in(taste.factors, diagonal, seen, boosts[start:stop], len(seen), scratch, vector)
        for item in seen:
            candidates.marks[item] = HIDDEN
        candidates.filled[0] = 0
        admit_nearest(candidates, taste, vector, np.sqrt(dot(vector, 0, vector, 0, rank)), k)
        for item in seen:
            candidates.marks[item] = 0
        for item in candidates.rows[: candidates.filled[0]]:
            candidates.marks[item] = 0
            score, place = dot(vector, 0, taste.factors, item * rank, rank), lengths[user]
            lengths[user] = min(place + 1, k)
            while place > 0 and scores[user, place - 1] < score:
                if place < k:
                    items[user, place] = items[user, place - 1]
                    scores[user, place] = scores[user, place - 1]
                place -= 1
            if place < k:
                items[user, place], scores[user, place] = item, score
