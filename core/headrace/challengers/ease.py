"""A linear model from items to items, solved in closed form."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats, Ints
from headrace.challengers.base import Model
from headrace.challengers.gram import inverse_gram
from headrace.challengers.inputs import likes_of
from headrace.challengers.signal import PARTNERS, ItemSignal, blank_signal
from headrace.errors import HeadraceError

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

    def _signal(self) -> ItemSignal:
        head = np.flatnonzero(self.places >= 0)
        shape = len(self.places), min(PARTNERS, len(head))
        partners, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        for first in range(0, len(head), _BLOCK):
            block, items = self.weights[first : first + _BLOCK], head[first : first + _BLOCK]
            best = np.argpartition(block, -shape[1])[:, -shape[1] :]
            partners[items], weights[items] = head[best], np.take_along_axis(block, best, 1)
        return blank_signal(shape[0])._replace(partners=partners, weights=weights)
