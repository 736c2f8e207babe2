"""The worker's main path, from the event topic's records to stored lists."""

import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from headrace.arrays import Longs
from headrace_stream.concurrency import StepThread, alongside
from headrace_stream.kafka.consumer import Fetched, GroupConsumer
from headrace_stream.kafka.list_topic import ListTopic
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.decode import EventDecoder
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.offsets import Offsets
from headrace_stream.worker.step import Appended, Step
from headrace_stream.worker.upkeep import Upkeep

_SPARE_SECONDS = 0.25
"""A rebalance or a stop waits no longer than this for stored lists."""
_BACKLOG_SECONDS = 2
"""How soon a worker with a backlog gets back to telling of its health."""
_BUSY_RECORDS, _BACKLOG_RECORDS = 64, 1000
"""A batch is what came during the one before, so its size shows the load."""


class _Stored(NamedTuple):
    """A batch between its append and its lists."""

    appended: Appended
    record_times: Longs
    batch: Fetched
    is_held: bool
    """Whether the decoder holds its offsets back."""


@dataclass
class EventTopic:
    """Runs what has arrived on `thread`, while the consumer fetches more."""

    decoder: EventDecoder
    step: Step
    thread: StepThread
    list_topic: ListTopic | None
    journal: JournalFollower
    metrics: WorkerMonitor
    upkeep: Upkeep

    async def process(self, consumer: GroupConsumer, offsets: Offsets) -> None:
        """Take, decode, append, learn, rank, publish, commit."""
        if self.list_topic and self.list_topic.unconfirmed:
            await self.thread.call(self.list_topic.resend_unconfirmed)
        if not (batch := await consumer.take(self.step.batch_size)):  # The group is rebalancing.
            await self.thread.call(self.step.catch_up, time.time_ns() // 1000)
            self.metrics.progressed()
        elif consumer.has_records:
            await self._work_off_backlog(consumer, offsets, batch)
        else:
            size = len(batch.records)
            _commit(consumer, await self.thread.call(self._append_and_publish, offsets, batch))
            if size < min(self.step.batch_size, _BACKLOG_RECORDS):
                await self._use_spare_time(consumer, is_busy=size >= _BUSY_RECORDS)

    async def _work_off_backlog(
        self, consumer: GroupConsumer, offsets: Offsets, first: Fetched
    ) -> None:
        """Each batch is appended while the one before is being published."""
        append, publish = partial(self._append, offsets), partial(self._publish, offsets)
        until = time.monotonic() + _BACKLOG_SECONDS
        stored = await self.thread.call(append, first)
        while consumer.has_records and time.monotonic() < until:
            if not (batch := await consumer.take(self.step.batch_size)):
                break
            ahead = await self.thread.call(
                alongside, self.thread.helper, partial(append, batch), partial(publish, stored)
            )
            _commit(consumer, stored)
            stored = ahead
        await self.thread.call(publish, stored)
        _commit(consumer, stored)

    async def _use_spare_time(self, consumer: GroupConsumer, is_busy: bool) -> None:
        """There is no backlog. A record that arrives waits for one page of lists at most."""
        until = time.monotonic() + _SPARE_SECONDS
        while not self.upkeep.pause():
            consumer.fetch_now()
            await self.thread.call(self.upkeep.work, is_busy)
            if consumer.has_records or time.monotonic() > until:
                return

    def _append_and_publish(self, offsets: Offsets, batch: Fetched) -> _Stored:
        self._publish(offsets, stored := self._append(offsets, batch))
        return stored

    def _append(self, offsets: Offsets, batch: Fetched) -> _Stored:
        """Decode and append. With no records this still checks the watermarks."""
        events, dead_letters, record_times = self.decoder.decode(batch.records)
        batch.records.clear()  # They take far more memory than their events.
        is_held = self.decoder.holding
        progress = None if is_held else offsets.appending(batch.stops)
        appended = self.step.append(events, dead_letters, progress)
        self.journal.forgotten += appended.snapshot.forgotten
        return _Stored(appended, record_times, batch, is_held)

    def _publish(self, offsets: Offsets, stored: _Stored) -> None:
        """Learn, rank and publish."""
        if self.step.publish(stored.appended) is not None:
            self.metrics.record_waits(stored.record_times)
        if not stored.is_held:
            offsets.published(stored.batch.stops)
        self.metrics.progressed()


def _commit(consumer: GroupConsumer, published: _Stored) -> None:
    if not published.is_held:
        consumer.commit_soon(published.batch)
