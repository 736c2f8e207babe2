"""What co-visitation says about every partner of one user's items."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.kernels import lean
from headrace.model.covisits import (
    COUNTS,
    FAST,
    NEXT,
    PARTNERS,
    SLOW,
    USED,
    Covisits,
    decay_since,
)
from headrace.model.simd import LANES, Vector, aligned_zeros, broadcast, fma, load, store

DEPTH = 50
_PRIOR = 3.0

READINGS = {
    "last_fast": (FAST, 0.0),
    "last_slow": (SLOW, 0.0),
    "last_next": (NEXT, 0.0),
    "visit_fast": (FAST, 0.7),
    "visit_slow": (SLOW, 0.7),
    "visit_next": (NEXT, 0.7),
    "taste_fast": (FAST, 0.97),
    "taste_slow": (SLOW, 0.97),
}
"""Each reading sums one count over the user's items, weighted by decay^age. It has one lane."""


def _lane_weights() -> Floats:
    weights = np.zeros((DEPTH, COUNTS, LANES), np.float32)
    for lane, (count, decay) in enumerate(READINGS.values()):
        weights[:, count, lane] = decay ** np.arange(DEPTH)
    return weights


_LANE_WEIGHTS = _lane_weights()


class Neighbours(NamedTuple):
    rows: Ints
    sums: Floats
    """(neighbours, LANES). Place 0 stays zero: it stands for every other item."""
    places: Ints
    """By item row: where it stands in `rows`."""


def empty_neighbours(items: int) -> Neighbours:
    most = DEPTH * PARTNERS + 2
    rows, places = np.zeros(most, np.int32), np.zeros(items, np.int32)
    return Neighbours(rows, aligned_zeros(most, LANES), places)


@lean
def gather_neighbours(neighbours: Neighbours, covisits: Covisits, liked: Ints, clock: float) -> int:
    """sums[partner] = the sum over liked items of decay^age * count / (the row's total + prior).

    Returns how many places are in use.
    """
    rows, sums, places = neighbours
    used = 1
    for age in range(min(len(liked), DEPTH)):
        row = liked[age]
        fast = _shares(covisits, row, age, FAST, clock)
        slow = _shares(covisits, row, age, SLOW, clock)
        direct = _shares(covisits, row, age, NEXT, clock)
        partners, counts = covisits.partners[row], covisits.counts[row]
        for slot in range(int(covisits.rows[row, USED])):
            partner = partners[slot]
            # No branch: whether a partner is new is a coin toss to the processor.
            is_new = places[np.uint32(partner)] == 0
            place = places[np.uint32(partner)] + used * is_new
            places[np.uint32(partner)], rows[np.uint32(used)] = place, partner
            used += is_new
            added = fma(fast, broadcast(counts[FAST, slot]), load(sums, place * LANES))
            added = fma(slow, broadcast(counts[SLOW, slot]), added)
            store(sums, place * LANES, fma(direct, broadcast(counts[NEXT, slot]), added))
    return used


@lean
def _shares(covisits: Covisits, row: int, age: int, count: int, clock: float) -> Vector:
    decay = decay_since(covisits, row, count, clock)
    share = decay / (decay * covisits.rows[row, count] + _PRIOR)
    return load(_LANE_WEIGHTS, (age * COUNTS + count) * LANES) * broadcast(share * (share > 1e-12))


@lean
def clear_neighbours(neighbours: Neighbours, used: int) -> None:
    for place in range(1, used):
        neighbours.places[np.uint32(neighbours.rows[place])] = 0
        store(neighbours.sums, place * LANES, broadcast(0))
