"""A refit's ALS model: the matrix of a replay's events, and its users' factors."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Array, Floats, Ints
from headrace.kernels.jit import in_parallel, no_alloc
from headrace.kernels.simd import aligned_zeros
from headrace.models.als import ALS
from headrace.models.als.fold_in import fold_in, fold_in_scratch
from headrace.models.als.objective import boosts_of
from headrace.settings.model import ModelSettings


def als_for(settings: ModelSettings, iterations: int = 1) -> ALS:
    rank, alpha, ridge = settings.factors, settings.alpha, settings.regularization
    return ALS(rank, alpha, ridge, iterations=iterations, seed=settings.seed)


class LocalAlsTrainer:
    """Every row is in this process."""

    def __init__(self, matrix_before: Callable[[int], csr_array], settings: ModelSettings) -> None:
        self._matrix_before, self.settings = matrix_before, settings
        self.matrix: csr_array = None
        self.users: Floats | None = None

    def load(self, stop: int) -> int:
        self.matrix = None  # Or two would be held at once.
        self.matrix = self._matrix_before(stop)
        return int(self.matrix.shape[1])

    def fit(self, iterations: int, items: Floats | None) -> Floats:
        als, users = als_for(self.settings, iterations), None if items is None else self.users
        self.users = als.fit(self.matrix, item_factors=items, user_factors=users).user_factors
        return als.item_factors

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        boosts, width = boosts_of(self.matrix, self.settings.alpha), len(diagonal)
        starts, items = boosts.indptr.astype(np.int64), boosts.indices.astype(np.int32)
        users = aligned_zeros(boosts.shape[0], width)

        def solve(first: int, last: int) -> None:
            rows = starts[first : last + 1], items, boosts.data
            _fold_in_users(factors, diagonal, *rows, fold_in_scratch(width), users[first:])

        in_parallel(solve, len(users), 1000)
        self.users = np.ascontiguousarray(users[:, : self.settings.factors])

    def loss(self, items: Floats) -> float:
        assert self.users is not None
        als = als_for(self.settings)
        als.user_factors, als.item_factors = self.users, items
        # On a busy machine BLAS's threads wait far longer than these small products take.
        with threadpool_limits(1, "blas"):
            return als.loss(self.matrix)


@no_alloc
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
