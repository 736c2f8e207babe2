"""How far a model of ratings puts a candidate above the user's usual rating.

Users are folded in. The model that predicts ratings also goes on learning its items between refits.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Doubles, Floats, Ints
from headrace.data.candidates import Candidates
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories
from headrace.data.updates import RatingUpdates
from headrace.errors import HeadraceError
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, aligned_zeros, pointer
from headrace.models.ratings.als import equations_scratch
from headrace.models.ratings.items import (
    HIGH,
    LOW,
    RatedItems,
    deviation,
    fold_in_ratings,
    learn_rating,
    resized,
)
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.fitting import Fitter, TrainingData
from headrace.signals.shared.tables import State, named, wrong_shape

PREDICTOR = "rating"
_NO_ITEMS = np.zeros((0, LANES), np.float32)
_UNFITTED = RatedItems(
    _NO_ITEMS, np.zeros(0, np.float32), _NO_ITEMS, np.ones(4), np.ones(3, np.float32)
)


class Rater(NamedTuple):
    """One thread's scratch. After a fold-in, `vector` is the user's."""

    rows: Ints
    ratings: Doubles
    equations: Floats
    vector: Floats


def empty_rater(items: RatedItems) -> Rater:
    width, rows = items.vectors.shape[1], np.empty(RECENT, np.int32)
    return Rater(rows, np.empty(RECENT), equations_scratch(width), aligned_zeros(width))


@inline
def _on_scale(items: RatedItems, rating: float) -> float:
    """Where no scale is stated, one wild value must not throw the vectors far."""
    return float(min(max(np.float64(rating), items.scale[LOW]), items.scale[HIGH]))


@no_alloc
def fold_in_rater(items: RatedItems, rows: Ints, ratings: Floats, rater: Rater) -> None:
    """From those of a user's `RECENT` newest events that have a rating."""
    count = 0
    for event in range(max(len(ratings) - RECENT, 0), len(ratings)):
        if not np.isnan(ratings[event]):
            rater.rows[count], rater.ratings[count] = rows[event], _on_scale(items, ratings[event])
            count += 1
    fold_in_ratings(items, rater.rows, rater.ratings, count, rater.equations, rater.vector)


@no_alloc
def _learn(items: RatedItems, updates: RatingUpdates, rater: Rater) -> None:
    """A step of SGD for each rating, against its user as their earlier ratings describe them."""
    for update, row in enumerate(updates.item):
        known, rating = updates.known[update], _on_scale(items, updates.rating[update])
        fold_in_rater(items, updates.context[update][:known], updates.given[update][:known], rater)
        learn_rating(items, row, rater.vector, rating, np.float64(updates.weight[update]))


class RatingInputs(NamedTuple):
    items: RatedItems
    rater: Rater

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        # With no liked item a user gets the fallback, which is the same for everyone.
        (items, rater), own = self, slice(user.start, user.stop if user.n_liked else user.start)
        fold_in_rater(items, user.events.row[own], user.events.rating[own], rater)
        (known, width), vector = items.vectors.shape, pointer(rater.vector, 0)
        for place, row in enumerate(rows):
            item = pointer(items.vectors, row * width)
            put(out, place, 0, deviation(vector, item, width) - vector[0] if row < known else 0)


class Rating(Signal):
    reason = "you should rate it highly"
    fits = 2
    rare = True

    def set_up(self) -> None:
        self.features, self.blends = (Feature(self.name),), {"for-you": {self.name: 0.1}}
        self.model: RatedItems | None = None
        self._prefix, self._capacity = f"extras:{self.name}:", 0

    @property
    def in_use(self) -> bool:
        return self.enabled and self.model is not None

    def scratch(self, capacity: int) -> Rater:
        return empty_rater(self.model or _UNFITTED)

    def inputs(self, scratch: Rater, batch: UserBatch) -> RatingInputs:
        return RatingInputs(self.model or _UNFITTED, scratch)

    def learn_ratings(self, updates: RatingUpdates) -> None:
        if self.model and self.name == PREDICTOR:
            _learn(self.model, updates, empty_rater(self.model))

    def predict(self, events: EncodedHistories, rows: Ints) -> Floats:
        """One user's ratings of `rows`, clipped to the scale. A row may be `UNKNOWN`."""
        if not (items := self.model):
            raise HeadraceError(
                "there is no model of ratings, since no refit has seen one; send events of type "
                "`rating` with a value, or set `rating_scale`, and then run a refit"
            )
        fold_in_rater(items, events.row, events.rating, rater := empty_rater(items))
        ratings = items.rate(rater.vector, items.vectors[rows] * (rows >= 0)[:, None])
        return ratings.clip(items.scale[LOW], items.scale[HIGH]).astype(np.float32)

    def fitter(self, data: TrainingData) -> Fitter | None:
        """Ratings are predicted even where the ranker is not to use them."""
        if not data.has_ratings or not (self.enabled or self.name == PREDICTOR):
            return None
        model = "biased-mf" if self.name == PREDICTOR else self.name
        return lambda stop: named(data.fitted(model, stop), self._prefix)

    def fork(self) -> Self:
        other = super().fork()
        other.load(self.state(self._capacity), self._capacity)
        return other

    def grow(self, capacity: int) -> None:
        self._capacity = capacity
        if self.model and self.name == PREDICTOR:
            self.model = resized(self.model, capacity)

    def state(self, items: int) -> State:
        if not (model := self.model):
            return {}
        return named(
            model._replace(vectors=model.vectors[:items], counts=model.counts[:items]), self._prefix
        )

    def load(self, state: Mapping[str, Array], items: int) -> None:
        if self._prefix + "vectors" not in state:
            return
        model = RatedItems._make(
            np.array(state[self._prefix + part]) for part in RatedItems._fields
        )
        rows, width = model.vectors.shape
        sizes = len(model.counts), model.implied.shape[1], len(model.scale), len(model.ridges)
        if width % LANES or sizes != (rows, width, 4, 3):
            raise wrong_shape(f"{self.name} signal")
        self.model = model
        self.grow(max(self._capacity, items, 1))
