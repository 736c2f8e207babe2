"""Working through a backlog with no core idle."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Batch = TypeVar("Batch")
Half = TypeVar("Half")

BATCHES_IN_HAND = 16


def overlapped(
    batches: Sequence[Batch], begin: Callable[[Batch], Half], finish: Callable[[Half], object]
) -> None:
    """Begins each batch while the one before is being finished. Nothing runs on after an error."""
    with ThreadPoolExecutor(1, thread_name_prefix="headrace-ahead") as helper:
        begun = begin(batches[0])
        for batch in batches[1:]:
            coming = helper.submit(begin, batch)
            finish(begun)
            begun = coming.result()
        finish(begun)
