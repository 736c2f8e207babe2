"""A vector of sums for each of the few items that one user's history reaches."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.data.candidates import Candidates, add_best
from headrace.data.profile import HIDDEN
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import rough_log2, rough_logs, unsigned
from headrace.kernels.simd import (
    LANES,
    Vector,
    aligned_zeros,
    broadcast,
    load,
    pointer,
    store,
    transpose,
)
from headrace.signals.shared.base import Output, tile_of


class SparseSums(NamedTuple):
    rows: Ints
    values: Floats
    """(places, LANES). Place 0 stays zero: it stands for every other item."""
    places: Ints
    """By item row: where it stands in `rows`."""
    used: Ints
    """One number: how many places are in use."""
    block: Floats
    """A tile's sums, while they are transposed."""


def empty_sums(items: int, most: int) -> SparseSums:
    """With room for `most` of so many items."""
    room, block = min(items, most) + 2, aligned_zeros(LANES, LANES)
    places, used = np.zeros(items, np.int32), np.ones(1, np.int32)
    return SparseSums(np.zeros(room, np.int32), aligned_zeros(room, LANES), places, used, block)


def log_of(floor: float) -> float:
    """The feature that `write_logs` makes of a sum of 0."""
    return float(rough_log2.py_func(floor))  # type: ignore[attr-defined]


@inline
def add_to(sums: SparseSums, row: int, used: int, amounts: Vector) -> int:
    """Returns how many places are in use then. It has no branch, as a CPU could not predict one."""
    place = sums.places[unsigned(row)]
    is_new = place == 0
    place += used * is_new
    sums.places[unsigned(row)], sums.rows[unsigned(used)] = place, row
    store(sums.values, place * LANES, load(sums.values, place * LANES) + amounts)
    return int(used + is_new)


@no_alloc
def add_highest(sums: SparseSums, candidates: Candidates, lane: int, quota: int) -> None:
    """Adds the items that are not hidden and have the highest sums in one lane."""
    values = pointer(sums.values, lane)
    for place in range(sums.used[0]):
        shown = not candidates.flags[unsigned(sums.rows[place])] & HIDDEN
        candidates.scores[place] = values[place * LANES] * np.float32(shown)
    add_best(candidates, sums.rows, sums.used[0], quota)


@inline
def write_block(block: Floats, out: Output, first: int, features: int, floor: float) -> None:
    """From a row of sums for each of a tile's candidates, writes log2(floor + each sum)."""
    transpose(block, 0)
    for at in range(0, features * LANES, LANES):
        store(tile_of(out, first), at, rough_logs(load(block, at) + broadcast(floor)))


@no_alloc
def write_logs(sums: SparseSums, rows: Ints, out: Output, features: int, floor: float) -> None:
    """Makes the first so many lanes the features of `rows`."""
    for first in range(0, len(rows), LANES):
        for lane in range(LANES):
            place = sums.places[unsigned(rows[first + lane])]
            store(sums.block, lane * LANES, load(sums.values, place * LANES))
        write_block(sums.block, out, first, features, floor)


@no_alloc
def clear_sums(sums: SparseSums) -> None:
    for place in range(1, sums.used[0]):
        sums.places[unsigned(sums.rows[place])] = 0
        store(sums.values, place * LANES, broadcast(0))
    sums.used[0] = 1
