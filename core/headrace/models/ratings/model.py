"""Biased matrix factorisation, and what SVD++ and the factorisation machine share with it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats, Ints
from headrace.errors import HeadraceError
from headrace.kernels.simd import padded
from headrace.models.base import Model
from headrace.models.ratings.als import Side, Traits
from headrace.models.ratings.items import HIGH, LOW, MEAN, SPREAD, RatedItems
from headrace.models.ratings.schedule import Schedule, hold_out
from headrace.models.ratings.sgd import Descent


def checked_scale(scale: Any) -> tuple[float, float] | None:
    if scale is None:
        return None
    try:
        low, high = (float(end) for end in np.asarray(scale))
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise HeadraceError(
            f"scale must be the lowest rating and then the highest, such as (1, 5), not {scale!r}"
        )
    return low, high


def measured_scale(ratings: Floats, stated: tuple[float, float] | None) -> Doubles:
    """`RatedItems.scale`. With no ratings to measure, the mean is the middle of the scale."""
    seen = (ratings.min(), ratings.max()) if len(ratings) else ()
    low, high = stated or seen or (0, 0)
    # Compared as float32, which the ratings were rounded to.
    if outside := [end for end in seen if not np.float32(low) <= end <= np.float32(high)]:
        raise HeadraceError(
            f"the matrix has a rating of {outside[0]:g}, outside the scale {low:g} to {high:g}; "
            "drop it, or widen the scale"
        )
    values = ratings.astype(np.float64) if seen else np.array([low, high], np.float64)
    return np.array([values.mean(), values.std() or (high - low) / 4 or 1, low, high], np.float64)


Sweep = Callable[[Floats, bool], None]
"""Improves both sides under these ridges. The flag says that the fit is about to end."""

_LEAST_SETTING, _MOST_SETTING = 1e-6, 1e6
_LAST_SWEEPS = 2
_PREDICTED_AT_ONCE = 1 << 14


@dataclass(eq=False)
class RatingModel(Model):
    """rating = mean + user's bias + item's bias + user's factors · item's factors"""

    needs_ratings: ClassVar[bool] = True
    predicts_ratings: ClassVar[bool] = True

    factors: int = 15
    """With the bias, 15, 31 or 63 fill whole vectors."""
    regularization: float = 0.07
    """A row's ridge is this times (100 + its count of ratings) times the noise."""
    bias_regularization: float = 4
    """A bias's ridge is this times the noise."""
    iterations: int = 8
    """The fewest sweeps over both sides. More follow while the held-out error falls fast."""
    scale: tuple[float, float] | None = None
    """What predictions are clipped to: by default, the lowest and highest rating fitted."""
    seed: int = 0
    user_vectors: Floats = field(init=False, repr=False)
    """Each user's bias and then their factors, and last a row of zeros for unknown users."""
    rated: RatedItems = field(init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scale = checked_scale(self.scale)
        for name in (each.name for each in fields(self) if each.type is float):
            if not _LEAST_SETTING <= (value := getattr(self, name)) <= _MOST_SETTING:
                raise HeadraceError(
                    f"{name} must be from {_LEAST_SETTING:g} to {_MOST_SETTING:g}, not {value!r}"
                )

    def _traits(
        self, matrix: csr_array, features: csr_array | None
    ) -> tuple[Traits | None, Traits | None]:
        """The users' and the items'."""
        return None, None

    def _solver(self, users: Side, items: Side, random: np.random.Generator) -> Sweep:
        def alternate(ridges: Floats, ending: bool) -> None:
            for side, fixed in (users, items), (items, users):
                side.improve_traits(ridges)
                side.solve(fixed, ridges)

        return alternate

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        random, width = np.random.default_rng(self.seed), padded(1 + self.factors)
        scale = measured_scale(matrix.data, self.scale)
        standard = (matrix.data.astype(np.float64) - scale[MEAN]) / scale[SPREAD]
        whole = csr_array((standard, matrix.indices, matrix.indptr), matrix.shape)
        user_traits, item_traits = self._traits(matrix, features)
        users = Side(matrix.shape[0], width, user_traits)
        items = Side(matrix.shape[1], width, item_traits)
        start = random.random((matrix.shape[1], self.factors), np.float32) - np.float32(0.5)
        start *= (self.popularity > 0)[:, None]
        items.vectors[:, 1 : 1 + self.factors] = start

        def solver(cells: csr_array) -> Sweep:
            users.observe(cells)
            items.observe(cells.T.tocsr())
            return self._solver(users, items, random)

        rest, probes = hold_out(whole, random)
        early = self.iterations - _LAST_SWEEPS
        schedule = Schedule(self.regularization, self.bias_regularization, early, whole.nnz)
        sweep = solver(rest)
        sweep(schedule.ridges(), False)
        while schedule.goes_on(probes.noise(users.vectors, items.vectors)):
            sweep(schedule.ridges(), False)
        sweep, ridges = solver(whole), schedule.ridges()
        for _ in range(_LAST_SWEEPS):
            sweep(ridges, True)
        self.user_vectors = np.pad(users.vectors, ((0, 1), (0, 0)))
        self.rated = RatedItems(items.vectors, items.counts, users.trait_vectors, scale, ridges)

    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        ratings = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _PREDICTED_AT_ONCE):
            span = slice(first, first + _PREDICTED_AT_ONCE)
            users, known = self.user_vectors.take(rows[span], 0), columns[span] >= 0
            items = np.zeros_like(users)
            items[known] = self.rated.vectors.take(columns[span][known], 0)
            ratings[span] = self._clipped(users, items)
        return ratings

    def _score_items(self, items: Ints, values: Floats) -> Floats:
        return self._clipped(self.rated.fold_in(items, values), self.rated.vectors)

    def _clipped(self, users: Floats, items: Floats) -> Floats:
        return self.rated.rate(users, items).clip(*self.rated.scale[[LOW, HIGH]]).astype(np.float32)

    def _signal(self) -> RatedItems:
        # A copy, since whoever takes it goes on learning in it.
        return RatedItems._make(array.copy() for array in self.rated)


@dataclass(eq=False)
class BiasedMF(RatingModel):
    """Predicts ratings, or completes any sparse matrix, from its stored cells alone.

    With the ratings standardised, it minimises

        sum of squared errors  +  sum of bias ridge * bias²  +  sum of ridge * |factors|²

    by alternating least squares with ridges that grow with a row's count (Zhou, Wilkinson,
    Schreiber and Pan, 2008), or by Funk's gradient descent. The ridges follow the noise, which
    the early sweeps measure on a few held-out cells; the last two sweeps see every cell.

    >>> stars = csr_array([[5, 4, 1], [5, 0, 2], [4, 5, 0]])
    >>> liked, disliked = BiasedMF().fit(stars).predict([1, 2], [1, 2])
    >>> bool(liked > disliked)
    True
    """

    solver: Literal["als", "sgd"] = "als"
    learning_rate: float = 0.04
    """For SGD, whose sweep is five passes over the ratings."""

    def _solver(self, users: Side, items: Side, random: np.random.Generator) -> Sweep:
        if self.solver == "als":
            return super()._solver(users, items, random)
        descent, rate = Descent(users, items, random), self.learning_rate
        # Shorter steps at the end settle the jitter that long ones leave.
        return lambda ridges, ending: descent.sweep(ridges, rate / 5 if ending else rate)
