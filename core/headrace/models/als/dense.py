"""Products of a block of factor rows, done while the block is in cache.

These stand in for BLAS, whose threads would fight the pool's and whose sums depend on how many
threads it has.
"""

from headrace.arrays import Array, Floats
from headrace.kernels.jit import kernel
from headrace.kernels.linalg import TILE_ROWS, add_product, add_scaled, clear
from headrace.kernels.simd import LANES, Pointer, aligned_zeros, load, pointer, prefetch, store

BLOCK = 32


def pack_rotation(axes: Array, width: int) -> Floats:
    """`axes`, padded with zeros to width x width and cut into panels of 16 columns."""
    square, panels = aligned_zeros(width, width), aligned_zeros(width // LANES, width, LANES)
    square[: len(axes), : len(axes)] = axes
    panels[:] = square.reshape(width, -1, LANES).swapaxes(0, 1)
    return panels


@kernel
def rotate_block(block: Pointer, k: int, rotation: Pointer, scratch: Pointer) -> None:
    """block = block @ rotation, by way of BLOCK * k numbers of scratch."""
    for at in range(0, BLOCK * k, LANES):
        store(scratch, at, load(block, at))
    clear(block, BLOCK * k)
    upcoming = BLOCK * k
    for at in range(0, k, LANES):
        panel = pointer(rotation, at * k)
        for row in range(0, BLOCK * k, TILE_ROWS * k):
            for _ in range(TILE_ROWS):
                prefetch(block, upcoming)
                upcoming += LANES
            add_product(pointer(block, row + at), k, pointer(scratch, row), k, 1, panel, LANES, k)


@kernel
def add_block_gram(block: Pointer, weighted: Pointer, k: int, gram: Pointer) -> None:
    """gram += block' @ weighted, on and above the diagonal."""
    for row in range(0, k, TILE_ROWS):
        for at in range(row // LANES * LANES, k, LANES):
            tile = pointer(gram, row * k + at)
            add_product(tile, k, pointer(block, row), 1, k, pointer(weighted, at), k, BLOCK)


@kernel
def rotate(factors: Floats, start: int, stop: int, scratch: Floats, rotation: Floats) -> None:
    """factors[start:stop] @= rotation, in whole blocks."""
    k = factors.shape[1]
    for first in range(start, stop, BLOCK):
        rotate_block(pointer(factors, first * k), k, pointer(rotation, 0), pointer(scratch, 0))


@kernel
def add_gram(
    factors: Floats, start: int, stop: int, scratch: Floats, gram: Floats, weights: Floats
) -> None:
    """gram += the sum over rows start:stop of weight * x x', on and above the diagonal."""
    k, weighted = factors.shape[1], pointer(scratch, 0)
    for first in range(start, stop, BLOCK):
        block = pointer(factors, first * k)
        clear(weighted, BLOCK * k)
        for row in range(min(BLOCK, stop - first)):
            add_scaled(pointer(scratch, row * k), weights[first + row], pointer(block, row * k), k)
        add_block_gram(block, weighted, k, pointer(gram, 0))
