"""The consumer of events: it takes batches from the feed through the step."""

import time
from typing import NamedTuple

from headrace.arrays import Longs
from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.announcing import Announcer
from headrace_stream.consuming import Consumer
from headrace_stream.health import Health
from headrace_stream.intake import Intake
from headrace_stream.journal_follower import JournalFollower
from headrace_stream.kafka.feed import Fetched
from headrace_stream.kafka.topics import Topic
from headrace_stream.metrics import Metrics
from headrace_stream.overlap import overlapped
from headrace_stream.step import Appended, Step
from headrace_stream.step_thread import StepThread


class _Begun(NamedTuple):
    appended: Appended
    record_times: Longs
    stops: dict[int, int] | None
    """None while the intake holds offsets back."""


class Batches(Consumer):
    """Runs what has arrived on `thread`, while the feed gathers more."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        topic: Topic,
        thread: StepThread,
        health: Health,
        metrics: Metrics,
        step: Step,
        announcer: Announcer | None,
        journal: JournalFollower,
    ) -> None:
        super().__init__(store, settings, topic, thread.call, health, journal)
        self._forgotten = journal.forgotten
        self._metrics, self._step, self._announcer = metrics, step, announcer
        self._intake = Intake(store, settings, metrics.tally)

    def _store_all(self, batches: list[Fetched]) -> bool:
        overlapped(batches, self._append, self._publish)
        return not self._intake.holding

    def _append(self, batch: Fetched) -> _Begun:
        """With no records this still checks the watermarks."""
        events, dead_letters, record_times = self._intake.read(batch.records)
        stops = None if self._intake.holding else batch.stops
        progress = None if stops is None else self._bookmarks.appending(stops)
        appended = self._step.append(events, dead_letters, progress)
        self._forgotten += appended.snapshot.forgotten
        return _Begun(appended, record_times, stops)

    def _publish(self, begun: _Begun) -> None:
        if self._step.publish(begun.appended) is not None:
            self._metrics.observe(begun.record_times)
        if begun.stops is not None:
            self._bookmarks.published(begun.stops)
        self._metrics.progressed()

    async def _place(self, partitions: list[int]) -> None:
        epoch = self._feed.epoch
        if self._announcer:
            await self._call(self._announcer.mend)
        if self._feed.epoch == epoch:
            await super()._place(partitions)
            self._metrics.rewinds += self._bookmarks.behind
            self._bookmarks.behind = False

    async def _unassigned(self) -> None:
        await super()._unassigned()
        self._metrics.partitions = len(self._feed.partitions or ())
        await self._call(self._step.catch_up, time.time_ns() // 1000)
        self._metrics.progressed()

    def _failed(self, outage: Outage) -> None:
        super()._failed(outage)
        self._metrics.outages += 1

    async def _topic_found(self) -> None:
        self._metrics.partitions = len(self._feed.partitions or ())
        self._metrics.lag = await self._feed.lag()
        await super()._topic_found()
