"""Fold-in and exact top-k for the rows of a matrix, on the engine's own kernels."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.candidates import Candidates, empty_candidates
from headrace.data.profile import HIDDEN
from headrace.kernels.jit import in_parallel, kernel
from headrace.kernels.linalg import dot
from headrace.kernels.topk import keep_best
from headrace.models.als.fold_in import fold_in, fold_in_scratch
from headrace.models.als.search import ItemFactors, add_nearest
from headrace.models.base import Csr


class TopItems(NamedTuple):
    """Row `u`'s list is `items[u, :lengths[u]]`, best first."""

    items: Ints
    scores: Floats
    lengths: Ints


def top_items(fitted: ItemFactors, boosts: Csr, ridges: Doubles, k: int) -> TopItems:
    """`fitted.diagonal` holds no ridge, since each user has their own."""
    users, (items, rank) = len(ridges), fitted.factors.shape
    top = TopItems(
        np.zeros((users, k), np.int32), np.zeros((users, k), np.float32), np.zeros(users, np.int32)
    )

    def some(first: int, last: int) -> None:
        candidates = empty_candidates(np.zeros(items, np.uint8), k)
        _rank(fitted, boosts, ridges, first, last, candidates, fold_in_scratch(rank), top)

    in_parallel(some, users, 32)
    return top


@kernel
def _rank(
    fitted: ItemFactors,
    matrix: Csr,
    ridges: Doubles,
    first: int,
    last: int,
    candidates: Candidates,
    scratch: Floats,
    top: TopItems,
) -> None:
    (starts, columns, boosts), (items, scores, lengths) = matrix, top
    rank, k = len(fitted.diagonal), items.shape[1]
    vector, diagonal = np.empty(rank, np.float32), np.empty(rank, np.float32)
    for user in range(first, last):
        start, stop = starts[user], starts[user + 1]
        seen = columns[start:stop]
        for at in range(rank):
            diagonal[at] = fitted.diagonal[at] + ridges[user]
        fold_in(fitted.factors, diagonal, seen, boosts[start:stop], len(seen), scratch, vector)
        for item in seen:
            candidates.flags[item] = HIDDEN
        candidates.filled[0] = 0
        add_nearest(candidates, fitted, vector, k)
        for item in seen:
            candidates.flags[item] = 0
        rows, exact = candidates.rows[: candidates.filled[0]], candidates.scores
        for place, item in enumerate(rows):
            candidates.flags[item] = 0
            exact[place] = dot(vector, 0, fitted.factors, item * rank, rank)
        lengths[user] = keep_best(rows, exact, len(rows), items[user], scores[user])
