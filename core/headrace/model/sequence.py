"""Item vectors learned online, one SGD step an event, that predict the next item from the last few.

This is the transition term of FPMC (Rendle, Freudenthaler and Schmidt-Thieme, 2010), trained by a
softmax over the event's item and items drawn from recent events, with AdaGrad.
"""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs, Single
from headrace.kernels import inline, lean
from headrace.model.simd import LANES, Vector, aligned_zeros, broadcast, fma, load, store, total

WIDTH = 2 * LANES
AS_CONTEXT, AS_NEXT = 0, 1
DECAY = 0.7
RIVALS = 15
RATE = 0.3
_POOL = 1 << 14


class Sequence(NamedTuple):
    vectors: Floats
    """(items, 2, WIDTH): each item as context and as the next item."""
    squares: Floats
    """(items, 2): AdaGrad's sums of squared gradients."""
    pool: Ints
    """A ring of the items of recent events."""
    counters: Longs
    """How many events have entered the pool, and the state of the random numbers."""


def empty_sequence(items: int) -> Sequence:
    squares = np.zeros((items, 2), np.float32)
    pool, counters = np.zeros(_POOL, np.int32), np.zeros(2, np.int64)
    return Sequence(aligned_zeros(items, 2, WIDTH), squares, pool, counters)


@inline
def _random(sequence: Sequence) -> int:
    """31 bits from Knuth's 64-bit linear congruential generator."""
    sequence.counters[1] = sequence.counters[1] * 6364136223846793005 + 1442695040888963407
    return int(sequence.counters[1] >> 33 & 0x7FFFFFFF)


@inline
def start_of(row: int, role: int) -> int:
    return (2 * row + role) * WIDTH


@lean
def start_item(sequence: Sequence, row: int) -> None:
    """Both vectors start as the same small noise."""
    for index in range(WIDTH):
        noise = (_random(sequence) / 2**30 - 1) * 0.1
        sequence.vectors[row, AS_CONTEXT, index] = sequence.vectors[row, AS_NEXT, index] = noise


@inline
def _descend(
    sequence: Sequence, row: int, role: int, low: Vector, high: Vector, scale: float, square: float
) -> None:
    """An AdaGrad step along scale * (low, high); `square` is that vector's squared length."""
    sequence.squares[row, role] += scale * scale * square
    step = broadcast(RATE * scale / math.sqrt(sequence.squares[row, role] + np.float32(1e-2)))
    at = start_of(row, role)
    store(sequence.vectors, at, fma(step, low, load(sequence.vectors, at)))
    store(sequence.vectors, at + LANES, fma(step, high, load(sequence.vectors, at + LANES)))


@inline
def context_vector(
    sequence: Sequence, context: Ints, count: int, decay: float
) -> tuple[Vector, Vector, float]:
    """The sum of decay^age * context vector over the known items, over the weights' length."""
    low = high = broadcast(0)
    share, squares = 1.0, 0.0
    for age in range(count):
        if context[age] >= 0:
            at = start_of(context[age], AS_CONTEXT)
            low = fma(broadcast(share), load(sequence.vectors, at), low)
            high = fma(broadcast(share), load(sequence.vectors, at + LANES), high)
            squares += share * share
        share *= decay
    scale = 1 / math.sqrt(squares) if squares > 0 else 0.0
    return low * broadcast(scale), high * broadcast(scale), scale


@inline
def affinity(sequence: Sequence, row: int, low: Vector, high: Vector) -> Single:
    at = start_of(row, AS_NEXT)
    return total(fma(low, load(sequence.vectors, at), high * load(sequence.vectors, at + LANES)))


@lean
def learn_step(
    sequence: Sequence, row: int, context: Ints, weight: float, rivals: Ints, odds: Floats
) -> None:
    """One step up weight * log softmax(context . next)[row]. `rivals` and `odds` are scratch."""
    sequence.pool[sequence.counters[0] % _POOL] = row
    sequence.counters[0] += 1
    low, high, scale = context_vector(sequence, context, len(context), DECAY)
    if scale == 0:
        return

    pooled, odds_total = min(sequence.counters[0], _POOL), np.float32(0)
    for index in range(RIVALS + 1):
        rivals[index] = sequence.pool[_random(sequence) * pooled >> 31] if index else row
        odds[index] = affinity(sequence, rivals[index], low, high)
    for index in range(RIVALS + 1):
        odds[index] = math.exp(min(max(odds[index], np.float32(-30)), np.float32(30)))
        odds_total += odds[index]

    back_low = back_high = broadcast(0)
    square = total(fma(low, low, high * high))
    for index in range(RIVALS + 1):
        error = weight * ((index == 0) - odds[index] / odds_total)
        at = start_of(rivals[index], AS_NEXT)
        back_low = fma(broadcast(error), load(sequence.vectors, at), back_low)
        back_high = fma(broadcast(error), load(sequence.vectors, at + LANES), back_high)
        _descend(sequence, rivals[index], AS_NEXT, low, high, error, square)

    square = total(fma(back_low, back_low, back_high * back_high))
    for age in range(len(context)):
        if context[age] >= 0:
            _descend(sequence, context[age], AS_CONTEXT, back_low, back_high, scale, square)
        scale *= DECAY
