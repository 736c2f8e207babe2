"""Ridge regressions of one side's vectors on the other's, sixteen at a time.

A vector holds a bias and then factors. With F the other side's vectors, their biases b replaced
by ones, z the standardised ratings and m the vector expected before any rating, a row x solves

    (F'F + D) x = F'(z - b) + D m,      D = diag(bias ridge, ridge, ridge, ...).

One such system is too small to keep the processor busy, so each lane gets one of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Floats, Single
from headrace.kernels.jit import in_parallel, inline, no_alloc
from headrace.kernels.linalg import TILE_ROWS, add_product
from headrace.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    aligned_zeros,
    broadcast,
    fma,
    load,
    pointer,
    store,
    transpose,
)
from headrace.models.base import Csr

_CHUNK = 64
_FIRST_LANE = np.eye(1, 2 * LANES, dtype=np.float32)[0]


def equations_scratch(width: int) -> Floats:
    """Working memory for vectors of this width; one thread uses it at a time."""
    return aligned_zeros((width + 2) * width * LANES + _CHUNK * width)


@inline
def with_bias(vector: Vector, at: int, bias: Single) -> Vector:
    """The part of a row that starts at `at`, with the row's bias replaced."""
    first = load(_FIRST_LANE, min(at, LANES))
    return fma(first, broadcast(bias), vector - first * vector)


@inline
def ridge_of(ridges: Pointer, count: float) -> Single:
    """The ridge on the factors of a row with `count` ratings."""
    return ridges[1] + ridges[2] * np.float32(count)


@no_alloc
def solve_rows(
    out: Floats, first: int, last: int, ratings: Csr, fixed: Floats, ridges: Floats, scratch: Floats
) -> None:
    """Replaces each m in out[first:last] by its x."""
    width, (starts, columns, values) = out.shape[1], ratings
    system, others = pointer(scratch, 0), pointer(fixed, 0)
    for batch in range(first, last, LANES):
        rows = min(LANES, last - batch)
        for lane in range(rows):
            start, stop = starts[batch + lane], starts[batch + lane + 1]
            begin(system, width, lane, pointer(out, (batch + lane) * width), ridges, stop - start)
            rated, given = pointer(columns, start), pointer(values, start)
            add_ratings(
                system, width, lane, others, len(fixed), rated, given, stop - start, 0.0, 1.0
            )
        solve(system, width, pointer(out, batch * width), rows)


@inline
def begin(system: Pointer, width: int, lane: int, m: Pointer, ridges: Floats, count: int) -> None:
    """Starts a lane's system: `width` lines for F'F, one for the right side and one for D.

    Until `solve` transposes them, a line is blocks of 16 lanes by 16 columns.
    """
    ridge, line = broadcast(ridge_of(ridges, count)), width * LANES
    for at in range(0, width, LANES):
        block, diagonal = pointer(system, (at + lane) * LANES), with_bias(ridge, at, ridges[0])
        for row in range(width):
            store(block, row * line, broadcast(0))
        store(block, width * line, diagonal * load(m, at))
        store(block, (width + 1) * line, diagonal)


@inline
def add_ratings(
    system: Pointer,
    width: int,
    lane: int,
    fixed: Pointer,
    known: int,
    columns: Pointer,
    values: Pointer,
    count: int,
    mean: float,
    inverse_spread: float,
) -> None:
    """Adds ratings to a lane's system. A column outside range(known) has a vector of zeros."""
    line = width * LANES
    gathered = pointer(system, (width + 2) * line)
    for first in range(0, count, _CHUNK):
        depth = min(_CHUNK, count - first)
        for at in range(0, width, LANES):
            place = width * line + (at + lane) * LANES
            target = load(system, place)
            for entry in range(depth):
                column, vector = columns[first + entry], broadcast(0)
                residual = np.float32((values[first + entry] - mean) * inverse_spread)
                if 0 <= column < known:
                    vector = load(fixed, column * width + at)
                    residual -= fixed[column * width]
                vector = with_bias(vector, at, np.float32(1))
                store(gathered, entry * width + at, vector)
                target = fma(broadcast(residual), vector, target)
            store(system, place, target)
        for at in range(0, width, LANES):
            for row in range(0, at + LANES, TILE_ROWS):
                tile, left = (
                    pointer(system, row * line + (at + lane) * LANES),
                    pointer(gathered, row),
                )
                add_product(tile, line, left, 1, width, pointer(gathered, at), width, depth)


@no_alloc
def solve(system: Pointer, width: int, out: Pointer, rows: int) -> None:
    """Solves the first `rows` lanes by LDL', and writes their x to as many rows of `out`."""
    line = width * LANES
    for block in range(0, (width + 2) * line, LANES * LANES):
        transpose(system, block)
    target, diagonal = pointer(system, width * line), pointer(system, (width + 1) * line)
    for pivot in range(width):
        upper, place = pointer(system, pivot * line), pivot * LANES
        inverse = broadcast(1) / (load(upper, place) + load(diagonal, place))
        store(diagonal, place, inverse)
        for row in range(pivot + 1, width):
            lower, step = pointer(system, row * line), load(upper, row * LANES) * inverse
            step = broadcast(0) - step
            for at in range(row * LANES, line, LANES):
                store(lower, at, fma(step, load(upper, at), load(lower, at)))
            store(target, row * LANES, fma(step, load(target, place), load(target, row * LANES)))
    for pivot in range(width - 1, -1, -1):
        place, summed = pivot * LANES, broadcast(0)
        for at in range(line - LANES, place, -LANES):
            summed = fma(load(system, pivot * line + at), load(target, at), summed)
        store(target, place, (load(target, place) - summed) * load(diagonal, place))
    for at in range(0, width, LANES):
        transpose(target, at * LANES)
        for lane in range(rows):
            store(out, lane * width + at, load(target, (at + lane) * LANES))


# A row costs about as much as this many ratings.
_ROW_COST = 16
_LEAST_SPAN_COST = 100_000
_TRAIT_STEPS = 2


@dataclass
class Traits:
    """What is known of a side's rows besides their ratings.

    A row's vector is expected to be `matrix[row] @ vectors`, and its ridges pull it there.
    """

    matrix: Any
    """Sparse, rows by traits."""
    strength: float
    """The ridges on a trait's vector, as a multiple of those on a row with no ratings."""


class Side:
    def __init__(self, count: int, width: int, traits: Traits | None) -> None:
        self.vectors, self.traits = aligned_zeros(count, width), traits
        self.trait_vectors = aligned_zeros(traits.matrix.shape[1] if traits else 0, width)

    def observe(self, matrix: Any) -> None:
        """Takes the CSR matrix that this side's rows are fitted to from now on."""
        self.ratings = Csr.of(matrix)
        self.counts = np.diff(starts := self.ratings.starts).astype(np.float32)
        cost = starts + _ROW_COST * np.arange(len(starts))
        cuts = np.searchsorted(cost, np.arange(0, cost[-1], _LEAST_SPAN_COST)) // LANES * LANES
        self._bounds = [0, *cuts[1:].tolist(), len(self.vectors)]
        if self.traits:
            # An unrated row only repeats what the traits say, and would hold them where they are.
            self._tallies = csr_array(np.column_stack([self.counts > 0, self.counts]))
            self._trait_tallies = csr_array(self.traits.matrix.power(2).T @ self._tallies)

    def solve(self, fixed: "Side", ridges: Floats) -> None:
        """Half a sweep of ALS."""

        def some(first: int, last: int) -> None:
            start, stop = self._bounds[first], self._bounds[last]
            scratch = equations_scratch(self.vectors.shape[1])
            solve_rows(self.vectors, start, stop, self.ratings, fixed.vectors, ridges, scratch)

        self.vectors[:] = self.traits.matrix @ self.trait_vectors if self.traits else 0
        in_parallel(some, len(self._bounds) - 1, 1)

    def improve_traits(self, ridges: Floats) -> None:
        """Regresses the rows' vectors on their traits, by preconditioned conjugate gradients."""
        if self.traits is None:
            return
        matrix, x = self.traits.matrix, self.trait_vectors
        # Times a tally of rows and of their ratings, this gives the ridge on each of their numbers.
        per_counters = np.repeat(ridges[1:, None], x.shape[1], 1)
        per_counters[:, 0] = ridges[0], 0
        weights, own = (
            self._tallies @ per_counters,
            per_counters[0] * np.float32(self.traits.strength),
        )
        diagonal = self._trait_tallies @ per_counters + own
        residual = matrix.T @ (weights * (self.vectors - matrix @ x)) - own * x
        direction, previous, tiny = np.zeros_like(x), 1, np.float32(1e-20)
        for _ in range(_TRAIT_STEPS):
            scaled = residual / diagonal
            size = np.einsum("ij,ij->j", scaled, residual)
            direction = scaled + size / previous * direction
            product = matrix.T @ (weights * (matrix @ direction)) + own * direction
            length = size / (np.einsum("ij,ij->j", direction, product) + tiny)
            x += length * direction
            residual -= length * product
            previous = size + tiny
