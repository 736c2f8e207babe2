"""Improves each row's factors by conjugate gradients, with the other side held fixed.

In the eigenbasis of the fixed side's Gram matrix a row x with entries Y and boosts b solves

    A x = Y'(1 + b),    A = D + Y'BY,    D = diag(eigenvalues + ridge).

D is also the preconditioner (Takács, Pilászy and Tikk, 2011, describe the unrotated method).
"""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs
from headrace.kernels import inline, kernel
from headrace.model.als.dense import BLOCK, add_block_gram, rotate_block
from headrace.model.simd import (
    LANES,
    Pointer,
    broadcast,
    fma,
    load,
    pointer,
    prefetch,
    store,
    total,
)
from headrace.model.tiles import add_scaled, clear

# From a warm start, a third step gains less than it costs.
STEPS = 2
_ZERO, _ONE = np.float32(0), np.float32(1)
_SOLVED = np.float32(1e-24)
# How many entries ahead the fixed side's vectors are fetched.
LOOKAHEAD = 32
# A row's vectors stay in cache between passes up to about this many numbers.
_CACHED = 1 << 16


class Rows(NamedTuple):
    """One side's view of the matrix, in CSR form. `columns` has LOOKAHEAD spare entries."""

    starts: Longs
    columns: Ints
    boosts: Floats
    ridges: Floats


@kernel
def improve_rows(
    factors: Floats,
    start: int,
    stop: int,
    scratch: Floats,
    gram: Floats,
    rows: Rows,
    fixed: Floats,
    rotation: Floats,
    eigenvalues: Floats,
) -> None:
    """Rotates and improves factors[start:stop], and adds their Gram matrix to `gram`."""
    k = factors.shape[1]
    work, vectors, spectrum = pointer(scratch, 0), pointer(fixed, 0), pointer(eigenvalues, 0)
    starts, ridges = pointer(rows.starts, 0), pointer(rows.ridges, 0)
    all_columns, all_boosts = pointer(rows.columns, 0), pointer(rows.boosts, 0)
    own, axes, sums = pointer(factors, 0), pointer(rotation, 0), pointer(gram, 0)
    for first in range(start, stop, BLOCK):
        block = pointer(own, first * k)
        rotate_block(block, k, axes, work)
        for row in range(first, min(first + BLOCK, stop)):
            x, count = pointer(own, row * k), starts[row + 1] - starts[row]
            columns, boosts = pointer(all_columns, starts[row]), pointer(all_boosts, starts[row])
            if count:
                _improve(x, k, vectors, columns, boosts, count, spectrum, ridges[row], work)
            else:
                clear(x, k)
        add_block_gram(block, block, k, sums)


@inline
def _improve(
    x: Pointer,
    k: int,
    fixed: Pointer,
    columns: Pointer,
    boosts: Pointer,
    count: int,
    eigenvalues: Pointer,
    ridge: float,
    work: Pointer,
) -> None:
    """Takes STEPS preconditioned conjugate-gradient steps from x."""
    gradient, direction, product = work, pointer(work, k), pointer(work, 2 * k)
    diagonal, scaled = pointer(work, 3 * k), pointer(work, 4 * k)
    for at in range(0, k, LANES):
        store(diagonal, at, load(eigenvalues, at) + broadcast(ridge))
        store(gradient, at, load(diagonal, at) * load(x, at))
        store(direction, at, broadcast(0))
    _sweep(x, k, fixed, columns, boosts, count, _ONE, True, True, gradient)
    previous = _ONE
    for step in range(STEPS):
        sums = broadcast(0)
        for at in range(0, k, LANES):
            store(scaled, at, load(gradient, at) / load(diagonal, at))
            sums = fma(load(scaled, at), load(gradient, at), sums)
        size = total(sums)
        if size < _SOLVED:
            return
        keep, sums = broadcast(size / previous), broadcast(0)
        for at in range(0, k, LANES):
            heading = keep * load(direction, at) - load(scaled, at)
            store(direction, at, heading)
            store(product, at, load(diagonal, at) * heading)
            sums = fma(heading, load(product, at), sums)
        # The last step needs only its length, not the gradient after it.
        more, fetch = step + 1 < STEPS, count * k > _CACHED
        curve = _sweep(direction, k, fixed, columns, boosts, count, _ZERO, fetch, more, product)
        length, previous = size / (total(sums) + curve), size
        add_scaled(x, length, direction, k)
        add_scaled(gradient, length, product, k)


@inline
def _sweep(
    v: Pointer,
    k: int,
    fixed: Pointer,
    columns: Pointer,
    boosts: Pointer,
    count: int,
    target: np.floating,
    fetch: bool,
    add: bool,
    out: Pointer,
) -> np.floating:
    """Returns v'Y'BYv and, if `add`, does out += Y'(BYv - target * (1 + b)).

    Four entries go at a time; those past the end repeat the last with a weight of zero.
    """
    curve, last = _ZERO, count - 1
    for i in range(0, count, 4):
        if fetch:
            for ahead in range(i + LOOKAHEAD, min(i + 4, count) + LOOKAHEAD):
                for at in range(0, k, LANES):
                    prefetch(fixed, columns[ahead] * k + at)
        y0 = pointer(fixed, columns[i] * k)
        y1 = pointer(fixed, columns[min(i + 1, last)] * k)
        y2 = pointer(fixed, columns[min(i + 2, last)] * k)
        y3 = pointer(fixed, columns[min(i + 3, last)] * k)
        s0 = s1 = s2 = s3 = broadcast(0)
        for at in range(0, k, LANES):
            part = load(v, at)
            s0, s1 = fma(load(y0, at), part, s0), fma(load(y1, at), part, s1)
            s2, s3 = fma(load(y2, at), part, s2), fma(load(y3, at), part, s3)
        d0, d1, d2, d3 = total(s0), total(s1), total(s2), total(s3)
        w0 = boosts[i] * (d0 - target) - target
        w1 = boosts[i + 1] * (d1 - target) - target if i + 1 < count else _ZERO
        w2 = boosts[i + 2] * (d2 - target) - target if i + 2 < count else _ZERO
        w3 = boosts[i + 3] * (d3 - target) - target if i + 3 < count else _ZERO
        curve += w0 * d0 + w1 * d1 + w2 * d2 + w3 * d3
        if add:
            for at in range(0, k, LANES):
                pair = broadcast(w0) * load(y0, at) + broadcast(w1) * load(y1, at)
                other = broadcast(w2) * load(y2, at) + broadcast(w3) * load(y3, at)
                store(out, at, load(out, at) + (pair + other))
    return curve
