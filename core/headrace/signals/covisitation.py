"""Decayed counts of items that the same user met within a few steps of each other.

Each item keeps a bounded row of partners and drops the weakest for a new one.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Doubles, Floats, Ints
from headrace.data.profile import HIDDEN
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import prefetch_span
from headrace.kernels.simd import (
    LANES,
    Vector,
    aligned_zeros,
    broadcast,
    fma,
    load,
    prefetch,
    store,
)

PARTNERS = 64
FAST, SLOW, NEXT, BACK = range(4)
"""A pair's counts. `NEXT`: the partner came straight after the item. `BACK`: it came before."""
HALF_LIVES = (3e3, 1e6, 3e4, 1e6)
COUNTS = len(HALF_LIVES)
DECAYED_AT, USED = COUNTS, COUNTS + 1
STEPS = 8
ACROSS_VISITS = 0.3
FRESHNESS = np.float32(10)
"""How much more a fast count than a slow one protects a partner from being dropped."""


class Covisits(NamedTuple):
    partners: Ints
    """(items, PARTNERS)"""
    counts: Floats
    """(items, COUNTS, PARTNERS), as of the row's `DECAYED_AT`."""
    rows: Doubles
    """A row per item: the total of each count, dropped partners too, `DECAYED_AT` and `USED`."""


def empty_covisits(items: int) -> Covisits:
    partners = np.zeros((items, PARTNERS), np.int32)
    return Covisits(partners, aligned_zeros(items, COUNTS, PARTNERS), np.zeros((items, USED + 1)))


@inline
def decay_since(covisits: Covisits, row: int, count: int, clock: float) -> float:
    """The factor that brings one of the row's stored counts up to date."""
    halvings = (clock - covisits.rows[row, DECAYED_AT]) * (1 / HALF_LIVES[count])
    return math.exp2(-min(halvings, 60.0))


@no_alloc
def count_pairs(
    covisits: Covisits, row: int, context: Ints, in_visit: int, weight: float, clock: float
) -> None:
    """Adds weight / steps from each earlier item to `row`, and half of that backwards."""
    for step in range(STEPS):
        earlier = context[step]
        if earlier >= 0:
            share = weight / (step + 1) * (1.0 if step < in_visit else ACROSS_VISITS)
            _add(covisits, earlier, row, (share, share, share * (step == 0), 0.0), clock)
            _add(covisits, row, earlier, (share / 2, share / 2, 0.0, share), clock)


@inline
def _add(
    covisits: Covisits, row: int, partner: int, amounts: tuple[float, ...], clock: float
) -> None:
    # Decay may lag by 1% of the shortest half-life, which spares a busy row most of the work.
    if clock - covisits.rows[row, DECAYED_AT] > HALF_LIVES[FAST] / 100:
        _decay(covisits, row, clock)
    slot = _slot_for(covisits, row, partner)
    for count, amount in enumerate(amounts):
        covisits.counts[row, count, slot] += amount
        covisits.rows[row, count] += amount


@inline
def _decay(covisits: Covisits, row: int, clock: float) -> None:
    # Arithmetic on subnormal floats is slow; adding and removing this rounds them to zero.
    tiny = broadcast(1e-12)
    for count in range(COUNTS):
        factor = decay_since(covisits, row, count, clock)
        covisits.rows[row, count] *= factor
        start = (row * COUNTS + count) * PARTNERS
        for at in range(start, start + PARTNERS, LANES):
            store(covisits.counts, at, load(covisits.counts, at) * broadcast(factor) + tiny - tiny)
    covisits.rows[row, DECAYED_AT] = clock


@inline
def _slot_for(covisits: Covisits, row: int, partner: int) -> int:
    partners, counts, used = covisits.partners[row], covisits.counts[row], covisits.rows[row, USED]
    slot = np.int32(PARTNERS)
    for each in range(PARTNERS):
        slot = min(slot, np.int32(each if partners[each] == partner else PARTNERS))
    if slot < used:
        return int(slot)
    if used < PARTNERS:
        slot = np.int32(used)
        covisits.rows[row, USED] += 1
    else:
        # Positive floats order as their bits do, so one minimum finds the weakest and its slot.
        weakest = np.int32(2**31 - 1)
        for each in range(PARTNERS):
            strength = np.float32(counts[SLOW, each] + FRESHNESS * counts[FAST, each]).view(
                np.int32
            )
            weakest = min(weakest, np.int32(strength & -PARTNERS | each))
        slot = np.int32(weakest & PARTNERS - 1)
    partners[slot] = partner
    for count in range(COUNTS):
        counts[count, slot] = 0
    return int(slot)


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


@no_alloc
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


@no_alloc
def drop_hidden(neighbours: Neighbours, used: int, marks: Bytes) -> None:
    for place in range(1, used):
        shown = broadcast(not marks[np.uint32(neighbours.rows[place])] & HIDDEN)
        store(neighbours.sums, place * LANES, load(neighbours.sums, place * LANES) * shown)


@no_alloc
def clear_neighbours(neighbours: Neighbours, used: int) -> None:
    for place in range(1, used):
        neighbours.places[np.uint32(neighbours.rows[place])] = 0
        store(neighbours.sums, place * LANES, broadcast(0))
