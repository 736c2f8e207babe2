"""The worker's main path, from the event topic's records to stored lists."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import structlog

from headrace.arrays import Longs
from headrace.kernels.threads import ahead
from headrace.settings import Settings
from headrace_stream.concurrency import StepThread
from headrace_stream.kafka.consumer import Fetched, GroupConsumer
from headrace_stream.kafka.list_topic import ListTopic
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.monitoring.health import Health
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.decode import EventDecoder
from headrace_stream.worker.group_loop import GroupLoop
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.offsets import Offsets
from headrace_stream.worker.remake import Remaker
from headrace_stream.worker.step import Appended, Step
from headrace_stream.worker.upkeep import Upkeep

log = structlog.get_logger()

_SPARE_SECONDS = 0.25
"""A rebalance or a stop waits no longer than this for stored lists."""
_BACKLOG_SECONDS = 2
"""How soon a worker with a backlog gets back to reporting its health."""
_BACKLOG_RECORDS = 1000
"""A batch is what came during the one before, so its size shows the load."""
_EMPTY_SECONDS = 0.2
"""How often a batch with no records is run, to find a rewind or another worker's updates."""


class _Stored(NamedTuple):
    """A batch between its append and its lists."""

    appended: Appended
    record_times: Longs
    batch: Fetched
    may_commit: bool
    """False while the decoder doubts that the settings fit the topic."""


class EventTopic(GroupLoop):
    """Batches run on `thread`, while the event loop fetches more and answers Kafka's heartbeats."""

    def __init__(
        self,
        settings: Settings,
        follower: JournalFollower,
        health: Health,
        metrics: WorkerMonitor,
        step: Step,
        thread: StepThread,
        list_topic: ListTopic | None,
    ) -> None:
        super().__init__(settings, follower, health, metrics)
        self._step, self._thread, self._list_topic = step, thread, list_topic
        self._decoder = EventDecoder(self.store, settings, metrics.counters)
        remaker = Remaker(self.store, step.live, step.placement, list_topic)
        self._upkeep = Upkeep(remaker, settings.remake_share, metrics.counters)
        self._loop, self._ran_at = asyncio.get_running_loop(), 0.0

    def _run(self, consumer: GroupConsumer, offsets: Offsets, first: Fetched, more: bool) -> None:
        """The path of every event: append, learn, publish, and only then commit.

        With `more` records waiting, the next batch is appended while this one is published.
        """
        batches = self._backlog(consumer, first) if more else [first]
        appends = (self._append(offsets, batch) for batch in batches)
        with closing(ahead(appends, self._thread.helper) if more else appends) as stored:
            for appended, record_times, batch, may_commit in stored:
                self._step.learn(appended)
                if self._step.publish(appended) is not None:
                    self.metrics.record_waits(record_times)
                if may_commit:
                    offsets.published(batch.stops)
                    self._loop.call_soon_threadsafe(consumer.commit_soon, batch)
                self.metrics.progressed()

    def _append(self, offsets: Offsets, batch: Fetched) -> _Stored:
        """Decodes and appends. With no records this still checks the watermarks."""
        events, dead_letters, record_times = self._decoder.decode(batch.records)
        batch.records.clear()  # They take far more memory than their events.
        may_commit = not self._decoder.holding
        progress = offsets.appending(batch.stops) if may_commit else None
        appended = self._step.append(events, dead_letters, progress)
        self.follower.forgotten += appended.snapshot.forgotten
        return _Stored(appended, record_times, batch, may_commit)

    def _backlog(self, consumer: GroupConsumer, first: Fetched) -> Iterator[Fetched]:
        batch: Fetched | None = first
        until = time.monotonic() + _BACKLOG_SECONDS
        while batch:
            yield batch
            if not consumer.has_records or time.monotonic() > until:
                return
            taking = consumer.take(self._step.batch_size)
            batch = asyncio.run_coroutine_threadsafe(taking, self._loop).result()

    async def process(self, consumer: GroupConsumer, offsets: Offsets) -> None:
        if self._list_topic and self._list_topic.is_in_doubt:
            await self._thread.call(self._list_topic.resend_doubtful)
        if not (batch := await consumer.take(self._step.batch_size)):  # The group is rebalancing.
            await self._thread.call(self._step.catch_up, time.time_ns() // 1000)
            self.metrics.progressed()
            return
        size, more, began = len(batch.records), consumer.has_records, time.monotonic()
        if size or began > self._ran_at + _EMPTY_SECONDS:
            await self._thread.call(self._run, consumer, offsets, batch, more)
            self._ran_at = began
        if size:
            self._upkeep.note_batch(began)
        if not more and size < min(self._step.batch_size, _BACKLOG_RECORDS):
            await self._use_spare_time(consumer)

    async def _use_spare_time(self, consumer: GroupConsumer) -> None:
        """Remakes stored lists. A record that arrives waits for one page of them at most."""
        until = time.monotonic() + _SPARE_SECONDS
        while not self._upkeep.pause():
            consumer.fetch_now()
            await self._thread.call(self._upkeep.work)
            if consumer.has_records or time.monotonic() > until:
                return

    def pause(self) -> float:
        return min(self._upkeep.pause(), super().pause())

    async def find_topic(self, topics: Topics) -> Topic:
        """Waits for it: a topic that a typing error had created would stay empty unnoticed."""
        name, told = self.settings.kafka_topic, False
        while not (topic := await topics.find(name)):
            self.health.heartbeat()
            self.health.block("worker", f"waiting for the topic {name} to be created")
            if not told:
                log.warning("The topic does not exist yet; waiting for it", topic=name)
                told = True
            await asyncio.sleep(0.5)
        return topic
