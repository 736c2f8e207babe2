"""Collects examples on every core. Each thread replays a span through its own copy of the signals.

The examples are the same as one thread would collect.
"""

from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

import numpy as np

from headrace.kernels.jit import cores
from headrace.training.examples import Collector, collect
from headrace.training.timeline import Timeline

MOST_ROWS = 250_000
"""The copies together have at most so many items, which bounds their memory."""


class Forks:
    def __init__(self, timeline: Timeline, windows: int) -> None:
        self._timeline, self._running = timeline, set[Future[None]]()
        self._threads = max(min(cores(), MOST_ROWS // (len(timeline.engine.items) + 1)), 1)
        self._spans = -(-self._threads // max(windows, 1))
        self._pool = ThreadPoolExecutor(self._threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self._wait(0)

    def collect(self, collectors: Collection[Collector], stop: int) -> None:
        """Starts on the examples from the timeline's position to `stop`."""
        timeline = self._timeline
        if self._threads == 1:
            return collect(collectors, timeline, stop)
        signals = {name for each in collectors for name in each.signals}
        for end in np.linspace(timeline.position, stop, self._spans + 1, dtype=int)[1:].tolist():
            self._wait(self._threads - 1)
            fork = timeline.fork(end, signals)
            self._running.add(self._pool.submit(collect, collectors, fork, end))
            timeline.advance(end)

    def _wait(self, most: int) -> None:
        while len(self._running) > most:
            done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            for each in done:
                each.result()
