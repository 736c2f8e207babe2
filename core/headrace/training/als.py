"""A refit's ALS model: the matrix of a replay's events, and its users' factors."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Floats
from headrace.kernels.jit import in_parallel, no_alloc
from headrace.models.als import ALS
from headrace.models.als.fold_in import fold_in, fold_in_scratch
from headrace.models.als.half_step import AlsSide, alternate, entries_of, padded_factors, transposed
from headrace.models.als.objective import loss_of
from headrace.models.base import Csr
from headrace.settings.model import ModelSettings

_NO_ENTRIES = Csr.of(csr_array((0, 0)))


def als_for(settings: ModelSettings) -> ALS:
    rank, alpha, ridge = settings.factors, settings.alpha, settings.regularization
    return ALS(rank, alpha, ridge, seed=settings.seed)


class LocalAlsTrainer:
    """An `AlsTrainer` whose whole matrix is in this process."""

    def __init__(self, matrix_before: Callable[[int], csr_array], settings: ModelSettings) -> None:
        self._matrix_before, self.settings = matrix_before, settings
        self.boosts: csr_array = None
        self.entries = _NO_ENTRIES
        """The arrays of `boosts`, with the padding that the kernels need."""
        self.users: Floats | None = None
        """As `padded_factors`."""

    def load(self, stop: int) -> int:
        self.boosts, self.entries = None, _NO_ENTRIES  # Frees the old matrix before the new one.
        boosts = self._matrix_before(stop)
        boosts.data *= np.float32(self.settings.alpha)
        self.entries, self.boosts = entries_of(boosts), boosts
        boosts.indices, boosts.data = (each[: boosts.nnz] for each in self.entries[1:])
        return int(boosts.shape[1])

    def sides(
        self, entries: Csr, count: int, items: Floats | None, warm: bool
    ) -> tuple[AlsSide, AlsSide]:
        """The users' side, from their last factors if `warm`, and a side of `count` items."""
        ridge, k = self.settings.regularization, self.settings.factors
        users = AlsSide(entries, ridge, k, None)
        if warm and self.users is not None:
            users.take_over(self.users)
        self.users = users.factors
        return users, AlsSide(transposed(entries, count), ridge, k, items)

    def fit(self, iterations: int, items: Floats | None) -> Floats:
        count = self.boosts.shape[1]
        first = als_for(self.settings).first_factors(count) if items is None else items
        user_side, item_side = self.sides(self.entries, count, first, items is not None)
        alternate(user_side, item_side, iterations)
        return item_side.result()

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        (starts, items, boosts), width = self.entries, len(diagonal)
        users = self.users = padded_factors(len(starts) - 1, width)

        def solve(first: int, last: int) -> None:
            rows = Csr(starts[first : last + 1], items, boosts)
            _fold_in_users(factors, diagonal, rows, fold_in_scratch(width), users[first:])

        in_parallel(solve, len(starts) - 1, 1000)
        users[:, self.settings.factors :] = 0

    def loss(self, items: Floats) -> float:
        assert self.users is not None
        users = np.ascontiguousarray(self.users[: self.boosts.shape[0], : items.shape[1]])
        # On a busy machine BLAS's threads wait far longer than these small products take.
        with threadpool_limits(1, "blas"):
            return loss_of(self.boosts, users, items, self.settings.regularization, 0)


@no_alloc
def _fold_in_users(
    factors: Floats, diagonal: Floats, rows: Csr, scratch: Floats, users: Floats
) -> None:
    starts, items, boosts = rows
    for user in range(len(starts) - 1):
        start, count = starts[user], starts[user + 1] - starts[user]
        if count:
            fold_in(factors, diagonal, items[start:], boosts[start:], count, scratch, users[user])
