"""The users' or the items' half of a fit, and the half-step between the two."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Doubles, Floats
from headrace.errors import HeadraceError
from headrace.kernels.jit import in_parallel, no_alloc
from headrace.kernels.simd import LANES, aligned_zeros, padded
from headrace.models.als.cg import LOOKAHEAD, improve_rows
from headrace.models.als.dense import BLOCK, add_gram, pack_rotation, rotate
from headrace.models.als.fold_in import principal_axes
from headrace.models.als.objective import balance
from headrace.models.base import Csr

Result = TypeVar("Result")

_MOST_SPANS = 128
_LEAST_SPAN_COST = 50_000
# Each span has a Gram matrix of its own; together they hold at most this many numbers.
_GRAM_BUDGET = 1 << 26


def entries_of(boosts: csr_array) -> Csr:
    """A copy with the spare entries that `improve_rows` reads."""
    starts, columns, values = Csr.of(boosts)
    return Csr(starts, np.pad(columns, (0, LOOKAHEAD)), np.pad(values, (0, LOOKAHEAD)))


def transposed(entries: Csr, columns: int) -> Csr:
    """scipy's transpose would have to be copied to get its spare entries."""
    starts = np.zeros(columns + 2, np.int64)
    out = Csr(starts, np.zeros_like(entries.columns), np.zeros_like(entries.values))
    _transpose(entries, out)
    return out._replace(starts=out.starts[:-1])


@no_alloc
def _transpose(entries: Csr, out: Csr) -> None:
    """A counting sort. `out.starts` has one place to spare, in which the counts begin shifted."""
    for column in entries.columns[: entries.starts[-1]]:
        out.starts[column + 2] += 1
    for row in range(2, len(out.starts)):
        out.starts[row] += out.starts[row - 1]
    for row in range(len(entries.starts) - 1):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            place = out.starts[entries.columns[entry] + 1]
            out.columns[place], out.values[place] = row, entries.values[entry]
            out.starts[entries.columns[entry] + 1] += 1


def padded_factors(count: int, k: int) -> Floats:
    return aligned_zeros(-(-count // BLOCK) * BLOCK, padded(k))


class AlsSide:
    """One side's rows and factors, padded with zeros to whole blocks and whole vectors."""

    def __init__(self, entries: Csr, ridges: Doubles | float, k: int, start: Floats | None) -> None:
        self.count, self.k, self.width = len(entries.starts) - 1, k, padded(k)
        self.shape = (0,) * (self.width // LANES)
        self.rows, self.ridges = entries, np.full(self.count, ridges, np.float32)
        self.factors = padded_factors(self.count, k)
        self._bounds = self._spans()
        self.gram = np.zeros((k, k))
        if start is not None:
            self.factors[: self.count, :k] = start
            self.measure()

    def result(self) -> Floats:
        """The factors without their padding."""
        return np.ascontiguousarray(self.factors[: self.count, : self.k])

    def take_over(self, factors: Floats) -> None:
        """Goes on from `padded_factors` in place, since users' can take gigabytes."""
        self.factors = factors
        self.measure()

    def measure(self) -> None:
        """Brings `gram` up to date with factors that were written from outside."""
        self.gram = self._sum_grams(add_gram, np.ones(self.count, np.float32))

    def improve(self, fixed: "AlsSide", *, rebalance: bool) -> None:
        """Rotates both sides into `fixed`'s eigenbasis, then improves this side's factors.

        Rebalancing the two sides rides on the same two products.
        """
        mine = theirs = np.eye(self.k)
        if rebalance:
            mine, theirs = balance(self.ridge_gram(), fixed.ridge_gram())
        axes, spectrum = principal_axes(theirs.T @ fixed.gram @ theirs)
        fixed.rotate(theirs @ axes)
        eigenvalues = np.pad(spectrum, (0, self.width - self.k), constant_values=1)
        self.solve(fixed, mine @ axes, eigenvalues)

    def solve(self, fixed: "AlsSide", axes: Doubles, eigenvalues: Floats) -> None:
        """Rotates by `axes` into the eigenbasis that `fixed` is in, and improves each row."""
        basis = fixed.factors, pack_rotation(axes, self.width), eigenvalues
        self.gram = self._sum_grams(improve_rows, self.rows, self.ridges, *basis, self.shape)

    def rotate(self, axes: Doubles) -> None:
        rotation = pack_rotation(axes, self.width)
        self._over_spans(partial(rotate, self.factors, rotation=rotation))
        self.gram = axes.T @ self.gram @ axes

    def ridge_gram(self) -> Doubles:
        if (self.ridges == (largest := float(self.ridges.max(initial=0)))).all():
            return largest * self.gram
        return self._sum_grams(add_gram, self.ridges)

    def _sum_grams(self, work: Callable[..., None], *arguments: object) -> Doubles:
        """Runs a kernel that leaves the upper triangle of a Gram matrix, over every span."""

        def run(start: int, stop: int, scratch: Floats) -> Floats:
            gram = aligned_zeros(self.width, self.width)
            work(self.factors, start, stop, scratch, gram, *arguments)
            return gram[: self.k, : self.k]

        gram = sum(self._over_spans(run), np.zeros((self.k, self.k)))
        if not np.isfinite(gram).all():
            raise HeadraceError(
                "ALS met numbers too large for float32; scale the matrix's values or alpha down"
            )
        return np.add(np.triu(gram), np.triu(gram, 1).T, dtype=np.float64)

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
            scratch, bounds = aligned_zeros(BLOCK * self.width + LANES * LANES), self._bounds
            return [work(bounds[span], bounds[span + 1], scratch) for span in range(first, last)]

        return [result for part in in_parallel(run, len(self._bounds) - 1, 1) for result in part]


def alternate(users: AlsSide, items: AlsSide, iterations: int) -> None:
    # Idle BLAS threads spin on the cores that the kernels need.
    with threadpool_limits(1, "blas"):
        for iteration in range(iterations):
            users.improve(items, rebalance=iteration > 0)
            items.improve(users, rebalance=False)
