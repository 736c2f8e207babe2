"""Decayed counts of items that the same user met within a few steps of each other.

Each item keeps a bounded row of neighbours and drops the weakest for a new one.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.candidates import Candidates, add_best
from headrace.data.profile import HIDDEN
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import prefetch_span, rough_log2, rough_logs
from headrace.kernels.simd import (
    LANES,
    Vector,
    aligned_zeros,
    broadcast,
    fma,
    load,
    pointer,
    prefetch,
    store,
    transpose,
)
from headrace.settings.model import ModelSettings
from headrace.signals.base import Batch, Feature, Output, Signal, User, tile_of
from headrace.signals.tables import Tables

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
def _learn(covisits: Covisits, updates: UpdateColumns, clock: float) -> None:
    for at, row in enumerate(updates.item):
        weight = np.float64(updates.weight[at])
        if weight > 0:
            clock += weight
            context, in_visit = updates.context[at], updates.in_visit[at]
            count_pairs(covisits, row, context, in_visit, min(weight, 1.0), clock)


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

FEATURES = {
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
"""Each feature sums one count over the user's items, weighted by decay^age. It has one lane."""


def _lane_weights() -> Floats:
    weights = np.zeros((DEPTH, COUNTS, LANES), np.float32)
    for lane, (count, decay) in enumerate(FEATURES.values()):
        weights[:, count, lane] = decay ** np.arange(DEPTH)
    return weights


_LANE_WEIGHTS, _FEATURES = _lane_weights(), len(FEATURES)
_RETRIEVING = tuple(
    map(list(FEATURES).index, ("visit_fast", "visit_slow", "taste_slow", "taste_next"))
)
QUOTA, FAINTEST = 40, 3e-4
_SPEED_OF_COUNT = [2, 4, 3, 4]
"""For each of a pair's counts, the speed of the items' counts that decays most like it."""
_BLOCK = 65_536


class CovisitScores(NamedTuple):
    rows: Ints
    sums: Floats
    """(neighbours, LANES). Place 0 stays zero: it stands for every other item."""
    places: Ints
    """By item row: where it stands in `rows`."""
    used: Ints
    """One number: how many places are in use."""
    block: Floats
    """A tile's sums, while they are transposed."""


def empty_scores(items: int) -> CovisitScores:
    most = DEPTH * PARTNERS + 2
    rows, places = np.zeros(most, np.int32), np.zeros(items, np.int32)
    return CovisitScores(
        rows, aligned_zeros(most, LANES), places, np.zeros(1, np.int32), aligned_zeros(LANES, LANES)
    )


@inline
def _place_of(scores: CovisitScores, row: int, used: int) -> tuple[int, int]:
    """The item's place, and how many are in use then. A branch here would be a coin toss."""
    place = scores.places[np.uint32(row)]
    is_new = place == 0
    place += used * is_new
    scores.places[np.uint32(row)], scores.rows[np.uint32(used)] = place, row
    return place, used + is_new


@inline
def _shares(covisits: Covisits, row: int, age: int, count: int, clock: float) -> Vector:
    decay = decay_since(covisits, row, count, clock)
    share = decay / (decay * covisits.rows[row, count] + PRIOR)
    return load(_LANE_WEIGHTS, (age * COUNTS + count) * LANES) * broadcast(share * (share > 1e-12))


@no_alloc
def add_partners(
    scores: CovisitScores, covisits: Covisits, liked: Ints, weights: Floats, clock: float
) -> int:
    """sums[partner] = the sum over liked items of weight * decay^age * count / (row total + prior).

    Returns how many places are in use.
    """
    sums, used = scores.sums, 1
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
            place, used = _place_of(scores, partners[slot], used)
            added = fma(fast, broadcast(counts[FAST, slot]), slow * broadcast(counts[SLOW, slot]))
            added = fma(direct, broadcast(counts[NEXT, slot]), added)
            added = fma(back, broadcast(counts[BACK, slot]), added)
            store(sums, place * LANES, load(sums, place * LANES) + added)
    return used


class CovisitationInputs(NamedTuple):
    covisits: Covisits
    scores: CovisitScores

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        scores, liked, clock = self.scores, user.profile.rows[: user.n_liked], user.counts.clock[0]
        used = scores.used[0] = add_partners(
            scores, self.covisits, liked, user.profile.weights, clock
        )
        if not wanted:
            return
        for place in range(1, used):
            shown = broadcast(not candidates.flags[np.uint32(scores.rows[place])] & HIDDEN)
            store(scores.sums, place * LANES, load(scores.sums, place * LANES) * shown)
        for lane in _RETRIEVING:
            sums = pointer(scores.sums, lane)
            for place in range(used):
                candidates.scores[place] = sums[place * LANES]
            add_best(candidates, scores.rows, used, QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        covisits, (met, sums, places, used, block) = self
        for first in range(0, len(rows), LANES):
            for lane in range(LANES):
                place = places[np.uint32(rows[first + lane])]
                store(block, lane * LANES, load(sums, place * LANES))
            transpose(block, 0)
            for at in range(0, _FEATURES * LANES, LANES):
                store(tile_of(out, first), at, rough_logs(load(block, at) + broadcast(FAINTEST)))
        for place in range(1, used[0]):
            places[np.uint32(met[place])] = 0
            store(sums, place * LANES, broadcast(0))
        if user.n_liked:
            last, clock = user.profile.rows[0], user.counts.clock[0]
            for count in (FAST, SLOW):
                pairs = covisits.rows[last, count] * decay_since(covisits, last, count, clock)
                out.user[count] = rough_log2(1 + pairs)


class Covisitation(Signal):
    features = tuple(Feature(name, rough_log2.py_func(FAINTEST)) for name in FEATURES)  # type: ignore[attr-defined]
    user_features = ("last_fast_pairs", "last_slow_pairs")
    blends = {
        "for-you": {"last_slow": 0.1, "visit_fast": 0.15, "visit_slow": 0.2, "taste_slow": 0.1},
        "similar": {"last_slow": 0.1, "last_back": 0.05},
    }
    quota = QUOTA * len(_RETRIEVING)
    counted = True
    tables: Tables[Covisits]

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self.tables = Tables("covisits", empty_covisits, "partners")

    def scratch(self, capacity: int) -> CovisitScores:
        return empty_scores(capacity)

    def inputs(self, scratch: CovisitScores, batch: Batch) -> CovisitationInputs:
        return CovisitationInputs(self.tables.arrays, scratch)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, updates, clock)

    def unlearn(self, kept: Floats) -> None:
        """A pair keeps as much of each count as its partner keeps of its own."""
        (partners, counts, totals), kept = self.tables.arrays, kept[:, _SPEED_OF_COUNT]
        changed = kept.min(axis=1) < 1
        for first in range(0, len(kept), _BLOCK):
            rows, slots = np.nonzero(changed[partners[first : first + _BLOCK]])
            rows += first
            lost = counts[rows, :, slots] * (1 - kept[partners[rows, slots]])
            counts[rows, :, slots] -= lost
            np.subtract.at(totals[:, :COUNTS], rows, lost)
            totals[rows] = totals[rows].clip(0)
