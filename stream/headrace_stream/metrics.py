"""What /metrics serves. Batches are counted as arrays, and ratios worked out when scraped."""

import time
from collections.abc import Iterator
from threading import Lock

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from headrace.arrays import Longs
from headrace.model.lists import Lists
from headrace.settings.worker import WorkerSettings
from headrace_stream.coverage import ListWindow
from headrace_stream.step import Tally

_BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics(Collector):
    def __init__(self, settings: WorkerSettings) -> None:
        self.tally = Tally()
        self.lag = self.partitions = self.generation = self.outages = self.rewinds = 0
        self._window = ListWindow(settings.coverage_window, settings.list_size)
        self._waits = np.zeros(len(_BOUNDS) + 1, np.int64)
        self._waited = 0.0
        self._lock = Lock()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def observe(self, lists: Lists, record_times_ms: Longs) -> None:
        """A batch's lists are stored."""
        times = record_times_ms[record_times_ms >= 0]  # -1 means that the record has none.
        waits = np.maximum(time.time() - times / 1000, 0)
        with self._lock:
            self._waits += np.bincount(np.searchsorted(_BOUNDS, waits), minlength=len(self._waits))
            self._waited += float(waits.sum())
            self._window.add(lists, time.monotonic())

    def collect(self) -> Iterator[Metric]:
        tally, window = self.tally, self._window
        with self._lock:
            buckets = zip([*map(float, _BOUNDS), "+Inf"], self._waits.cumsum(), strict=True)
            waited = self._waited
            gauges = [
                ("cold_start_ratio", "Share of fallback lists.", window.cold_start_ratio()),
                ("catalog_coverage_ratio", "Share of known items listed.", window.coverage()),
                ("coverage_drift", "Coverage over its trailing mean, less 1.", window.drift()),
                ("coverage_window_lists", "Lists behind cold start and coverage.", len(window)),
                ("consumer_lag_records", "Records waiting in this worker's partitions.", self.lag),
                ("assigned_partitions", "Partitions that this worker holds.", self.partitions),
                ("generation", "The generation in use; 0 before any.", self.generation),
            ]
        counters = [
            ("unknown_type_events", "Events whose type has no weight.", tally.unweighted),
            ("lists_published", "Lists stored in Redis.", tally.lists),
            ("outages", "Attempts that failed and were retried.", self.outages),
            ("rewinds", "Times that Redis went back to older data.", self.rewinds),
        ]
        for name, text, value in gauges:
            yield GaugeMetricFamily(f"headrace_{name}", text, value)
        for name, text, value in counters:
            yield CounterMetricFamily(f"headrace_{name}", text, value)

        events = CounterMetricFamily("headrace_events", "Records read.", labels=["outcome"])
        events.add_metric(["stored"], tally.stored)
        events.add_metric(["duplicate"], tally.duplicates)
        events.add_metric(["dead_letter"], tally.dead_letters)
        events.add_metric(["skipped"], tally.skipped)
        yield events
        yield HistogramMetricFamily(
            "headrace_click_to_list_seconds",
            "From a record's Kafka timestamp until its user's list is stored.",
            buckets=[(str(bound), count) for bound, count in buckets],
            sum_value=waited,
        )
