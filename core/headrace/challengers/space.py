"""A matrix's rows as points whose neighbours can be found, with no table of all pairs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Floats, Ints
from headrace.challengers.similarity import Index, Rows, find_nearest, scratch_for, vote
from headrace.kernels import in_parallel


class Nearest(NamedTuple):
    """A row for each query. Only positive similarities are listed; a spare slot has 0 in both."""

    indices: Ints
    similarities: Floats

    def best_first(self) -> "Nearest":
        keys = (~self.similarities.view(np.uint32)).astype(np.uint64) << np.uint64(32)
        keys |= self.indices.view(np.uint32)
        keys.sort()
        bits = ~(keys >> np.uint64(32)).astype(np.uint32)
        return Nearest(keys.astype(np.int32), bits.view(np.float32))


def rows_of(matrix: csr_array) -> Rows:
    starts, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return Rows(starts, columns, np.asarray(matrix.data, np.float32))


def norms_of(matrix: csr_array) -> Floats:
    squares = csr_array(
        (np.square(matrix.data, dtype=float), matrix.indices, matrix.indptr), matrix.shape
    )
    return np.asarray(np.sqrt(squares @ np.ones(matrix.shape[1])), np.float32)


def nearest(index: Index, queries: csr_array, own: Ints, count: int) -> Nearest:
    """Each query's `count` nearest vectors, in no order, leaving out its `own` (-1 for none)."""
    shape, rows = (len(own), min(count, len(index.norms))), rows_of(queries)
    found = Nearest(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    def some(first: int, last: int) -> None:
        outputs = found.indices[first:last], found.similarities[first:last]
        find_nearest(index, rows, own, first, scratch_for(index), *outputs)

    in_parallel(some, len(own), 32)
    return found


class Space:
    def __init__(self, vectors: csr_array, shrinkage: float, *, pearson: bool) -> None:
        """`vectors` may be a transposed view."""
        self.vectors, postings = vectors.tocsr(), rows_of(vectors.T.tocsr())
        least = float(np.finfo(np.float32).tiny)
        self.index = Index(
            postings, norms_of(self.vectors), np.float32(max(shrinkage, least)), pearson
        )

    def around(self, rows: Ints, count: int) -> Nearest:
        """The nearest others to each of these vectors; none for -1."""
        return nearest(self.index, self._or_empty[rows], rows, count)

    def votes(self, residuals: Rows, rows: Ints, columns: Ints, count: int) -> Floats:
        """For each cell, the weighted mean residual of its row's nearest that have its column."""
        cells = np.flatnonzero((rows >= 0) & (columns >= 0))
        cells = cells[np.argsort(rows[cells])]
        out, vectors = np.zeros(len(rows), np.float32), rows_of(self.vectors)

        def some(first: int, last: int) -> None:
            part, scratch = cells[first:last], scratch_for(self.index)
            work = np.empty_like(self.index.norms), np.empty(len(part), np.float32)
            quota = min(int(count), len(self.index.norms))
            vote(self.index, vectors, residuals, rows[part], columns[part], quota, scratch, *work)
            out[part] = work[1]

        in_parallel(some, len(cells), 64)
        return out

    @cached_property
    def _or_empty(self) -> csr_array:
        """The vectors and an empty one after them, which is where -1 points."""
        (count, width), starts = self.vectors.shape, self.vectors.indptr
        parts = self.vectors.data, self.vectors.indices, np.append(starts, starts[-1])
        return csr_array(parts, (count + 1, width))
