"""Reading a topic in a consumer group, and what to do when Kafka or Redis is in trouble."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import structlog

from headrace.arrays import Longs
from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.histories.watermarks import Rewound
from headrace.store.store import Store
from headrace_stream.concurrency import Backoff, StepThread, first_of, overlapped, wind_up
from headrace_stream.journal import Journal
from headrace_stream.kafka.consumer import Fetched, GroupConsumer
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.monitoring.health import Health
from headrace_stream.monitoring.worker_metrics import Metrics
from headrace_stream.worker.announce import ListTopicSender
from headrace_stream.worker.decode import Intake
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.offsets import Offsets
from headrace_stream.worker.step import Appended, Step

log = structlog.get_logger()

WATCH_SECONDS = 1
_IDLE_SECONDS = 0.25


class Consumer(ABC):
    """One stay in the group, which lasts as long as the topic does."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        topic: Topic,
        call: Callable[..., Awaitable[Any]],
        health: Health,
        journal: Journal,
    ) -> None:
        """`call` runs work on a thread."""
        self._topic, self._call, self._health = topic, call, health
        self._journal = journal
        self._feed, self._bookmarks = (
            GroupConsumer(settings),
            Offsets(store, settings.kafka_group, topic),
        )

    async def stay(self, topics: Topics) -> None:
        feed = self._feed
        try:
            await feed.start()
            self._health.block("batches", "joining the consumer group")
            self._health.clear("worker")
            watching = self._watch(topics)
            await first_of(self._run(), feed.keep_fetching(), feed.keep_committing(), watching)
        finally:
            await wind_up(feed.close())

    @abstractmethod
    def _store_all(self, batches: list[Fetched]) -> bool:
        """Runs on a thread, and gives whether their offsets may be committed."""

    async def _place(self, partitions: list[int]) -> None:
        await self._bookmarks.place(self._feed, partitions, self._call)
        # Before any record is read again, so that what was erased stays out.
        await self._journal.catch_up()

    async def _unassigned(self) -> None:
        self._health.block("batches", "waiting for the group to assign partitions")

    def _failed(self, outage: Outage) -> None:
        self._health.block("batches", str(outage))

    async def _topic_found(self) -> None:
        self._health.clear("kafka")

    async def _run(self) -> None:
        feed, backoff = self._feed, Backoff()
        while True:
            self._health.pulse()
            try:
                if feed.partitions is not None and not feed.placed:
                    await self._place(feed.partitions)
                if feed.partitions is not None and feed.placed:
                    await asyncio.shield(self._next_batches())  # Stopping lets them finish.
                    self._health.clear("batches")
                    backoff.reset()
                else:
                    await self._unassigned()
                await feed.wait(_IDLE_SECONDS)
            except Rewound:
                log.warning(
                    "Redis went back to older data; imports and refits may be lost",
                    topic=self._topic.name,
                )
                self._bookmarks.behind = True
                feed.unplace()
            except Outage as outage:
                self._failed(outage)
                feed.unplace()
                await asyncio.sleep(backoff.after(outage))

    async def _next_batches(self) -> None:
        feed = self._feed
        async with feed.busy:
            if feed.placed:
                epoch, batches = feed.epoch, await feed.take()
                # The only place where offsets become fit to commit: after everything is stored.
                if await self._call(self._store_all, batches) and feed.epoch == epoch:
                    feed.finished = batches[-1].stops

    async def _watch(self, topics: Topics) -> None:
        """Returns when the topic has been deleted."""
        name = self._topic.name
        while True:
            try:
                if not (found := await topics.find(name)) or found.id != self._topic.id:
                    log.error("The topic was deleted; a new one is read from its start", topic=name)
                    self._feed.unplace()
                    self._feed.finished = {}  # These offsets mean nothing in the next topic.
                    return
                await self._topic_found()
            except Outage as outage:
                self._health.block("kafka", str(outage))
            await asyncio.sleep(WATCH_SECONDS)


class _Begun(NamedTuple):
    appended: Appended
    record_times: Longs
    stops: dict[int, int] | None
    """None while the intake holds offsets back."""


class EventConsumer(Consumer):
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
        announcer: ListTopicSender | None,
        journal: JournalFollower,
    ) -> None:
        super().__init__(store, settings, topic, thread.call, health, journal)
        self._forgotten = journal.forgotten
        self._metrics, self._step, self._announcer = metrics, step, announcer
        self._intake = Intake(store, settings, metrics.counters)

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
