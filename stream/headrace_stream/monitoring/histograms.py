"""Histograms that take a whole batch at once, or one value in a fraction of a microsecond."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from time import perf_counter

import numpy as np

from headrace.arrays import Doubles
from headrace_stream.monitoring.series import Reading

WAITS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0)
WORK = (0.00025, 0.0005, 0.001, *WAITS[:-2])


class Histograms:
    """One for each set of labels, which only one thread may write to."""

    def __init__(self, name: str, bounds: tuple[float, ...]) -> None:
        self._name, self._bounds, self._edges = name, bounds, np.array(bounds)
        self._counts: dict[tuple[str, ...], list[int]] = defaultdict(
            lambda: [0] * (len(bounds) + 1)
        )
        self._sums: dict[tuple[str, ...], float] = defaultdict(float)

    def observe(self, labels: tuple[str, ...], seconds: float) -> None:
        self._counts[labels][bisect_left(self._bounds, seconds)] += 1
        self._sums[labels] += seconds

    def observe_all(self, labels: tuple[str, ...], seconds: Doubles) -> None:
        counts = self._counts[labels]
        for bucket, count in enumerate(np.bincount(self._edges.searchsorted(seconds)).tolist()):
            counts[bucket] += count
        self._sums[labels] += float(seconds.sum())

    def stopwatch(self, running: bool) -> Callable[[str], None]:
        """Each call records the time since the one before, under the label given."""
        last = perf_counter()

        def lap(label: str) -> None:
            nonlocal last
            began, last = last, perf_counter()
            if running:
                self.observe((label,), last - began)

        return lap

    def readings(self) -> Iterator[Reading]:
        for labels, counts in self._counts.copy().items():
            totals = list(accumulate(counts))
            for bound, total in zip([*map(str, self._bounds), "+Inf"], totals, strict=True):
                yield Reading(f"{self._name}_bucket", (*labels, bound), total)
            yield Reading(f"{self._name}_sum", labels, self._sums.get(labels, 0))
            yield Reading(f"{self._name}_count", labels, totals[-1])
