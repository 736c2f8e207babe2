"""What happens to one batch, whether it came from Kafka or a file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import structlog

from headrace.data.lists import Lists
from headrace.data.query import Query
from headrace.data.weights import are_unknown
from headrace.events.batch import Events
from headrace.settings import Settings
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.snapshot import Snapshot, StampedSnapshot
from headrace.store.histories.watermarks import Progress
from headrace.store.lists.lists import Published
from headrace.store.samples import PUBLISHED
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.monitoring.observer import Observer
from headrace_stream.worker.stored_placement import StoredPlacement
from headrace_stream.worker.warmup import warm_kernels

log = structlog.get_logger()

Clock = Callable[[Events, int], int]
"""The engine's `now`, from a batch and the time of its arrival, in Unix microseconds."""

Announce = Callable[[list[str], Published], None]
"""Takes users' lists to somewhere besides Redis."""

_TYPES_NAMED = 100
_SAFE_BATCH, _HISTORY_ROWS = 1000, 500_000
"""A batch's memory goes by its users' histories, so a larger one may bring in only so many rows."""


def arrival_clock(events: Events, arrival: int) -> int:
    return arrival


class Appended(NamedTuple):
    snapshot: StampedSnapshot
    updates: bytes | None
    now: int


class Step:
    """`append`, `learn`, `publish`. After an `Outage`, running the same batch again is safe.

    One thread may append the next batch while another publishes.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        counters: Counters,
        clock: Clock = arrival_clock,
        announce: Announce | None = None,
        observer: Observer | None = None,
        placement: StoredPlacement | None = None,
        live: LiveEngine | None = None,
    ) -> None:
        self._store = store
        self._settings = settings
        self.placement = placement or StoredPlacement(settings, store.placements.read().current)
        self._counters = counters
        self._clock = clock
        self._announce = announce
        self._observer = observer
        self.batch_size = min(_SAFE_BATCH, settings.batch_size)
        """The most events that the next batch should have."""
        store.outcomes.begin()
        self.live = live or LiveEngine(store, settings, checkpoints=False)
        self.live.take_checkpoints(store)
        warm_kernels(self.live.engine, settings)

    def run(self, events: Events, progress: Progress | None = None) -> Appended:
        """All three, for a caller that has one batch at a time."""
        appended = self.append(events, (), progress)
        self.publish(self.learn(appended))
        return appended

    def append(
        self, events: Events, dead_letters: Sequence[DeadLetter], progress: Progress | None = None
    ) -> Appended:
        """Stores the batch, and builds the engine's updates from it."""
        lap = self._counters.steps.stopwatch(running=events.total > 0)
        snapshot = self._store.histories.append(events, progress, dead_letters)
        stored = int(np.count_nonzero(snapshot.histories.fresh))
        self._count(events, stored, dead_letters)
        fitting = _HISTORY_ROWS * len(events) // max(len(snapshot.histories.item), 1)
        self.batch_size = min(max(fitting, _SAFE_BATCH), self._settings.batch_size)
        # Also for duplicates: a crash may have come between their append and their credit.
        self._store.outcomes.credit(events, snapshot)
        updates = (
            self.live.engine.updates_from(snapshot.histories, events.names) if stored else None
        )
        packed = updates.pack() if updates else None
        lap("append")
        return Appended(snapshot, packed, self._clock(events, snapshot.now))

    def learn(self, appended: Appended) -> Appended:
        """Brings the engine up to date with this batch, and with those of other workers."""
        snapshot, updates, now = appended
        if self._observer and snapshot.users:
            query = self.placement.resolved
            self._observer.arrived(self._store, self.live.engine, snapshot, query, now)
        lap = self._counters.steps.stopwatch(running=bool(snapshot.users))
        # The engine learns from the trail alone, this worker's own entries among the others'.
        if updates:
            self._store.trail.add(snapshot.stamp, updates)
        self.catch_up(now)
        lap("learn")
        return appended

    def publish(self, appended: Appended) -> Lists | None:
        """Ranks and stores a list for each of the batch's users."""
        live, observer, (snapshot, _, now) = self.live, self._observer, appended
        lap = self._counters.steps.stopwatch(running=bool(snapshot.users))
        listed = snapshot.joined or snapshot
        if not listed.users:
            return None

        # Duplicates get a list too: a crash may have come between their append and their list.
        lists, published = self._rank_and_publish(listed, now)
        lap("publish")
        if self._announce:
            self._announce(listed.users, published)
            lap("announce")
        stored = np.flatnonzero(published.stored).tolist()
        self._counters.lists += len(stored)
        if observer:
            observer.record_lists(PUBLISHED, live.engine, lists, listed.histories, stored)
        return lists

    def catch_up(self, now: int) -> None:
        self.live.catch_up()
        if self._observer:
            self._observer.caught_up(self.live, now)

    def close(self) -> None:
        self.live.close()

    def _rank_and_publish(self, snapshot: Snapshot, now: int) -> tuple[Lists, Published]:
        store, live, placement = self._store, self.live, self.placement
        engine, model = live.engine, (live.generation, live.promotion)
        placement.follow(live.placements)
        queries = placement.queries(snapshot.users)
        labels = placement.labels(store, snapshot.users, live.generation)
        if not isinstance(queries, Query):
            lists = engine.recommend(snapshot.histories, queries, now)
            return lists, store.lists.publish(snapshot, lists, *model, None, labels)
        with engine.ranking(engine.encode(snapshot.histories), queries, now) as (lists, ready):
            return lists, store.lists.publish(snapshot, lists, *model, ready, labels)

    def _count(self, events: Events, stored: int, dead_letters: Sequence[DeadLetter]) -> None:
        counters = self._counters
        counters.stored += stored
        counters.duplicates += events.total - stored
        if dead_letters:
            counters.dead_letters += len(dead_letters)
            origin, _, reason, *_ = dead_letters[0]
            log.warning("Dead letters", count=len(dead_letters), first=origin, reason=reason)
        unweighted = are_unknown(events.kind, self._settings)
        unknown = events.kind[unweighted]
        if not len(unknown):
            return
        counters.unweighted += len(unknown)
        for key, count in zip(*np.unique(unknown, return_counts=True), strict=True):
            kind = events.names[int(key)]
            if kind in counters.unknown_types:
                counters.unknown_types[kind] += int(count)
            elif len(counters.unknown_types) < _TYPES_NAMED:
                counters.unknown_types[kind] = int(count)
                log.warning("Unknown event type, stored at weight 0; add it to weights", type=kind)
