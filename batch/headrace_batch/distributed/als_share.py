"""A share's part in ALS. Its users' rows and factors never leave it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from headrace.arrays import Doubles, Floats, Longs
from headrace.kernels import in_parallel
from headrace.model.als.objective import boosts_of, ridges_of
from headrace.model.als.rows import sweep_rows
from headrace.model.als.sides import Side
from headrace.model.factoring import LocalFactoring
from headrace.model.simd import LANES, aligned_zeros
from headrace_batch.distributed.share import Share

Result = TypeVar("Result")


def start(share: Share) -> None:
    share.factors = ShareFactors(share.replay.factoring())


def on_factors(share: Share, method: Callable[..., Result], *arguments: object) -> Result:
    return method(share.factors, *arguments)


class ShareFactors:
    """Within a fit it knows only the items that its users have met, numbered from 0."""

    def __init__(self, own: LocalFactoring) -> None:
        self._own = own

    def load(self, stop: int) -> int:
        return self._own.load(stop)

    def widen(self, items: int) -> None:
        self._own.matrix.resize((self._own.matrix.shape[0], items))

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        self._own.fold_in(factors, diagonal)

    def loss(self, items: Floats) -> float:
        return self._own.loss(items)

    def begin(self, warm: bool) -> Longs:
        """Returns the items that it knows."""
        own, settings = self._own, self._own.settings
        met = np.flatnonzero(np.bincount(own.matrix.indices))
        boosts = boosts_of(own.matrix[:, met], settings.alpha)
        self._users, self._items = (
            Side(rows, ridges_of(rows, settings.regularization, 0), settings.factors, factors)
            for rows, factors in ((boosts, own.users if warm else None), (boosts.T.tocsr(), None))
        )
        own.users = None
        return met

    def put_items(self, first: int, factors: Floats) -> None:
        self._items.factors[first : first + len(factors)] = factors

    def solve_users(self, axes: Doubles, eigenvalues: Floats) -> Doubles:
        """Returns the users' Gram matrix."""
        self._users.solve(self._items, axes, eigenvalues)
        return self._users.gram

    def rotate_users(self, axes: Doubles) -> None:
        self._users.rotate(axes)

    def sweep_items(
        self, first: int, vectors: Floats, target: float, add: bool
    ) -> tuple[Floats, Floats]:
        """The sums and curves of `sweep_rows`, over this share's entries of those items."""
        items, users = self._items, self._users.factors
        sums = aligned_zeros(len(vectors) if add else 0, items.width)
        curves, given = np.zeros(len(vectors), np.float32), (items.rows, users, items.shape)

        def sweep(start: int, stop: int) -> None:
            out = sums[start:stop], curves[start:stop], aligned_zeros(LANES * LANES)
            sweep_rows(vectors[start:stop], first + start, *given, np.float32(target), *out)

        in_parallel(sweep, len(vectors), 256)
        return sums, curves

    def end(self) -> None:
        self._own.users = self._users.result()
        del self._users, self._items
