"""What the cores and the memory can do at best."""

import time
from functools import cache

import numpy as np

from headrace.kernels.jit import cores, in_parallel, kernel
from headrace.kernels.linalg import TILE_ROWS, add_product
from headrace.kernels.simd import LANES, aligned_zeros, broadcast, load, pointer, total


@cache
def peak_flops():
    """Float32 multiply-adds on numbers in the first-level cache, on every core."""
    depth, rounds = 256, 20_000

    def work(first, last):
        for _ in range(first, last):
            _multiply(aligned_zeros(3, depth * LANES), depth, rounds)

    return 2 * TILE_ROWS * LANES * depth * rounds * 8 * cores() / _best(work, 8 * cores())


@cache
def peak_bandwidth():
    """Bytes a second, reading half a gigabyte in order on every core."""
    memory = np.ones((64, 2**21), np.float32)
    return memory.nbytes / _best(lambda first, last: _read(memory[first:last]), len(memory))


def _best(work, count):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        in_parallel(work, count, 1)
        times.append(time.perf_counter() - start)
    return min(times)


@kernel
def _multiply(memory, depth, rounds):
    out, left = pointer(memory, 0), pointer(memory, depth * LANES)
    right = pointer(memory, 2 * depth * LANES)
    for _ in range(rounds):
        add_product(out, LANES, left, 1, TILE_ROWS, right, LANES, depth)


@kernel
def _read(memory):
    sums = broadcast(0)
    for at in range(0, memory.size, LANES):
        sums += load(memory, at)
    return total(sums)
