"""What a model of ratings keeps of its items, and how it goes on from there without its users."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Doubles, Floats, Ints, Single
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import add_scaled, clear
from headrace.kernels.simd import (
    LANES,
    Pointer,
    aligned_zeros,
    broadcast,
    fma,
    load,
    pointer,
    store,
    total,
)
from headrace.models.ratings.als import (
    add_ratings,
    begin,
    equations_scratch,
    ridge_of,
    solve,
    with_bias,
)

MEAN, SPREAD, LOW, HIGH = range(4)


class RatedItems(NamedTuple):
    """rating = mean + spread * (user[0] + item[0] + user[1:] · item[1:]), clipped to the scale.

    A row of zeros is an item that nobody has rated. Widths are multiples of 16.
    """

    vectors: Floats
    """Each item's bias and then its factors."""
    counts: Floats
    """How many ratings each item has learned from."""
    implied: Floats
    """What rating an item at all says of a user's vector. Only SVD++ has rows here."""
    scale: Doubles
    """Indexed by MEAN, SPREAD, LOW and HIGH."""
    ridges: Floats
    """The ridge on a bias, on factors before any rating, and on factors for each rating."""

    def fold_in(self, rows: Array, ratings: Array) -> Floats:
        """The vector of a user who gave these ratings to these distinct items."""
        width = self.vectors.shape[1]
        user, rows = aligned_zeros(width), np.array(rows, np.int32)
        scratch = equations_scratch(width)
        fold_in_ratings(self, rows, np.array(ratings, np.float64), len(rows), scratch, user)
        return user

    def rate(self, users: Floats, items: Floats) -> Doubles:
        """The ratings of pairs of vectors, not yet clipped."""
        return self.scale[MEAN] + self.scale[SPREAD] * deviations(users, items).astype(np.float64)  # type: ignore[no-any-return]


def deviations(users: Floats, items: Floats) -> Floats:
    """For pairs of vectors, how many spreads the rating lies above the mean."""
    products: Floats = np.einsum("...i,...i->...", users[..., 1:], items[..., 1:])
    return users[..., 0] + items[..., 0] + products


@inline
def deviation(user: Pointer, item: Pointer, width: int) -> Single:
    """`deviations` for one pair."""
    sums = broadcast(0)
    for at in range(0, width, LANES):
        sums = fma(load(user, at), with_bias(load(item, at), at, np.float32(1)), sums)
    return total(sums) + item[0]


@no_alloc
def fold_in_ratings(
    items: RatedItems, rows: Ints, ratings: Doubles, count: int, scratch: Floats, user: Floats
) -> None:
    """Solves `user` from `ratings[:count]` of the distinct items `rows[:count]`.

    A row outside the items tells of the user's bias alone. `scratch` is an `equations_scratch`.
    """
    (known, width), x = items.vectors.shape, pointer(user, 0)
    system, vectors = pointer(scratch, 0), pointer(items.vectors, 0)
    clear(x, width)
    for entry in range(count):
        if 0 <= rows[entry] < len(items.implied):
            implied = pointer(items.implied, rows[entry] * width)
            add_scaled(x, np.float32(1 / np.sqrt(count)), implied, width)
    begin(system, width, 0, x, items.ridges, count)
    rated, given = pointer(rows, 0), pointer(ratings, 0)
    mean, inverse_spread = items.scale[MEAN], 1 / items.scale[SPREAD]
    add_ratings(system, width, 0, vectors, known, rated, given, count, mean, inverse_spread)
    solve(system, width, x, 1)


@no_alloc
def learn_rating(items: RatedItems, row: int, user: Floats, rating: float, weight: float) -> None:
    """One step of SGD on an item, with e the error in spreads and n the item's new count:

        bias += weight * e / (bias ridge + n)
        factors += weight * (e * p - ridge a rating * factors) / (ridge(n) + |p|²)

    where p is the user's factors. At these rates a bias stays the shrunk mean of its errors, and
    no step of weight 1 or less overshoots. A row outside the items learns nothing.
    """
    (known, width), ridges = items.vectors.shape, items.ridges
    if not 0 <= row < known:
        return
    item, x = pointer(items.vectors, row * width), pointer(user, 0)
    error = np.float32((rating - items.scale[MEAN]) / items.scale[SPREAD]) - deviation(
        x, item, width
    )
    items.counts[row] += weight
    count, squares = items.counts[row], broadcast(0)
    for at in range(0, width, LANES):
        squares = fma(load(x, at), with_bias(load(x, at), at, np.float32(0)), squares)
    rate = np.float32(weight / (ridge_of(ridges, count) + total(squares)))
    bias = np.float32(item[0] + weight * error / (ridges[0] + count))
    pull, keep = broadcast(rate * error), broadcast(np.float32(1) - rate * ridges[2])
    for at in range(0, width, LANES):
        store(item, at, with_bias(fma(pull, load(x, at), keep * load(item, at)), at, bias))


def resized(items: RatedItems, rows: int) -> RatedItems:
    """A copy with so many rows. New ones are zeros, which mean the same as no row."""
    vectors, counts = aligned_zeros(rows, items.vectors.shape[1]), np.zeros(rows, np.float32)
    kept = min(rows, len(items.counts))
    vectors[:kept], counts[:kept] = items.vectors[:kept], items.counts[:kept]
    return items._replace(vectors=vectors, counts=counts)
