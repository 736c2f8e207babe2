"""Runs `headrace compile`'s work, and prints each kernel that it has not compiled."""

import importlib
import pkgutil
from types import CodeType

from numba.core.dispatcher import Dispatcher

from headrace.ranking.kernel import rank_users
from headrace_cli.compile import compile_kernels

PACKAGES = "headrace", "headrace_stream", "headrace_batch"
NOT_FOR_SERVICES = (
    "headrace_batch.evaluation",
    "headrace_batch.distributed",  # The image has no Dask.
    "headrace.models.als.cg.sweep_rows",  # Likewise.
    "headrace.training.matrices",  # Likewise.
    "headrace.models.als.recommend",
    "headrace.models.ratings.sgd",  # A refit fits by ALS.
    "headrace.models.similarity.vote",  # A neighbour model's ratings are no signal.
)


def all_kernels():
    for package in map(importlib.import_module, PACKAGES):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not found.name.startswith(NOT_FOR_SERVICES):
                for value in vars(importlib.import_module(found.name)).values():
                    if isinstance(value, Dispatcher) and value.__module__ == found.name:
                        yield value


def names_in(code):
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(names_in, inner))


def with_callees(kernel):
    """A kernel that is loaded from the cache holds its callees, and they are never loaded."""
    yield kernel
    for name in names_in(kernel.py_func.__code__):
        callee = kernel.py_func.__globals__.get(name)
        if isinstance(callee, Dispatcher) and callee is not kernel:
            yield from with_callees(callee)


def signal_kernels():
    """The ranking kernel calls these by its arguments' types, and not by name."""
    for signals, *_ in rank_users.signatures:
        for signal in signals:
            yield from (signal.instance_class.retrieve, signal.instance_class.write)


if __name__ == "__main__":
    compile_kernels()
    kernels = set(all_kernels())
    called = [*(kernel for kernel in kernels if kernel.signatures), *signal_kernels()]
    reached = {each for kernel in called for each in with_callees(kernel)}
    print("reached", len(reached))
    for kernel in kernels - reached:
        if (name := f"{kernel.__module__}.{kernel.__name__}") not in NOT_FOR_SERVICES:
            print(name)
