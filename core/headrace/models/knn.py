"""Nearest neighbours among items or among users, for lists and for ratings."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array, diags_array

from headrace.arrays import Doubles, Floats, Ints
from headrace.models.base import Csr, Model
from headrace.models.item_scores import PARTNERS, ItemScores, blank_signal
from headrace.models.similarity import InvertedIndex, Nearest, Space, nearest, norms_of

_USER_RIDGE, _ITEM_RIDGE, _ROUNDS = 15, 10, 10


class Baselines:
    """Biases by alternating least squares. Each side ends with a 0, which is where -1 points."""

    def __init__(self, ratings: csr_array) -> None:
        def with_values(values: Doubles) -> csr_array:
            return csr_array((values, ratings.indices, ratings.indptr), ratings.shape)

        values = ratings.data.astype(np.float64)
        self.mean = float(values.mean()) if len(values) else 0.0
        rated, centred = with_values(np.ones_like(values)), with_values(values - self.mean)
        item_sums, item_counts = centred.sum(axis=0), rated.sum(axis=0) + _ITEM_RIDGE
        user_sums, user_counts = centred.sum(axis=1), rated.sum(axis=1) + _USER_RIDGE
        users = np.zeros(ratings.shape[0])
        for _ in range(_ROUNDS):
            items = (item_sums - users @ rated) / item_counts
            users = (user_sums - rated @ items) / user_counts
        self.users, self.items = np.append(users, 0), np.append(items, 0)
        left = centred.data - np.repeat(users, np.diff(ratings.indptr)) - items[ratings.indices]
        self.residuals = with_values(left.astype(np.float32))

    def predict(self, rows: Ints, columns: Ints) -> Doubles:
        return np.asarray(self.mean + self.users[rows] + self.items[columns])

    def residuals_of(self, items: Ints, ratings: Floats) -> Floats:
        """For a user who was not fitted."""
        left: Doubles = ratings - self.mean - self.items[items]
        return np.asarray(left - left.sum() / (len(items) + _USER_RIDGE), np.float32)


@dataclass(eq=False)
class _KNN(Model):
    """Pearson's correlation is of the residuals from the baselines, so it needs real ratings.

    `predict` gives the baseline plus the mean residual, weighted by similarity, of the nearest
    `neighbours` that have a rating to offer (Koren, 2010, §2.2).
    """

    predicts_ratings: ClassVar[bool] = True
    _of_items: ClassVar[bool] = False

    neighbours: int = 64
    similarity: Literal["cosine", "pearson"] = "cosine"
    shrinkage: float = 20

    def _oriented(self, matrix: csr_array) -> csr_array:
        """`matrix` with a row for each of the things that are compared."""
        return matrix.T if self._of_items else matrix

    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        cells = (columns, rows) if self._of_items else (rows, columns)
        votes = self._space.votes(self._residuals, *cells, self.neighbours)
        return (self._baselines.predict(rows, columns) + votes).astype(np.float32)

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        for derived in "_baselines", "_space", "_residuals":
            vars(self).pop(derived, None)

    @cached_property
    def _baselines(self) -> Baselines:
        return Baselines(self.matrix)

    @cached_property
    def _space(self) -> Space:
        pearson = self.similarity == "pearson"
        cells = self._baselines.residuals if pearson else self.matrix
        return Space(self._oriented(cells), self.shrinkage, pearson=pearson)

    @cached_property
    def _residuals(self) -> Csr:
        return Csr.of(self._oriented(self._baselines.residuals).T.tocsr())


@dataclass(eq=False)
class ItemKNN(_KNN):
    """Item-based neighbours (Sarwar, Karypis, Konstan and Riedl, 2001).

    For a list, each of the user's items adds its value times its similarity to its neighbours.

    >>> model = ItemKNN().fit(csr_array([[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 0]]))
    >>> model.recommend(3, 1).items.tolist()
    [1]
    """

    _of_items: ClassVar[bool] = True
    table: Nearest = field(init=False, repr=False)

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        super()._fit(matrix, times, features)
        self.table = self._space.table(self.neighbours)

    def _score_items(self, items: Ints, values: Floats) -> Floats:
        partners, weights = self.table.indices[items], self.table.similarities[items]
        sums = np.bincount(partners.ravel(), (weights * values[:, None]).ravel(), self._shape()[1])
        return sums.astype(np.float32)

    def _score_row(self, row: int) -> Floats:
        return self._score_items(*self._row(row))

    def _signal(self) -> ItemScores:
        partners, weights = self.table
        return blank_signal(len(partners))._replace(partners=partners, weights=weights)


@dataclass(eq=False)
class UserKNN(_KNN):
    """User-based neighbours (Resnick, Iacovou, Suchak, Bergstrom and Riedl, 1994).

    For a list, each neighbour adds its values times its similarity. Neighbours are found when they
    are asked for, so a fit costs next to nothing.

    A signal may keep no user, so it is the item-to-item form of cosine with every user as a
    neighbour: weight(j -> i) is the sum over users v of x[v, j] x[v, i] / |x[v]|, and each item
    keeps its 64 largest.
    """

    neighbours: int = 200

    def _score_items(self, items: Ints, values: Floats, own: int = -1) -> Floats:
        if self.similarity == "pearson":
            values = self._baselines.residuals_of(items, values)
        query = csr_array((values, items, [0, len(items)]), (1, self._shape()[1]))
        found = nearest(self._space.index, query, np.array([own], np.int32), self.neighbours)
        scores: Floats = found.similarities[0] @ self.matrix[found.indices[0]]
        return scores

    def _score_row(self, row: int) -> Floats:
        return self._score_items(*self._row(row), own=row)

    def _signal(self) -> ItemScores:
        items, norms = self._shape()[1], norms_of(self.matrix)
        shares = Csr.of(diags_array(1 / np.where(norms > 0, norms, 1)) @ self.matrix)
        # With no norms and a shrinkage of 1, cosine is the plain product.
        products = InvertedIndex(shares, np.zeros(items, np.float32), np.float32(1), pearson=False)
        everyone = np.arange(items, dtype=np.int32)
        partners, weights = nearest(products, self.matrix.T.tocsr(), everyone, PARTNERS)
        return blank_signal(items)._replace(partners=partners, weights=weights)
