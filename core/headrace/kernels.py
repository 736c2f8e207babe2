"""How numba kernels are compiled and spread over cores.

Kernels are serial and release the GIL, and a thread pool runs them side by side: numba's own
pool misbehaves with forks and threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Everything that lets LLVM vectorise sums, without assuming that NaN and infinity never occur.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp", "afn"}
_OPTIONS = {"nogil": True, "cache": True, "fastmath": _FAST_MATH, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compiles `function` on first use and keeps the machine code on disk."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def lean(function: Function) -> Function:
    """A kernel that cannot allocate, and so counts no references: they cost an atomic an array."""
    return cast(Function, numba.njit(_nrt=False, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A small kernel that is always compiled into its callers."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def cores() -> int:
    """How many cores this process may use."""
    return cast(int, numba.config.NUMBA_NUM_THREADS)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="headrace-kernel")


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[int, int], Result], count: int, grain: int) -> list[Result]:
    """Calls `work(start, stop)` over slices of `range(count)`, none shorter than `grain`."""
    slices = min(count // grain, 4 * cores())
    if slices < 2 or cores() == 1:
        return [work(0, count)]
    bounds = [count * index // slices for index in range(slices + 1)]
    return list(_pool().map(lambda span: work(*span), pairwise(bounds)))
