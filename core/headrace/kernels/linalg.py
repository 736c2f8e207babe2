"""Dense products in whole vectors. The innermost step is a tile of 8 rows by one vector."""

from typing import Any

import numpy as np

from headrace.arrays import Floats, Single
from headrace.kernels.jit import inline
from headrace.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    bits_as_number,
    broadcast,
    fma,
    load,
    pointer,
    prefetch,
    store,
    total,
)

TILE_ROWS = 8


@inline
def add_product(
    out: Pointer,
    out_stride: int,
    left: Pointer,
    row_stride: int,
    left_stride: int,
    right: Pointer,
    right_stride: int,
    depth: int,
) -> None:
    """out[r, :16] += sum over p < depth of left[r, p] * right[p, :16], for r < 8.

    `left[r, p]` lies at r * row_stride + p * left_stride, so a transpose costs nothing.
    Eight running sums are what it takes to keep the multipliers busy.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = broadcast(0)
    for p in range(depth):
        column, vector = pointer(left, p * left_stride), load(right, p * right_stride)
        s0 = fma(broadcast(column[0]), vector, s0)
        s1 = fma(broadcast(column[row_stride]), vector, s1)
        s2 = fma(broadcast(column[2 * row_stride]), vector, s2)
        s3 = fma(broadcast(column[3 * row_stride]), vector, s3)
        s4 = fma(broadcast(column[4 * row_stride]), vector, s4)
        s5 = fma(broadcast(column[5 * row_stride]), vector, s5)
        s6 = fma(broadcast(column[6 * row_stride]), vector, s6)
        s7 = fma(broadcast(column[7 * row_stride]), vector, s7)
    sums = (s0, s1, s2, s3, s4, s5, s6, s7)
    for row in range(TILE_ROWS):
        store(out, row * out_stride, load(out, row * out_stride) + sums[row])


@inline
def clear(memory: Pointer, count: int) -> None:
    """memory[:count] = 0, in whole vectors."""
    for at in range(0, count, LANES):
        store(memory, at, broadcast(0))


@inline
def add_scaled(out: Pointer, scale: np.floating, source: Pointer, count: int) -> None:
    """out[:count] += scale * source[:count], in whole vectors."""
    for at in range(0, count, LANES):
        store(out, at, fma(broadcast(scale), load(source, at), load(out, at)))


@inline
def prefetch_span(memory: Pointer, start: int, count: int) -> None:
    """Starts to bring `count` four-byte numbers from `memory[start]` on into the cache."""
    for line in range((count + LANES - 1) // LANES):
        prefetch(memory, start + line * LANES)


@inline
def dot(left: Floats, left_start: int, right: Floats, right_start: int, length: int) -> Single:
    products = broadcast(0)
    for at in range(0, length, LANES):
        products = fma(load(left, left_start + at), load(right, right_start + at), products)
    return total(products)


@inline
def rough_logs(numbers: Vector) -> Vector:
    """Within 0.09 of log2, read off the floats' own bits."""
    return fma(bits_as_number(numbers), broadcast(2.0**-23), broadcast(-127))


@inline
def rough_log2(number: Single) -> Single:
    return np.float32(np.float32(number).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@inline
def unsigned(row: int) -> Any:
    """Spares each lookup by this row the check for an index from the end."""
    return np.uint32(row)
