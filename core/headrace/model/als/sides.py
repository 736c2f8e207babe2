"""The users' or the items' half of a fit, and the half-step between the two."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats
from headrace.kernels import in_parallel
from headrace.model.als.dense import BLOCK, pack_rotation, rotate
from headrace.model.als.rows import LOOKAHEAD, Rows, improve_rows
from headrace.model.fold_in import principal_axes
from headrace.model.simd import aligned_zeros, padded

Result = TypeVar("Result")

STEPS = 2
_MOST_SPANS = 128
_LEAST_SPAN_COST = 50_000
# Each span has a Gram matrix of its own; together they hold at most this many numbers.
_GRAM_BUDGET = 1 << 26


class Side:
    """One side's rows and factors, padded with zeros to whole blocks and whole vectors."""

    def __init__(self, boosts: csr_array, ridges: Doubles, k: int, start: Floats | None) -> None:
        self.count, self.k, self.width = boosts.shape[0], k, padded(k)
        self.rows = Rows(
            boosts.indptr.astype(np.int64),
            np.pad(boosts.indices.astype(np.int32, copy=False), (0, LOOKAHEAD)),
            boosts.data,
            ridges.astype(np.float32),
        )
        self.factors = aligned_zeros(-(-self.count // BLOCK) * BLOCK, self.width)
        self.gram = np.zeros((k, k))
        if start is not None:
            self.factors[: self.count, :k] = start
        self._bounds = self._spans()

    def result(self) -> Floats:
        """The factors without their padding."""
        return np.ascontiguousarray(self.factors[: self.count, : self.k])

    def improve(self, fixed: "Side") -> None:
        """Rotates both sides into `fixed`'s eigenbasis, then improves this side's factors."""
        axes, spectrum = principal_axes(fixed.gram)
        rotation = pack_rotation(axes, self.width)
        eigenvalues = np.pad(spectrum, (0, self.width - self.k), constant_values=1)

        def turn(start: int, stop: int, scratch: Floats) -> None:
            rotate(fixed.factors, start, stop, rotation, scratch)

        def solve(start: int, stop: int, scratch: Floats) -> Floats:
            gram = aligned_zeros(self.width, self.width)
            problem = (self.factors, fixed.factors, rotation, eigenvalues)
            improve_rows(self.rows, start, stop, *problem, STEPS, scratch, gram)
            return gram[: self.k, : self.k]

        fixed._over_spans(turn)
        self.gram = sum(self._over_spans(solve), np.zeros((self.k, self.k)))

    def _spans(self) -> list[int]:
        """Bounds of runs of blocks with about equal work.

        They do not depend on the number of threads, so neither does the rounding of any sum.
        """
        edges = np.append(np.arange(0, self.count, BLOCK), self.count)
        cost = self.rows.starts[edges] + edges * (4 + self.width // 16)
        spans = min(cost[-1] // _LEAST_SPAN_COST, _MOST_SPANS, _GRAM_BUDGET // self.width**2)
        cuts = np.searchsorted(cost, np.linspace(0, cost[-1], max(spans, 1) + 1))
        return [int(edge) for edge in np.unique(edges[cuts])]

    def _over_spans(self, work: Callable[[int, int, Floats], Result]) -> list[Result]:
        def run(first: int, last: int) -> list[Result]:
            scratch, bounds = aligned_zeros(BLOCK * self.width), self._bounds
            return [work(bounds[span], bounds[span + 1], scratch) for span in range(first, last)]

        return [result for part in in_parallel(run, len(self._bounds) - 1, 1) for result in part]
