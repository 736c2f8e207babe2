"""How numba kernels are compiled and spread over cores.

Kernels are serial and release the GIL, and a thread pool runs them side by side: numba's own
pool misbehaves with forks and threads.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba

from headrace.kernels.cpus import cpu_count
from headrace.kernels.dispatch import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# No fastmath: LLVM would round differently in a freshly compiled kernel and in a cached one, and
# two processes would then learn different models from the same events.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compiles `function` on first use and keeps the machine code on disk."""
    return _compiled(function)


def no_alloc(function: Function) -> Function:
    """A kernel that cannot allocate, and so counts no references: they cost an atomic an array."""
    return _compiled(function, _nrt=False)


def inline(function: Function) -> Function:
    """A small kernel that is always compiled into its callers."""
    return _compiled(function, forceinline=True)


def calling(modules: Sequence[str]) -> Callable[[Function], Function]:
    """As `no_alloc`, for a kernel that calls those of `modules` by its arguments' types."""
    return lambda function: _compiled(function, modules, _nrt=False)


def _compiled(function: Function, callees: Sequence[str] = (), **options: bool) -> Function:
    return cast(Function, Kernel(function, callees, _OPTIONS | options))


@cache
def cores() -> int:
    """How many cores this process may use, by its affinity, CPU limit and `NUMBA_NUM_THREADS`."""
    return int(min(cpu_count(), numba.config.NUMBA_NUM_THREADS))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="headrace-kernel")


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[int, int], Result], count: int, grain: int) -> list[Result]:
    """Calls `work(start, stop)` over slices of `range(count)`, none shorter than `grain`."""
    with under_way(work, count, grain) as results:
        return list(results)


@contextmanager
def under_way(
    work: Callable[[int, int], Result], count: int, grain: int
) -> Iterator[Iterator[Result]]:
    """As `in_parallel`, but gives each result as soon as it is there. Leaving waits for all."""
    slices = min(count // grain, 4 * cores())
    if slices < 2 or cores() == 1:
        yield iter([work(0, count)])
        return
    bounds = [count * index // slices for index in range(slices + 1)]
    futures = [_pool().submit(work, *span) for span in pairwise(bounds)]
    try:
        yield (future.result() for future in futures)
    finally:
        wait(futures)


def side_by_side(first: Callable[[], None], second: Callable[[], None]) -> None:
    """Runs one job in the pool and the other here."""
    future = _pool().submit(first)
    try:
        second()
    finally:
        future.result()
