"""The class `ALS`: its settings, `fit`, `recommend` and `loss`."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from headrace.arrays import Doubles, Floats
from headrace.errors import HeadraceError
from headrace.models.als.fold_in import eigenbasis
from headrace.models.als.half_step import AlsSide, alternate, entries_of, transposed
from headrace.models.als.objective import boosts_of, is_clean, loss_of, ridges_of
from headrace.models.als.recommend import TopItems, top_items
from headrace.models.als.search import ItemFactors, arrange
from headrace.models.base import Csr, check_settings
from headrace.settings.base import check_setting

_START_LENGTH = 0.01


@dataclass(eq=False)
class ALS:
    """Matrix factorisation for implicit feedback (Hu, Koren and Volinsky, 2008).

    It minimises, over every user u and item i,

        sum of c (p - x_u · y_i)²  +  sum of ridge_u |x_u|²  +  sum of ridge_i |y_i|²

    where p is 1 if the matrix's value is positive and else 0, c = 1 + alpha * value, and a user's
    or item's ridge is regularization * (the sum of its c) ** regularization_exponent.

    For the iALS of Rendle, Krichene, Zhang and Koren (2022) with unobserved weight a, ridge λ and
    exponent v, fit a matrix of ones with alpha = 1 / a, regularization_exponent = v and
    regularization = λ (1 + a) a ** (v - 1). Scores are then theirs times 1 + a.

    >>> from scipy.sparse import csr_array
    >>> clicks = csr_array([[1, 1, 0], [0, 0, 1]])
    >>> als = ALS(factors=2, regularization=0.1).fit(clicks)
    >>> (als.user_factors @ als.item_factors.T > 0.5).tolist()
    [[True, True, False], [False, False, True]]
    """

    factors: int = 64
    alpha: float = 20
    regularization: float = 40
    regularization_exponent: float = 0
    iterations: int = 15
    seed: int = 0
    user_factors: Floats = field(init=False, repr=False)
    item_factors: Floats = field(init=False, repr=False)
    _arranged: tuple[Floats, ItemFactors] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.regularization == 0:
            raise HeadraceError("regularization must be above 0, or the factors have no bound")

    def fit(self, matrix: Any) -> Self:
        """Fits a scipy.sparse matrix of users by items.

        The result depends on the seed but not on the number of threads.
        """
        boosts = boosts_of(matrix, self.alpha)
        by_user, count = entries_of(boosts), boosts.shape[1]
        users = AlsSide(by_user, self._ridges(boosts), self.factors, None)
        start = self.first_factors(count)
        items = AlsSide(transposed(by_user, count), self._ridges(boosts.T), self.factors, start)
        alternate(users, items, self.iterations)
        self.user_factors, self.item_factors = users.result(), items.result()
        return self

    def first_factors(self, items: int) -> Floats:
        """The item factors that a fit starts with."""
        start = np.random.default_rng(self.seed).standard_normal((items, self.factors), np.float32)
        start *= _START_LENGTH / np.sqrt(self.factors)
        return start

    def recommend(self, matrix: Any, k: int = 10) -> TopItems:
        """For each row, the `k` best items that it lacks. The rows need not be fitted users.

        Each row's factors are solved exactly. Only items with a positive score are listed.

        >>> from scipy.sparse import csr_array
        >>> als = ALS(factors=2, regularization=0.1).fit(csr_array([[1, 1, 0], [0, 0, 1]]))
        >>> als.recommend(csr_array([[1, 0, 0]]), 1).items.tolist()
        [[1]]
        """
        if not hasattr(self, "item_factors"):
            raise HeadraceError("this ALS has no factors yet; call fit before recommend")
        check_setting("k", int, k)
        # Making a scipy matrix takes longer than a user's whole list.
        if self.regularization_exponent == 0 and is_clean(matrix):
            boosts = np.multiply(matrix.data, self.alpha, dtype=np.float32)
        else:
            matrix = boosts_of(matrix, self.alpha)
            boosts = matrix.data
        if matrix.shape[1] != (fitted := len(self.item_factors)):
            raise HeadraceError(f"the matrix has {matrix.shape[1]} items, but ALS fitted {fitted}")
        if self._arranged is None or self._arranged[0] is not self.item_factors:
            self._arranged = self.item_factors, arrange(*eigenbasis(self.item_factors))
        rows = Csr.of(matrix)._replace(values=boosts)
        return top_items(self._arranged[1], rows, self._ridges(matrix), min(int(k), fitted))

    def loss(self, matrix: Any) -> float:
        """The sum above, for the fitted factors."""
        if not hasattr(self, "user_factors"):
            raise HeadraceError("this ALS has no factors yet; call fit before loss")
        boosts, sides = boosts_of(matrix, self.alpha), (self.user_factors, self.item_factors)
        if boosts.shape != (fitted := tuple(map(len, sides))):
            raise HeadraceError(f"the matrix has shape {boosts.shape}, but ALS fitted {fitted}")
        return loss_of(boosts, *sides, self.regularization, self.regularization_exponent)

    def _ridges(self, boosts: Any) -> Doubles:
        return ridges_of(boosts, self.regularization, self.regularization_exponent)
