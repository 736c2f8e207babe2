"""One process's series. A thread deals with Redis, so that a scrape never waits for it."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import sub
from secrets import token_hex

import numpy as np
import structlog
from prometheus_client import ProcessCollector

from headrace.arrays import Floats, Longs
from headrace.settings import Settings
from headrace.store.activity import Tally
from headrace.store.store import Store
from headrace.store.workers import Process
from headrace_stream.monitoring.fleet import Clock
from headrace_stream.monitoring.item_stats import SURGE_PEOPLE, ItemStats, factor_readings
from headrace_stream.monitoring.observer import Observer, never_raises
from headrace_stream.monitoring.series import AGES, WAITS, WORK, Histograms, Reading, registry_of

log = structlog.get_logger()

REMAKE_CAUSES = "missing", "withdrawn", "outdated", "stale"
SYNC_SECONDS = 1
STALE_SECONDS = 30
"""Fleet gauges that could not be read for so long are left out."""


@dataclass(slots=True)
class Counters:
    stored: int = 0
    duplicates: int = 0
    """Events that were not stored: known ones, erased ones, links and requests to forget."""
    dead_letters: int = 0
    refused: int = 0
    skipped: int = 0
    """Records of a type that carries no item."""
    lists: int = 0
    unweighted: int = 0
    """Events of a type that has no weight."""
    unknown_types: dict[str, int] = field(default_factory=dict)
    """Those events by type. Only the first types are kept, since any browser can invent more."""
    steps: Histograms = field(
        default_factory=lambda: Histograms("stage_seconds", WORK), compare=False, repr=False
    )
    remade: Counter[str] = field(default_factory=Counter)
    """Stored lists, by cause."""
    remake_seconds: float = 0
    ages: Histograms = field(
        default_factory=lambda: Histograms("list_age_seconds", AGES), compare=False, repr=False
    )
    _shared: tuple[int, ...] = field(default=(0, 0, 0, 0), compare=False, repr=False)

    def share(self, store: Store) -> None:
        """Adds what is new to the fleet's activity. Only one thread may call it."""
        totals = self.stored, self.duplicates, self.dead_letters, self.refused
        if totals != self._shared:
            store.activity.add(Tally(*map(sub, totals, self._shared)))
            self._shared = totals


class Monitor(Observer):
    def __init__(self, settings: Settings, clock: Clock = time.time) -> None:
        super().__init__(settings, clock)
        self.counters, self.rewinds = Counters(), 0
        self._requests = Histograms("api_request_seconds", WORK)
        self._fleet_readings: tuple[float, list[Reading]] = 0, []
        self._factor_readings: tuple[Floats | None, list[Reading]] = None, []
        self._surging, self._name = "", token_hex(8)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.observe((route,), seconds)
        self.counts["api_requests_total", route, str(status)] += 1

    @never_raises
    def sync(self, store: Store, last: bool = False) -> None:
        """Hands samples to Redis, computes the fleet's figures if they are due, and reads them."""
        self.counters.share(store)
        readings = self.fleet.exchange(store, self.item_stats, last)
        self._fleet_readings = self.clock(), readings
        if last:
            return store.workers.leave(self._name)
        following = self.clock() - (self.caught_up_at or 0) < STALE_SECONDS
        is_worker, generation = isinstance(self, WorkerMonitor), self.generation
        store.workers.report(
            self._name, Process(is_worker, generation if following else None, self.store_lost)
        )

    @contextmanager
    def syncing(self, store: Store) -> Iterator[None]:
        done = threading.Event()

        def keep_syncing() -> None:
            self.sync(store)
            while not done.wait(SYNC_SECONDS):
                self.sync(store)
            self.sync(store, last=True)

        thread = threading.Thread(target=keep_syncing, name="headrace-monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(SYNC_SECONDS)  # A Redis that hangs must not hold up the exit.

    def readings(self) -> Iterator[Reading]:
        now, counters, (read_at, fleet) = self.clock(), self.counters, self._fleet_readings
        if now - read_at < STALE_SECONDS:
            yield from fleet
        for (name, *labels), count in dict(self.counts).items():
            yield Reading(name, tuple(labels), count)
        yield Reading("events_total", ("stored",), counters.stored)
        yield Reading("events_total", ("duplicate",), counters.duplicates)
        yield Reading("events_total", ("dead_letter",), counters.dead_letters)
        yield Reading("events_total", ("skipped",), counters.skipped)
        yield Reading("unknown_type_events_total", (), counters.unweighted)
        yield Reading("lists_published_total", (), counters.lists)
        yield Reading("rewinds_total", (), self.rewinds)
        for cause in REMAKE_CAUSES:
            yield Reading("lists_remade_total", (cause,), counters.remade[cause])
        yield Reading("remake_seconds_total", (), counters.remake_seconds)
        yield from counters.ages.readings()
        yield from counters.steps.readings()
        yield from self._requests.readings()
        if self.caught_up_at is not None:
            yield Reading("generation", (), self.generation)
            yield Reading("store_lost", (), int(self.store_lost))
            yield Reading("trail_lag_seconds", (), max(now - self.caught_up_at, 0))
        if item_stats := self.item_stats:
            if self._factor_readings[0] is not (norms := item_stats.norms):
                self._factor_readings = norms, [*factor_readings(norms, self.settings)]
            yield from self._factor_readings[1]
            yield self._surge(item_stats)

    def _surge(self, item_stats: ItemStats) -> Reading:
        """The item goes to the log: as a label, every id would make a series."""
        item, people = item_stats.surge()
        if people >= SURGE_PEOPLE and item != self._surging:
            self._surging = item
            log.warning("An item surges; if its users are fake, purge them", item=item)
        return Reading("surge_people", (), people)


class WorkerMonitor(Monitor):
    """Adds the series of a consumer to those of any process."""

    def __init__(self, settings: Settings, clock: Clock = time.time) -> None:
        super().__init__(settings, clock)
        self.lag = self.partitions = self.outages = 0
        self._progressed_at = clock()
        self._waits = Histograms("click_to_list_seconds", WAITS)
        self._waits.observe_all((), np.zeros(0))
        self.registry = registry_of(self.readings)
        ProcessCollector(registry=self.registry)

    def record_waits(self, record_times_ms: Longs) -> None:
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
