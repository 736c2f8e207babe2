"""A linear model from items to items, solved in closed form."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Doubles, Floats, Ints
from headrace.errors import HeadraceError
from headrace.kernels.jit import in_parallel, no_alloc
from headrace.kernels.linalg import TILE_ROWS, add_product
from headrace.kernels.simd import LANES, aligned_zeros, padded, pointer
from headrace.models.base import Csr, Model, likes_of
from headrace.models.item_scores import PARTNERS, ItemScores, blank_signal

_PIVOTS = 128
_CACHED_COLUMNS = 768


def inverse_gram(likes: csr_array, ridge: float) -> Floats:
    """inverse(likes' likes + ridge I), for a matrix of ones with sorted rows."""
    items, by_item = likes.shape[1], likes.T.tocsr()
    gram = aligned_zeros(padded(items), padded(items))
    sides = Csr.of(likes), Csr.of(by_item)
    in_parallel(partial(_subtract_pairs, gram, *sides), items, 64)
    diagonal = np.diff(by_item.indptr) + ridge
    np.fill_diagonal(gram, -np.pad(diagonal, (0, len(gram) - items), constant_values=1))
    with threadpool_limits(1, "blas"):
        _sweep(gram)
    return gram[:items, :items]


@no_alloc
def _subtract_pairs(gram: Floats, by_user: Csr, by_item: Csr, first: int, last: int) -> None:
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


@no_alloc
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


_BLOCK = 128


@dataclass(eq=False)
class EASE(Model):
    """The embarrassingly shallow autoencoder (Steck, 2019), over the `max_items` most liked items.

    With X the likes (each positive cell is one) and P = inverse(X'X + regularization I),
    weight(j -> i) = -P[j, i] / P[i, i], and 0 from an item to itself. Other items score 0 and add
    nothing. Memory is 4 max_items² bytes, and time grows with max_items³. A signal keeps each
    item's 64 largest weights.

    >>> model = EASE().fit(csr_array([[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 0]]))
    >>> model.recommend(3, 1).items.tolist()
    [1]
    """

    regularization: float = 200
    max_items: int = 4000
    places: Ints = field(init=False, repr=False)
    """By item: its row and column in `weights`, or -1."""
    weights: Floats = field(init=False, repr=False)

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        likes = likes_of(matrix)
        counts = np.bincount(likes.indices, minlength=likes.shape[1])
        head = np.sort(np.argsort(-counts, kind="stable")[: self.max_items])
        head = head[counts[head] > 0]
        self.places = np.full(len(counts), -1, np.int32)
        self.places[head] = np.arange(len(head))
        try:
            inverse = inverse_gram(likes[:, head], self.regularization)
        except np.linalg.LinAlgError:
            raise HeadraceError("EASE cannot tell some items apart; raise regularization") from None
        self.weights = np.multiply(inverse, -1 / inverse.diagonal(), out=inverse)
        np.fill_diagonal(self.weights, 0)

    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        scores, cells = np.zeros(len(rows), np.float32), np.flatnonzero(columns >= 0)
        cells = cells[np.argsort(rows[cells])]
        distinct, firsts = np.unique(rows[cells], return_index=True)
        for row, part in zip(distinct, np.split(cells, firsts)[1:], strict=True):
            part = part[self.places[columns[part]] >= 0]
            block = np.ix_(self._places_of(*self._row(row)), self.places[columns[part]])
            scores[part] = self.weights[block].sum(axis=0)
        return scores

    def _score_items(self, items: Ints, values: Floats) -> Floats:
        scores = np.zeros(len(self.places), np.float32)
        scores[self.places >= 0] = self.weights[self._places_of(items, values)].sum(axis=0)
        return scores

    def _score_row(self, row: int) -> Floats:
        return self._score_items(*self._row(row))

    def _places_of(self, items: Ints, values: Floats) -> Ints:
        places = self.places[items[values > 0]]
        return places[places >= 0]

    def _signal(self) -> ItemScores:
        head = np.flatnonzero(self.places >= 0)
        shape = len(self.places), min(PARTNERS, len(head))
        partners, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        for first in range(0, len(head), _BLOCK):
            block, items = self.weights[first : first + _BLOCK], head[first : first + _BLOCK]
            best = np.argpartition(block, -shape[1])[:, -shape[1] :]
            partners[items], weights[items] = head[best], np.take_along_axis(block, best, 1)
        return blank_signal(shape[0])._replace(partners=partners, weights=weights)
