"""A worker's series: those of any process, and those of a consumer."""

import time
from collections.abc import Iterator

import numpy as np
from prometheus_client import ProcessCollector

from headrace.arrays import Longs
from headrace.settings import Settings
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.monitoring.sampling import Clock
from headrace_stream.monitoring.series import WAITS, Histograms, Reading, registry_of


class Metrics(Monitor):
    def __init__(self, settings: Settings, clock: Clock = time.time) -> None:
        super().__init__(settings, clock)
        self.lag = self.partitions = self.outages = 0
        self._progressed_at = clock()
        self._waits = Histograms("click_to_list_seconds", WAITS)
        self._waits.observe_all((), np.zeros(0))
        self.registry = registry_of(self.readings)
        ProcessCollector(registry=self.registry)

    def observe(self, record_times_ms: Longs) -> None:
        """A batch's lists are stored."""
        times = record_times_ms[record_times_ms >= 0]  # -1 means that the record has none.
        self._waits.observe_all((), np.maximum(self.clock() - times / 1000, 0))

    def progressed(self) -> None:
        self._progressed_at = self.clock()

    def readings(self) -> Iterator[Reading]:
        yield from super().readings()
        yield from self._waits.readings()
        yield Reading("consumer_lag_records", (), self.lag)
        yield Reading("assigned_partitions", (), self.partitions)
        yield Reading("last_progress_timestamp_seconds", (), self._progressed_at)
        yield Reading("outages_total", (), self.outages)
