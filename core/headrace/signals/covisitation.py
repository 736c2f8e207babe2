"""Decayed counts of items that the same user met within a few steps of each other.

Each item keeps a bounded row of neighbours and drops the weakest for a new one.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.candidates import Candidates
from headrace.data.updates import Purged, UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import prefetch_span, rough_log2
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
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch
from headrace.signals.shared.sums import (
    SparseSums,
    add_highest,
    add_to,
    clear_sums,
    empty_sums,
    log_of,
    write_logs,
)
from headrace.signals.shared.tables import Tables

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
    "earlier_slow": (SLOW, 0.8),
    "earlier_back": (BACK, 0.8),
}
"""Each feature sums one count over the user's items, weighted by decay^age. It has one lane.
The earlier ones leave out the last item, so as to be a second opinion."""


def _lane_weights() -> Floats:
    weights = np.zeros((DEPTH, COUNTS, LANES), np.float32)
    for lane, (name, (count, decay)) in enumerate(FEATURES.items()):
        weights[:, count, lane] = decay ** np.arange(DEPTH)
        weights[0, count, lane] = not name.startswith("earlier")
    return weights


_LANE_WEIGHTS, _FEATURES = _lane_weights(), len(FEATURES)
_RETRIEVING = tuple(
    map(list(FEATURES).index, ("visit_fast", "visit_slow", "taste_slow", "taste_next"))
)
QUOTA, FAINTEST = 40, 3e-4
_SCALE_OF_COUNT = [2, 4, 3, 4]
"""For each of a pair's counts, the time scale of the items' counts that decays most like it."""
_BLOCK = 65_536


@inline
def _shares(covisits: Covisits, row: int, age: int, count: int, clock: float) -> Vector:
    decay = decay_since(covisits, row, count, clock)
    share = decay / (decay * covisits.rows[row, count] + PRIOR)
    return load(_LANE_WEIGHTS, (age * COUNTS + count) * LANES) * broadcast(share * (share > 1e-12))


@no_alloc
def add_partners(
    sums: SparseSums, covisits: Covisits, liked: Ints, weights: Floats, clock: float
) -> None:
    """sums[partner] = the sum over liked items of weight * decay^age * count / (total + prior)"""
    used = 1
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
            added = fma(fast, broadcast(counts[FAST, slot]), slow * broadcast(counts[SLOW, slot]))
            added = fma(direct, broadcast(counts[NEXT, slot]), added)
            added = fma(back, broadcast(counts[BACK, slot]), added)
            used = add_to(sums, partners[slot], used, added)
    sums.used[0] = used


class CovisitationInputs(NamedTuple):
    covisits: Covisits
    sums: SparseSums

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        liked, clock = user.profile.rows[: user.n_liked], user.counts.clock[0]
        add_partners(self.sums, self.covisits, liked, user.profile.weights, clock)
        for lane in _RETRIEVING:
            if wanted:
                add_highest(self.sums, candidates, lane, QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        covisits, sums = self
        write_logs(sums, rows, out, _FEATURES, FAINTEST)
        clear_sums(sums)
        if user.n_liked:
            last, clock = user.profile.rows[0], user.counts.clock[0]
            for count in (FAST, SLOW):
                pairs = covisits.rows[last, count] * decay_since(covisits, last, count, clock)
                out.user[count] = rough_log2(1 + pairs)


class Covisitation(Signal):
    features = tuple(Feature(name, log_of(FAINTEST)) for name in FEATURES)
    user_features = ("last_fast_pairs", "last_slow_pairs")
    blends = {
        "for-you": {"last_slow": 0.1, "visit_fast": 0.15, "visit_slow": 0.2, "taste_slow": 0.1},
        "next-purchase": {"visit_slow": 0.1, "taste_slow": 0.1},
        "bought-together": {"visit_slow": -0.05},  # Viewed together and not bought: a substitute.
        "similar": {"last_slow": 0.1, "last_back": 0.05},
    }
    quota = QUOTA * len(_RETRIEVING)
    describes_only = ("bought-together",)
    reason = "often seen with {}"
    counted = True
    tables: Tables[Covisits] = Tables("covisits", empty_covisits, "partners")

    def scratch(self, capacity: int) -> SparseSums:
        return empty_sums(capacity, DEPTH * PARTNERS)

    def inputs(self, scratch: SparseSums, batch: UserBatch) -> CovisitationInputs:
        return CovisitationInputs(self.tables.arrays, scratch)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, updates, clock)

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        """A pair keeps as much of each count as its partner keeps of its own."""
        (partners, counts, totals), kept = self.tables.arrays, kept[:, _SCALE_OF_COUNT]
        changed = kept.min(axis=1) < 1
        for first in range(0, len(kept), _BLOCK):
            rows, slots = np.nonzero(changed[partners[first : first + _BLOCK]])
            rows += first
            lost = counts[rows, :, slots] * (1 - kept[partners[rows, slots]])
            counts[rows, :, slots] -= lost
            np.subtract.at(totals[:, :COUNTS], rows, lost)
            totals[rows] = totals[rows].clip(0)
