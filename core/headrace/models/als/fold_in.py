"""A user's exact ALS vector, solved from their items against fixed item factors.

With Y the user's n item vectors, B their boosts (confidence - 1) and D the diagonal:

    (D + Y'BY) x = Y'(1 + b)                                a k x k system, or by Woodbury
    (1/B + Y(1/D)Y') w = (1 + b) / b,   x = (1/D) Y'w       an n x n one.

Both matrices are a diagonal plus M'M. M is kept in panels of 16 columns, k rows each, so that
every product reads memory in order.
"""

import numpy as np

from headrace.arrays import Array, Floats, Ints
from headrace.kernels.jit import inline, kernel
from headrace.kernels.linalg import TILE_ROWS, add_product, add_scaled, clear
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
    transpose,
)

_ONE = np.float32(1)
# Too small to show beside a confidence of 1 in float32, and it keeps 1 / b finite.
_LEAST_BOOST = np.float32(1e-9)


def principal_axes(gram: Array) -> tuple[Floats, Floats]:
    """A Gram matrix's eigenvectors, as columns, and its eigenvalues, largest first."""
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    return vectors[:, ::-1].astype(np.float32), values[::-1].clip(0).astype(np.float32)


def eigenbasis(item_factors: Floats) -> tuple[Floats, Floats]:
    """The factors rotated so that their Gram matrix is diagonal, and that diagonal."""
    precise = item_factors.astype(np.float64)
    axes, eigenvalues = principal_axes(precise.T @ precise)
    return np.matmul(item_factors, axes, out=aligned_zeros(*item_factors.shape)), eigenvalues


def fold_in_scratch(k: int) -> Floats:
    """Working memory for `fold_in`; one thread uses it at a time."""
    return aligned_zeros((3 * k + 4) * k)


@kernel
def fold_in(
    factors: Floats,
    diagonal: Floats,
    rows: Ints,
    boosts: Floats,
    count: int,
    scratch: Floats,
    out: Floats,
) -> None:
    """Writes x to `out`, for the distinct items `rows[:count]` with `boosts[:count]`.

    `factors` come from `eigenbasis`, with a multiple of 16 columns; `diagonal` is their
    eigenvalues plus the ridge term.
    """
    k = factors.shape[1]
    panels, system = pointer(scratch, 0), pointer(scratch, k * k)
    ridge, target = pointer(scratch, 3 * k * k), pointer(scratch, (3 * k + 1) * k)
    solution, x = pointer(scratch, (3 * k + 2) * k), pointer(out, 0)
    items, weights, vectors = pointer(rows, 0), pointer(boosts, 0), pointer(factors, 0)
    prior, size = pointer(diagonal, 0), min(count, k)
    width = (size + LANES - 1) // LANES * LANES
    clear(system, width * width)
    clear(target, k)
    if count >= k:
        for first in range(0, count, k):
            depth = min(k, count - first)
            for row in range(depth):
                vector = pointer(vectors, items[first + row] * k)
                boost = max(weights[first + row], _LEAST_BOOST)
                add_scaled(target, _ONE + boost, vector, k)
                root = broadcast(np.sqrt(boost))
                for at in range(0, k, LANES):
                    store(panels, at * k + row * LANES, root * load(vector, at))
            _add_gram(system, k, k, panels, k, depth)
        _solve(system, k, k, prior, target, panels, x)
        return
    for at in range(k):
        x[at] = _ONE / np.sqrt(prior[at])
    _pack_transposed(panels, vectors, k, items, count, x)
    for row in range(count):
        ridge[row] = _ONE / max(weights[row], _LEAST_BOOST)
        target[row] = _ONE + ridge[row]
    _add_gram(system, count, width, panels, k, k)
    _solve(system, count, width, ridge, target, panels, solution)
    for at in range(0, k, LANES):
        summed = broadcast(0)
        for row in range(count):
            summed = fma(broadcast(solution[row]), load(vectors, items[row] * k + at), summed)
        store(x, at, summed / load(prior, at))


@inline
def _pack_transposed(
    panels: Pointer, vectors: Pointer, k: int, items: Pointer, count: int, scale: Pointer
) -> None:
    """M = (vectors[items] * scale)', with zero columns to fill the last panel."""
    for first in range(0, count, LANES):
        panel = pointer(panels, first * k)
        for lane in range(LANES):
            vector = pointer(vectors, items[min(first + lane, count - 1)] * k)
            present = broadcast(first + lane < count)
            for at in range(0, k, LANES):
                store(panel, (at + lane) * LANES, load(vector, at) * load(scale, at) * present)
        for at in range(0, k, LANES):
            transpose(panel, at * LANES)


@kernel
def _add_gram(system: Pointer, size: int, width: int, panels: Pointer, k: int, depth: int) -> None:
    """system += M'M on and above the diagonal, over the first `depth` rows of M."""
    for row in range(0, size, TILE_ROWS):
        start = row // LANES * LANES
        left = pointer(panels, start * k + row - start)
        for at in range(start, width, LANES):
            tile, right = pointer(system, row * width + at), pointer(panels, at * k)
            add_product(tile, width, left, 1, LANES, right, LANES, depth)


@kernel
def _solve(
    system: Pointer,
    size: int,
    width: int,
    ridge: Pointer,
    target: Pointer,
    work: Pointer,
    x: Pointer,
) -> None:
    """Solves (system + diag(ridge)) x = target by LDL', overwriting `system` and `target`.

    `system` becomes DL' and `work` -L'. Eight rows at a time catch up with all earlier pivots in
    one product, and are then eliminated among themselves.
    """
    for first in range(0, size, TILE_ROWS):
        start, stop = first // LANES * LANES, min(first + TILE_ROWS, size)
        for at in range(start, width, LANES):
            tile, above = pointer(system, first * width + at), pointer(system, at)
            add_product(tile, width, pointer(work, first), 1, width, above, width, first)
        for pivot in range(first, stop):
            line = pointer(system, pivot * width)
            # Only rounding can take a Gram matrix's pivot below zero.
            inverse = _ONE / (max(line[pivot], np.float32(0)) + ridge[pivot])
            x[pivot] = target[pivot] * inverse
            for at in range(start, width, LANES):
                step = load(line, at) * broadcast(-inverse)
                store(work, pivot * width + at, step)
                for row in range(pivot + 1, stop):
                    place = row * width + at
                    store(system, place, fma(broadcast(line[row]), step, load(system, place)))
            add_scaled(pointer(target, start), -x[pivot], pointer(line, start), width - start)
    clear(target, width)
    for pivot in range(size - 1, -1, -1):
        summed = broadcast(0)
        for at in range(width - LANES, pivot - LANES, -LANES):
            summed = fma(load(work, pivot * width + at), load(target, at), summed)
        x[pivot] = target[pivot] = x[pivot] + total(summed)
