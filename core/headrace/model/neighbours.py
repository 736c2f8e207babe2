"""What co-visitation says about the items around one user's items."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints
from headrace.kernels import inline, lean
from headrace.model.covisits import (
    BACK,
    COUNTS,
    FAST,
    NEXT,
    PARTNERS,
    SLOW,
    USED,
    Covisits,
    decay_since,
)
from headrace.model.profile import HIDDEN
from headrace.model.simd import (
    LANES,
    Vector,
    aligned_zeros,
    broadcast,
    fma,
    load,
    prefetch,
    store,
)
from headrace.model.tiles import prefetch_span

DEPTH = 50
PRIOR = 1.0

READINGS = {
    "last_fast": (FAST, 0.0),
    "last_slow": (SLOW, 0.0),
    "last_next": (NEXT, 0.0),
    "last_back": (BACK, 0.0),
    "visit_fast": (FAST, 0.7),
    "visit_slow": (SLOW, 0.7),
    "visit_next": (NEXT, 0.7),
    "visit_back": (BACK, 0.7),
    "taste_fast": (FAST, 0.97),
    "taste_slow": (SLOW, 0.97),
    "taste_next": (NEXT, 0.97),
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


@inline
def _place_of(neighbours: Neighbours, row: int, used: int) -> tuple[int, int]:
    """The item's place, and how many are in use then. A branch here would be a coin toss."""
    place = neighbours.places[np.uint32(row)]
    is_new = place == 0
    place += used * is_new
    neighbours.places[np.uint32(row)], neighbours.rows[np.uint32(used)] = place, row
    return place, used + is_new


@inline
def _shares(covisits: Covisits, row: int, age: int, count: int, clock: float) -> Vector:
    decay = decay_since(covisits, row, count, clock)
    share = decay / (decay * covisits.rows[row, count] + PRIOR)
    return load(_LANE_WEIGHTS, (age * COUNTS + count) * LANES) * broadcast(share * (share > 1e-12))


@lean
def add_partners(
    neighbours: Neighbours, covisits: Covisits, liked: Ints, weights: Floats, clock: float
) -> int:
    """sums[partner] = the sum over liked items of weight * decay^age * count / (row total + prior).

    Returns how many places are in use.
    """
    sums, used = neighbours.sums, 1
    for age, row in enumerate(liked[:DEPTH]):
        coming = liked[min(age + 1, len(liked) - 1)]
        prefetch_span(covisits.partners, coming * PARTNERS, PARTNERS)
        prefetch_span(covisits.counts, coming * COUNTS * PARTNERS, COUNTS * PARTNERS)
        prefetch(covisits.rows, coming * (USED + 1))
        weight = broadcast(weights[age])
        fast = weight * _shares(covisits, row, age, FAST, clock)
        slow = weight * _shares(covisits, row, age, SLOW, clock)
        direct = weight * _shares(covisits, row, age, NEXT, clock)
        back = weight * _shares(covisits, row, age, BACK, clock)
        partners, counts = covisits.partners[row], covisits.counts[row]
        for slot in range(int(covisits.rows[row, USED])):
            place, used = _place_of(neighbours, partners[slot], used)
            added = fma(fast, broadcast(counts[FAST, slot]), slow * broadcast(counts[SLOW, slot]))
            added = fma(direct, broadcast(counts[NEXT, slot]), added)
            added = fma(back, broadcast(counts[BACK, slot]), added)
            store(sums, place * LANES, load(sums, place * LANES) + added)
    return used


@lean
def drop_hidden(neighbours: Neighbours, used: int, marks: Bytes) -> None:
    for place in range(1, used):
        shown = broadcast(not marks[np.uint32(neighbours.rows[place])] & HIDDEN)
        store(neighbours.sums, place * LANES, load(neighbours.sums, place * LANES) * shown)


@lean
def clear_neighbours(neighbours: Neighbours, used: int) -> None:
    for place in range(1, used):
        neighbours.places[np.uint32(neighbours.rows[place])] = 0
        store(neighbours.sums, place * LANES, broadcast(0))
