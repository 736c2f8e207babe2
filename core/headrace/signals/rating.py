"""A model of ratings between refits: its items go on learning, and its users are folded in."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories
from headrace.data.updates import RatingUpdates
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import aligned_zeros, pointer
from headrace.models.ratings.als import equations_scratch
from headrace.models.ratings.items import (
    HIGH,
    LOW,
    RatedItems,
    deviation,
    fold_in_ratings,
    learn_rating,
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


def resized(items: RatedItems, rows: int) -> RatedItems:
    """A copy with so many rows. New ones are zeros, which mean the same as no row."""
    vectors, counts = aligned_zeros(rows, items.vectors.shape[1]), np.zeros(rows, np.float32)
    kept = min(rows, len(items.counts))
    vectors[:kept], counts[:kept] = items.vectors[:kept], items.counts[:kept]
    return items._replace(vectors=vectors, counts=counts)


def predict(items: RatedItems, past: EncodedHistories, rows: Ints) -> Floats:
    """One user's ratings of `rows`, clipped to the scale. A row may be `UNKNOWN`."""
    rater = empty_rater(items)
    fold_in_rater(items, past.row, past.rating, rater)
    ratings = items.rate(rater.vector, items.vectors[rows] * (rows >= 0)[:, None])
    return ratings.clip(items.scale[LOW], items.scale[HIGH]).astype(np.float32)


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
def learn_ratings(items: RatedItems, updates: RatingUpdates, rater: Rater) -> None:
    """A step of SGD for each rating, against its user as their earlier ratings describe them."""
    for update, row in enumerate(updates.item):
        known, rating = updates.known[update], _on_scale(items, updates.rating[update])
        fold_in_rater(items, updates.context[update][:known], updates.given[update][:known], rater)
        learn_rating(items, row, rater.vector, rating, np.float64(updates.weight[update]))


@no_alloc
def rate_candidates(
    items: RatedItems,
    past: EncodedHistories,
    start: int,
    stop: int,
    rows: Ints,
    rater: Rater,
    out: Floats,
) -> None:
    """By how many spreads the user should rate each of `rows` above their usual rating."""
    fold_in_rater(items, past.row[start:stop], past.rating[start:stop], rater)
    (known, width), user = items.vectors.shape, pointer(rater.vector, 0)
    for place, row in enumerate(rows):
        out[place] = 0
        if row < known:
            out[place] = deviation(user, pointer(items.vectors, row * width), width) - user[0]
