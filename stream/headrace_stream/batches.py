"""The loop between the feed and the step, and what it does when either is in trouble."""

import asyncio
import time
from typing import NamedTuple

import structlog

from headrace.arrays import Longs
from headrace.errors import Outage
from headrace.store.watermarks import Rewound
from headrace_stream.announcing import Announcer
from headrace_stream.backoff import Backoff
from headrace_stream.bookmarks import Bookmarks
from headrace_stream.health import Health
from headrace_stream.intake import Intake
from headrace_stream.kafka.feed import Feed, Fetched
from headrace_stream.metrics import Metrics
from headrace_stream.overlap import overlapped
from headrace_stream.step import Appended, Step
from headrace_stream.step_thread import StepThread

log = structlog.get_logger()

_IDLE_SECONDS = 0.25


class _Begun(NamedTuple):
    appended: Appended
    record_times: Longs
    stops: dict[int, int] | None
    """None while the intake holds offsets back."""


class Batches:
    """Runs what has arrived on `thread`, while the feed gathers more."""

    def __init__(
        self,
        feed: Feed,
        step: Step,
        bookmarks: Bookmarks,
        thread: StepThread,
        health: Health,
        metrics: Metrics,
        intake: Intake,
        announcer: Announcer | None,
    ) -> None:
        self._feed = feed
        self._step = step
        self._bookmarks = bookmarks
        self._thread = thread
        self._health = health
        self._metrics = metrics
        self._intake = intake
        self._announcer = announcer

    async def run(self) -> None:
        feed, health, backoff = self._feed, self._health, Backoff()
        while True:
            health.pulse()
            try:
                if feed.partitions is not None and not feed.placed:
                    await self._place(feed.partitions)
                if feed.partitions is not None and feed.placed:
                    await asyncio.shield(self._next_batch())  # Stopping lets it finish.
                    health.clear("batches")
                    backoff.reset()
                else:
                    health.block("batches", "waiting for the group to assign partitions")
                    await self._thread.call(self._step.catch_up, time.time_ns() // 1000)
                    self._metrics.progressed()
                await feed.wait(_IDLE_SECONDS)
            except Rewound:
                log.warning(
                    "Redis went back to older data; writes that did not come through Kafka "
                    "may be lost"
                )
                self._bookmarks.behind = True
                feed.unplace()
            except Outage as outage:
                health.block("batches", str(outage))
                self._metrics.outages += 1
                feed.unplace()
                await asyncio.sleep(backoff.after(outage))

    async def _place(self, partitions: list[int]) -> None:
        epoch = self._feed.epoch
        if self._announcer:
            await self._thread.call(self._announcer.mend)
        if self._feed.epoch != epoch:
            return
        await self._bookmarks.place(self._feed, partitions, self._thread.call)
        self._metrics.rewinds += self._bookmarks.behind
        self._bookmarks.behind = False

    async def _next_batch(self) -> None:
        feed = self._feed
        async with feed.busy:
            if not feed.placed:
                return
            epoch = feed.epoch
            batches = await feed.take()
            await self._thread.call(overlapped, batches, self._append, self._publish)
            # The only place where offsets become fit to commit: after everything is stored.
            if feed.epoch == epoch and not self._intake.holding:
                feed.finished = batches[-1].stops

    def _append(self, batch: Fetched) -> _Begun:
        """With no records this still checks the watermarks."""
        events, dead_letters, record_times = self._intake.read(batch.records)
        stops = None if self._intake.holding else batch.stops
        progress = None if stops is None else self._bookmarks.appending(stops)
        return _Begun(self._step.append(events, dead_letters, progress), record_times, stops)

    def _publish(self, begun: _Begun) -> None:
        if self._step.publish(begun.appended) is not None:
            self._metrics.observe(begun.record_times)
        if begun.stops is not None:
            self._bookmarks.published(begun.stops)
        self._metrics.progressed()
