"""The users' or the items' half of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Floats
from headrace.kernels import in_parallel
from headrace.model.ratings.equations import Ratings, equations_scratch, solve_rows
from headrace.model.simd import LANES, aligned_zeros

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
        starts = matrix.indptr.astype(np.int64)
        self.ratings = Ratings(starts, matrix.indices.astype(np.int32, copy=False), matrix.data)
        self.counts = np.diff(starts).astype(np.float32)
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
            scratch, bounds = equations_scratch(self.vectors.shape[1]), self._bounds
            solve_rows(
                self.vectors,
                bounds[first],
                bounds[last],
                self.ratings,
                fixed.vectors,
                ridges,
                scratch,
            )

        self.vectors[:] = self.traits.matrix @ self.trait_vectors if self.traits else 0
        in_parallel(some, len(self._bounds) - 1, 1)

    def improve_traits(self, ridges: Floats) -> None:
        """Regresses the rows' vectors on their traits, by preconditioned conjugate gradients."""
        if self.traits is None:
            return
        matrix, x = self.traits.matrix, self.trait_vectors
        # Times a tally of rows and of their ratings, this gives the ridge on each of their numbers.
        per_tally = np.repeat(ridges[1:, None], x.shape[1], 1)
        per_tally[:, 0] = ridges[0], 0
        weights, own = self._tallies @ per_tally, per_tally[0] * np.float32(self.traits.strength)
        diagonal = self._trait_tallies @ per_tally + own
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
