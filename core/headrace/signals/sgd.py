"""Item vectors learned online, one SGD step an event, that predict a user's next item.

This is the transition term of FPMC (Rendle, Freudenthaler and Schmidt-Thieme, 2010), trained with
AdaGrad by a softmax over the event's item and rivals drawn from recent events. The rivals are as
popular as the item, so the vectors learn who likes an item and leave how many to the trend.
There are two independent heads: one for the last few items and one for long-term taste.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs, Single
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, Vector, aligned_zeros, broadcast, fma, load, store, total

WIDTH = 2 * LANES
DECAYS = (0.5, 0.97)
"""For each head, what is left of an item's part in the context after each newer item."""
HEADS = len(DECAYS)
FAINTEST = 0.02
AS_CONTEXT, AS_NEXT = 0, 1
RIVALS = 15
RATE = 1.0
RIDGE = 0.05
POOL = 4096
FIRST_SQUARE = 0.1


class Sequence(NamedTuple):
    vectors: Floats
    """(items, 2 roles, HEADS, WIDTH)"""
    squares: Floats
    """(items, 2 roles, HEADS): AdaGrad's sums of squared gradients."""
    pool: Ints
    """A ring of the items of recent events."""
    counters: Longs
    """How many events have entered the pool, and the state of the random numbers."""


def empty_sequence(items: int) -> Sequence:
    squares = np.zeros((items, 2, HEADS), np.float32)
    pool, counters = np.zeros(POOL, np.int32), np.zeros(2, np.int64)
    return Sequence(aligned_zeros(items, 2, HEADS, WIDTH), squares, pool, counters)


@inline
def _random(sequence: Sequence) -> int:
    """31 bits from Knuth's 64-bit linear congruential generator."""
    sequence.counters[1] = sequence.counters[1] * 6364136223846793005 + 1442695040888963407
    return int(sequence.counters[1] >> 33 & 0x7FFFFFFF)


@inline
def _vector(sequence: Sequence, row: int, role: int, head: int) -> tuple[Vector, Vector]:
    at = ((2 * row + role) * HEADS + head) * WIDTH
    return load(sequence.vectors, at), load(sequence.vectors, at + LANES)


@inline
def _plus(
    a: tuple[Vector, Vector], scale: Single, b: tuple[Vector, Vector]
) -> tuple[Vector, Vector]:
    return fma(broadcast(scale), b[0], a[0]), fma(broadcast(scale), b[1], a[1])


@inline
def _dot(a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> Single:
    return total(fma(a[0], b[0], a[1] * b[1]))


@no_alloc
def start_item(sequence: Sequence, row: int) -> None:
    """Gives an item that has no vectors yet the same small noise in both roles."""
    if sequence.vectors[row, AS_CONTEXT, 0, 0] != 0:
        return
    for head in range(HEADS):
        for index in range(WIDTH):
            noise = (_random(sequence) / 2**30 - 1) * 0.1
            sequence.vectors[row, AS_CONTEXT, head, index] = noise
            sequence.vectors[row, AS_NEXT, head, index] = noise


@inline
def context_vector(
    sequence: Sequence, context: Ints, head: int
) -> tuple[tuple[Vector, Vector], Single]:
    """scale * the sum of decay^age * the item's vector, and the scale: 1 / |the weights|."""
    zero = summed = broadcast(0), broadcast(0)
    share, squares = np.float32(1), np.float32(0)
    for row in context:
        if share < FAINTEST:
            break
        if row >= 0:
            summed = _plus(summed, share, _vector(sequence, row, AS_CONTEXT, head))
            squares += share * share
        share *= np.float32(DECAYS[head])
    scale = np.float32(1) / np.sqrt(squares) if squares > 0 else np.float32(0)
    return _plus(zero, scale, summed), scale


@inline
def affinity(sequence: Sequence, row: int, head: int, context: tuple[Vector, Vector]) -> Single:
    return _dot(context, _vector(sequence, row, AS_NEXT, head))


@inline
def _step(
    sequence: Sequence,
    row: int,
    role: int,
    head: int,
    scale: Single,
    direction: tuple[Vector, Vector],
    square: Single,
    shrink: Single,
) -> None:
    """An AdaGrad step along scale * direction - shrink * RIDGE * the vector itself."""
    squares = sequence.squares[np.uint32(row), role]
    squares[head] += scale * scale * square
    rate = np.float32(RATE) / np.sqrt(squares[head] + np.float32(FIRST_SQUARE))
    old = _vector(sequence, row, role, head)
    low, high = _plus(_plus(old, -rate * shrink * np.float32(RIDGE), old), rate * scale, direction)
    at = ((2 * row + role) * HEADS + head) * WIDTH
    store(sequence.vectors, at, low)
    store(sequence.vectors, at + LANES, high)


@no_alloc
def learn_step(
    sequence: Sequence, row: int, context: Ints, weight: Single, rivals: Ints, odds: Floats
) -> None:
    """One step up weight * log softmax(context . next)[row]. `rivals` and `odds` are scratch."""
    sequence.pool[sequence.counters[0] % POOL] = row
    sequence.counters[0] += 1
    rivals[0] = row
    for index in range(1, RIVALS + 1):
        rivals[index] = sequence.pool[_random(sequence) * min(sequence.counters[0], POOL) >> 31]

    for head in range(HEADS):
        ahead, scale = context_vector(sequence, context, head)
        if scale == 0:
            continue
        odds_total = np.float32(0)
        for index in range(RIVALS + 1):
            logit = affinity(sequence, rivals[index], head, ahead)
            odds[index] = math.exp(min(max(logit, np.float32(-30)), np.float32(30)))
            odds_total += odds[index]

        back, square = (broadcast(0), broadcast(0)), _dot(ahead, ahead)
        for index in range(RIVALS + 1):
            target = weight * np.float32(index == 0)
            error = target - weight * odds[index] / odds_total
            back = _plus(back, error, _vector(sequence, rivals[index], AS_NEXT, head))
            _step(sequence, rivals[index], AS_NEXT, head, error, ahead, square, target)

        square, share = _dot(back, back), np.float32(1)
        for earlier in context:
            if share < FAINTEST:
                break
            if earlier >= 0:
                part = scale * share
                _step(sequence, earlier, AS_CONTEXT, head, part, back, square, weight * part * part)
            share *= np.float32(DECAYS[head])
