"""Overlapping one step of a loop with the next."""

from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import TypeVar

Value = TypeVar("Value")


def ahead(values: Iterator[Value], thread: Executor | None = None) -> Generator[Value, None, None]:
    """Makes each value, none of them None, in a thread while the caller uses the one before.

    Closing it waits for that thread. A process that calls it again and again should give one
    lasting `thread`, because the C library keeps the memory that each thread has freed.

    >>> list(ahead(iter("ab")))
    ['a', 'b']
    """
    with nullcontext(thread) if thread else ThreadPoolExecutor(1, "headrace-ahead") as helper:
        coming = helper.submit(next, values, None)
        try:
            while (value := coming.result()) is not None:
                coming = helper.submit(next, values, None)
                yield value
        finally:
            wait([coming])
