"""Improves each row's factors by conjugate gradients, with the other side held fixed.

In the eigenbasis of the fixed side's Gram matrix a row x with entries Y and boosts b solves

    A x = Y'(1 + b),    A = D + Y'BY,    D = diag(eigenvalues + ridge).

D is also the preconditioner (Takács, Pilászy and Tikk, 2011, describe the unrotated method).
"""

import numpy as np

from headrace.arrays import Floats, Single
from headrace.kernels.jit import inline, kernel
from headrace.kernels.linalg import add_scaled, clear
from headrace.kernels.simd import (
    LANES,
    Pointer,
    broadcast,
    fma,
    load,
    pointer,
    prefetch,
    row_totals,
    store,
    total,
)
from headrace.models.als.dense import BLOCK, add_block_gram, rotate_block
from headrace.models.base import Csr

# From a warm start, a third step gains less than it costs.
STEPS = 2
_ZERO, _ONE = np.float32(0), np.float32(1)
SOLVED = np.float32(1e-24)
# How many entries ahead the fixed side's vectors are fetched. A matrix has so many spare ones.
LOOKAHEAD = 32
# A row's vectors stay in cache between passes up to about this many numbers.
_CACHED = 1 << 16
_FIRST_SO_MANY = np.repeat(np.array([1, 0], np.float32), LANES)


@kernel
def improve_rows(
    factors: Floats,
    start: int,
    stop: int,
    scratch: Floats,
    gram: Floats,
    rows: Csr,
    ridges: Floats,
    fixed: Floats,
    rotation: Floats,
    eigenvalues: Floats,
    shape: tuple[int, ...],
) -> None:
    """Rotates and improves factors[start:stop], and adds their Gram matrix to `gram`.

    `shape` has an element for each vector of a row. A tuple's length is part of its type, so each
    rank gets code of its own with the loops over factors unrolled.
    """
    k = len(shape) * LANES
    work, vectors, spectrum = pointer(scratch, 0), pointer(fixed, 0), pointer(eigenvalues, 0)
    starts, ridge = pointer(rows.starts, 0), pointer(ridges, 0)
    all_columns, all_boosts = pointer(rows.columns, 0), pointer(rows.values, 0)
    own, axes, sums = pointer(factors, 0), pointer(rotation, 0), pointer(gram, 0)
    for first in range(start, stop, BLOCK):
        block = pointer(own, first * k)
        rotate_block(block, k, axes, work)
        for row in range(first, min(first + BLOCK, stop)):
            x, count = pointer(own, row * k), starts[row + 1] - starts[row]
            columns, boosts = pointer(all_columns, starts[row]), pointer(all_boosts, starts[row])
            if count:
                _improve(x, shape, vectors, columns, boosts, count, spectrum, ridge[row], work)
            else:
                clear(x, k)
        add_block_gram(block, block, k, sums)


@kernel
def sweep_rows(
    vectors: Floats,
    first: int,
    rows: Csr,
    fixed: Floats,
    shape: tuple[int, ...],
    target: Single,
    sums: Floats,
    curves: Floats,
    scratch: Floats,
) -> None:
    """One pass of `improve_rows`, for rows from `first` on whose other entries are elsewhere.

    For each row's vector v it leaves v'Y'BYv in `curves`, and adds Y'(BYv - target * (1 + b))
    to `sums`, unless that is empty.
    """
    k, add = len(shape) * LANES, len(sums) > 0
    others, dots = pointer(fixed, 0), pointer(scratch, 0)
    for at in range(len(vectors)):
        start = rows.starts[first + at]
        count = rows.starts[first + at + 1] - start
        columns, boosts = pointer(rows.columns, start), pointer(rows.values, start)
        v, out = pointer(vectors, at * k), pointer(sums, at * k)
        curves[at] = _sweep(v, shape, others, columns, boosts, count, target, True, add, out, dots)


@inline
def _improve(
    x: Pointer,
    shape: tuple[int, ...],
    fixed: Pointer,
    columns: Pointer,
    boosts: Pointer,
    count: int,
    eigenvalues: Pointer,
    ridge: float,
    work: Pointer,
) -> None:
    """Takes STEPS preconditioned conjugate-gradient steps from x."""
    k = len(shape) * LANES
    gradient, direction, product = work, pointer(work, k), pointer(work, 2 * k)
    diagonal, scaled, dots = pointer(work, 3 * k), pointer(work, 4 * k), pointer(work, 5 * k)
    for at in range(0, k, LANES):
        store(diagonal, at, load(eigenvalues, at) + broadcast(ridge))
        store(gradient, at, load(diagonal, at) * load(x, at))
        store(direction, at, broadcast(0))
    _sweep(x, shape, fixed, columns, boosts, count, _ONE, True, True, gradient, dots)
    previous = _ONE
    for step in range(STEPS):
        sums = broadcast(0)
        for at in range(0, k, LANES):
            store(scaled, at, load(gradient, at) / load(diagonal, at))
            sums = fma(load(scaled, at), load(gradient, at), sums)
        size = total(sums)
        if size < SOLVED:
            return
        keep, sums = broadcast(size / previous), broadcast(0)
        for at in range(0, k, LANES):
            heading = keep * load(direction, at) - load(scaled, at)
            store(direction, at, heading)
            store(product, at, load(diagonal, at) * heading)
            sums = fma(heading, load(product, at), sums)
        # The last step needs only its length, not the gradient after it.
        more, fetch = step + 1 < STEPS, count * k > _CACHED
        curve = _sweep(
            direction, shape, fixed, columns, boosts, count, _ZERO, fetch, more, product, dots
        )
        length, previous = size / (total(sums) + curve), size
        add_scaled(x, length, direction, k)
        add_scaled(gradient, length, product, k)


@inline
def _sweep(
    v: Pointer,
    shape: tuple[int, ...],
    fixed: Pointer,
    columns: Pointer,
    boosts: Pointer,
    count: int,
    target: Single,
    fetch: bool,
    add: bool,
    out: Pointer,
    dots: Pointer,
) -> Single:
    """Returns v'Y'BYv and, if `add`, does out += Y'(BYv - target * (1 + b)).

    Entries go 16 at a time, so that their dot products and weights make one vector.
    """
    k, curve, goal = len(shape) * LANES, broadcast(0), broadcast(target)
    for first in range(0, count, LANES):
        group, entries = pointer(columns, first), min(LANES, count - first)
        for entry in range(entries):
            y, products = pointer(fixed, group[entry] * k), broadcast(0)
            for at in range(0, k, LANES):
                if fetch:
                    prefetch(fixed, group[entry + LOOKAHEAD] * k + at)
                products = fma(load(y, at), load(v, at), products)
            store(dots, entry * LANES, products)
        scores = row_totals(dots, 0) * load(_FIRST_SO_MANY, LANES - entries)
        weights = load(boosts, first) * (scores - goal) - goal
        curve = fma(weights, scores, curve)
        if add:
            store(dots, 0, weights)
            for at in range(0, k, LANES):
                even, odd = load(out, at), broadcast(0)
                for entry in range(entries):
                    even, odd = (
                        odd,
                        fma(broadcast(dots[entry]), load(fixed, group[entry] * k + at), even),
                    )
                store(out, at, even + odd)
    return total(curve)
