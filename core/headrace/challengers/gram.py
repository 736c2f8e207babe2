"""How many users each pair of items shares, as a dense matrix, and its inverse."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Floats
from headrace.challengers.similarity import Rows
from headrace.challengers.space import rows_of
from headrace.kernels import in_parallel, lean
from headrace.model.simd import LANES, aligned_zeros, padded, pointer
from headrace.model.tiles import TILE_ROWS, add_product

_PIVOTS = 128
_CACHED_COLUMNS = 768


def inverse_gram(likes: csr_array, ridge: float) -> Floats:
    """inverse(likes' likes + ridge I), for a matrix of ones with sorted rows."""
    items, by_item = likes.shape[1], likes.T.tocsr()
    gram = aligned_zeros(padded(items), padded(items))
    sides = rows_of(likes), rows_of(by_item)
    in_parallel(partial(_subtract_pairs, gram, *sides), items, 64)
    diagonal = np.diff(by_item.indptr) + ridge
    np.fill_diagonal(gram, -np.pad(diagonal, (0, len(gram) - items), constant_values=1))
    with threadpool_limits(1, "blas"):
        _sweep(gram)
    return gram[:items, :items]


@lean
def _subtract_pairs(gram: Floats, by_user: Rows, by_item: Rows, first: int, last: int) -> None:
    """gram[first:last] -= likes' likes, below the diagonal."""
    for item in range(first, last):
        row = pointer(gram, item * len(gram))
        for entry in range(by_item.starts[item], by_item.starts[item + 1]):
            # The user has this item, so the walk ends inside their row.
            theirs, at = pointer(by_user.columns, by_user.starts[by_item.columns[entry]]), 0
            while theirs[at] < item:
                row[theirs[at]] -= np.float32(1)
                at += 1


def _sweep(matrix: Floats) -> None:
    """Turns the lower triangle of -A into the whole inverse of A, which is positive definite.

    This is the sweep operator, a block of pivots at a time. LAPACK's threads would spin on a busy
    machine, and round differently with each number of them.
    """
    blocks = [slice(first, first + _PIVOTS) for first in range(0, len(matrix), _PIVOTS)]
    for pivots in blocks:
        lower = np.linalg.cholesky(-matrix[pivots, pivots].astype(np.float64))
        root = np.linalg.inv(lower).astype(np.float32)
        column = np.vstack([matrix[pivots, : pivots.start].T, matrix[pivots.start :, pivots]])
        column[pivots] = 0
        panels = aligned_zeros(len(matrix) // LANES, len(root), LANES)
        halved = column @ root.T
        panels[:] = halved.reshape(-1, LANES, len(root)).swapaxes(1, 2)
        in_parallel(partial(_add_square, matrix, panels), len(matrix) // (2 * TILE_ROWS), 8)
        column = halved @ root
        column[pivots] = root.T @ root
        matrix[pivots, : pivots.start] = column[: pivots.start].T
        matrix[pivots.start :, pivots] = column[pivots.start :]
    for rows in blocks:
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        matrix[rows, rows] = np.tril(matrix[rows, rows]) + np.tril(matrix[rows, rows], -1).T


@lean
def _add_square(matrix: Floats, panels: Floats, first: int, last: int) -> None:
    """matrix += H H' on and below the diagonal, where `panels` is H', 16 columns at a time.

    Each of `first:last` is a tile of rows from the top and one from the bottom: equal work.
    """
    size, depth = len(matrix), panels.shape[1]
    for start in range(0, size, _CACHED_COLUMNS):
        for tile in range(2 * first, 2 * last):
            row = size - (tile // 2 + 1) * TILE_ROWS if tile % 2 else tile // 2 * TILE_ROWS
            left = pointer(panels, (row - row % LANES) * depth + row % LANES)
            for at in range(start, min(start + _CACHED_COLUMNS, row + 1), LANES):
                out, right = pointer(matrix, row * size + at), pointer(panels, at * depth)
                add_product(out, size, left, 1, LANES, right, LANES, depth)
