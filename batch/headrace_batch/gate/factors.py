"""Whether the very factors that would be served fit the histories."""

import numpy as np
from threadpoolctl import threadpool_limits

from headrace.arrays import Array, Floats, Ints
from headrace.kernels import in_parallel, lean
from headrace.model.als import ALS
from headrace.model.als.objective import boosts_of
from headrace.model.engine import Engine
from headrace.model.fitting import training_matrix
from headrace.model.fold_in import fold_in, fold_in_scratch
from headrace.model.replay import Replay
from headrace.model.simd import aligned_zeros


def longest_norm(engine: Engine) -> float:
    return float(np.linalg.norm(engine.taste.factors.astype(np.float64), axis=1).max(initial=0))


def excess_loss(replay: Replay) -> float:
    """How far the ALS loss of the engine's item factors lies above that after one more iteration.

    Fitted factors have almost nothing left to gain. Ones in the wrong rows, at the wrong scale or
    from other data have much, and no earlier generation is needed to tell.
    """
    settings, taste = replay.engine.settings, replay.engine.taste
    if not longest_norm(replay.engine):
        return 0.0
    matrix = training_matrix(replay, len(replay))
    boosts, width = boosts_of(matrix, settings.alpha), len(taste.diagonal)
    starts, items = boosts.indptr.astype(np.int64), boosts.indices.astype(np.int32)
    users = aligned_zeros(boosts.shape[0], width)

    def solve(first: int, last: int) -> None:
        model, scratch = (taste.factors, taste.diagonal), fold_in_scratch(width)
        _fold_in_users(*model, starts[first : last + 1], items, boosts.data, scratch, users[first:])

    in_parallel(solve, len(users), 1000)
    rank = settings.factors
    als = ALS(rank, settings.alpha, settings.regularization, iterations=1)
    als.user_factors = np.ascontiguousarray(users[:, :rank])
    als.item_factors = np.ascontiguousarray(taste.factors[:, :rank])
    # On a busy machine BLAS's threads wait far longer than these small products take.
    with threadpool_limits(1, "blas"):
        loss = als.loss(matrix)
        als.fit(matrix, item_factors=als.item_factors, user_factors=als.user_factors)
        return loss / als.loss(matrix) - 1


@lean
def _fold_in_users(
    factors: Floats,
    diagonal: Floats,
    starts: Array,
    items: Ints,
    boosts: Floats,
    scratch: Floats,
    users: Floats,
) -> None:
    for user in range(len(starts) - 1):
        start, count = starts[user], starts[user + 1] - starts[user]
        if count:
            fold_in(factors, diagonal, items[start:], boosts[start:], count, scratch, users[user])
