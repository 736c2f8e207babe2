"""Item vectors learned online, one SGD step an event, that predict a user's next item.

This is the transition term of FPMC (Rendle, Freudenthaler and Schmidt-Thieme, 2010), trained with
AdaGrad by a softmax over the event's item and negatives drawn from recent events. They are as
popular as the item, so the vectors learn who likes an item and leave how many to the trend.
There are two independent heads: one for the last few items and one for long-term taste.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs, Single
from headrace.data.candidates import Candidates
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, kernel, no_alloc
from headrace.kernels.simd import LANES, Vector, aligned_zeros, broadcast, fma, load, store, total
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.tables import Tables

WIDTH = 2 * LANES
DECAYS = (0.5, 0.97)
"""For each head, what is left of an item's part in the context after each newer item."""
HEADS = len(DECAYS)
FAINTEST = 0.02
AS_CONTEXT, AS_NEXT = 0, 1
NEGATIVES = 15
RATE = 1.0
RIDGE = 0.05
POOL = 4096
FIRST_SQUARE = 0.1
DEPTH = 50
"""How many of a user's newest items make their long-term context."""


class Embeddings(NamedTuple):
    vectors: Floats
    """(items, 2 roles, HEADS, WIDTH)"""
    squares: Floats
    """(items, 2 roles, HEADS): AdaGrad's sums of squared gradients."""
    pool: Ints
    """A ring of the items of recent events."""
    counters: Longs
    """How many events have entered the pool, and the state of the random numbers."""


def empty_embeddings(items: int) -> Embeddings:
    squares = np.zeros((items, 2, HEADS), np.float32)
    pool, counters = np.zeros(POOL, np.int32), np.zeros(2, np.int64)
    return Embeddings(aligned_zeros(items, 2, HEADS, WIDTH), squares, pool, counters)


@inline
def _random(embeddings: Embeddings) -> int:
    """31 bits from Knuth's 64-bit linear congruential generator."""
    embeddings.counters[1] = embeddings.counters[1] * 6364136223846793005 + 1442695040888963407
    return int(embeddings.counters[1] >> 33 & 0x7FFFFFFF)


@inline
def _vector(embeddings: Embeddings, row: int, role: int, head: int) -> tuple[Vector, Vector]:
    at = ((2 * row + role) * HEADS + head) * WIDTH
    return load(embeddings.vectors, at), load(embeddings.vectors, at + LANES)


@inline
def _plus(
    a: tuple[Vector, Vector], scale: Single, b: tuple[Vector, Vector]
) -> tuple[Vector, Vector]:
    return fma(broadcast(scale), b[0], a[0]), fma(broadcast(scale), b[1], a[1])


@inline
def _dot(a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> Single:
    return total(fma(a[0], b[0], a[1] * b[1]))


@no_alloc
def start_item(embeddings: Embeddings, row: int) -> None:
    """Gives an item that has no vectors yet the same small noise in both roles."""
    if embeddings.vectors[row, AS_CONTEXT, 0, 0] != 0:
        return
    for head in range(HEADS):
        for index in range(WIDTH):
            noise = (_random(embeddings) / 2**30 - 1) * 0.1
            embeddings.vectors[row, AS_CONTEXT, head, index] = noise
            embeddings.vectors[row, AS_NEXT, head, index] = noise


@inline
def context_vector(
    embeddings: Embeddings, context: Ints, head: int
) -> tuple[tuple[Vector, Vector], Single]:
    """scale * the sum of decay^age * the item's vector, and the scale: 1 / |the weights|."""
    zero = summed = broadcast(0), broadcast(0)
    share, squares = np.float32(1), np.float32(0)
    for row in context:
        if share < FAINTEST:
            break
        if row >= 0:
            summed = _plus(summed, share, _vector(embeddings, row, AS_CONTEXT, head))
            squares += share * share
        share *= np.float32(DECAYS[head])
    scale = np.float32(1) / np.sqrt(squares) if squares > 0 else np.float32(0)
    return _plus(zero, scale, summed), scale


@inline
def affinity(embeddings: Embeddings, row: int, head: int, context: tuple[Vector, Vector]) -> Single:
    return _dot(context, _vector(embeddings, row, AS_NEXT, head))


@inline
def _step(
    embeddings: Embeddings,
    row: int,
    role: int,
    head: int,
    scale: Single,
    direction: tuple[Vector, Vector],
    square: Single,
    shrink: Single,
) -> None:
    """An AdaGrad step along scale * direction - shrink * RIDGE * the vector itself."""
    squares = embeddings.squares[np.uint32(row), role]
    squares[head] += scale * scale * square
    rate = np.float32(RATE) / np.sqrt(squares[head] + np.float32(FIRST_SQUARE))
    old = _vector(embeddings, row, role, head)
    low, high = _plus(_plus(old, -rate * shrink * np.float32(RIDGE), old), rate * scale, direction)
    at = ((2 * row + role) * HEADS + head) * WIDTH
    store(embeddings.vectors, at, low)
    store(embeddings.vectors, at + LANES, high)


@no_alloc
def learn_step(
    embeddings: Embeddings, row: int, context: Ints, weight: Single, negatives: Ints, odds: Floats
) -> None:
    """One step up weight * log softmax(context . next)[row]. `negatives` and `odds` are scratch."""
    embeddings.pool[embeddings.counters[0] % POOL] = row
    embeddings.counters[0] += 1
    negatives[0] = row
    for index in range(1, NEGATIVES + 1):
        negatives[index] = embeddings.pool[
            _random(embeddings) * min(embeddings.counters[0], POOL) >> 31
        ]

    for head in range(HEADS):
        ahead, scale = context_vector(embeddings, context, head)
        if scale == 0:
            continue
        odds_total = np.float32(0)
        for index in range(NEGATIVES + 1):
            logit = affinity(embeddings, negatives[index], head, ahead)
            odds[index] = math.exp(min(max(logit, np.float32(-30)), np.float32(30)))
            odds_total += odds[index]

        back, square = (broadcast(0), broadcast(0)), _dot(ahead, ahead)
        for index in range(NEGATIVES + 1):
            target = weight * np.float32(index == 0)
            error = target - weight * odds[index] / odds_total
            back = _plus(back, error, _vector(embeddings, negatives[index], AS_NEXT, head))
            _step(embeddings, negatives[index], AS_NEXT, head, error, ahead, square, target)

        square, share = _dot(back, back), np.float32(1)
        for earlier in context:
            if share < FAINTEST:
                break
            if earlier >= 0:
                part = scale * share
                _step(
                    embeddings, earlier, AS_CONTEXT, head, part, back, square, weight * part * part
                )
            share *= np.float32(DECAYS[head])


@kernel
def _learn(embeddings: Embeddings, updates: UpdateColumns) -> None:
    negatives, odds = np.empty(NEGATIVES + 1, np.int32), np.empty(NEGATIVES + 1, np.float32)
    for at, row in enumerate(updates.item):
        weight = min(updates.weight[at], np.float32(1))
        if weight > 0:
            start_item(embeddings, row)
            learn_step(embeddings, row, updates.context[at], weight, negatives, odds)


class SgdInputs(NamedTuple):
    embeddings: Embeddings

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        liked = user.profile.rows[: min(user.n_liked, DEPTH)]
        visit, _ = context_vector(self.embeddings, liked, 0)
        lasting, _ = context_vector(self.embeddings, liked, 1)
        for place, row in enumerate(rows):
            put(out, place, 0, affinity(self.embeddings, row, 0, visit))
            put(out, place, 1, affinity(self.embeddings, row, 1, lasting))


class Sgd(Signal):
    features = Feature("sgd_visit"), Feature("sgd_taste")
    blends = {
        "for-you": {"sgd_visit": 0.1, "sgd_taste": 0.2},
        "next-purchase": {},
        "bought-together": {},
        "similar": {"sgd_visit": 0.05},
    }
    reason = "often follows {}"
    tables: Tables[Embeddings] = Tables("sequence", empty_embeddings)

    def set_up(self) -> None:
        self.tables.arrays.counters[1] = self.settings.seed % 2**63

    def inputs(self, scratch: None, batch: UserBatch) -> SgdInputs:
        return SgdInputs(self.tables.arrays)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, updates)
