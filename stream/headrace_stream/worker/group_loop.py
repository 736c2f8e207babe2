"""Reading a topic in a consumer group, and what to do when Kafka or Redis is in trouble."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypeVar

import structlog

from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.histories.watermarks import Rewound
from headrace_stream.concurrency import Backoff, finish_shielded, first_of
from headrace_stream.kafka.consumer import GroupConsumer
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.monitoring.health import Health
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.offsets import Offsets

log = structlog.get_logger()

Result = TypeVar("Result")

_WATCH_SECONDS = 1
_IDLE_SECONDS = 0.25


class GroupLoop(ABC):
    """Calls `process` whenever records arrive, and a few times a second when none do.

    Every kind of trouble is met in one way: reading starts again from the watermarks in Redis.
    """

    def __init__(
        self, settings: Settings, follower: JournalFollower, health: Health, metrics: WorkerMonitor
    ) -> None:
        self.settings, self.follower, self.store = settings, follower, follower.journal.store
        self.health, self.metrics = health, metrics

    @abstractmethod
    async def process(self, consumer: GroupConsumer, offsets: Offsets) -> None:
        """Takes the consumer's batches, stores them and commits. A rebalance or a stop waits."""

    @abstractmethod
    async def find_topic(self, topics: Topics) -> Topic: ...

    def pause(self) -> float:
        """The seconds until `process` has other work than records."""
        return _IDLE_SECONDS

    async def run(self) -> None:
        with closing(Topics(self.settings)) as topics:
            while True:
                await with_retry(self.health, self.metrics, self._run_session, topics)

    async def _run_session(self, topics: Topics) -> None:
        """One membership of the group. It returns if the topic is deleted."""
        topic = await self.find_topic(topics)
        consumer = GroupConsumer(self.settings)
        try:
            await consumer.start()
            self.health.block("batches", "joining the consumer group")
            self.health.clear("worker")
            await first_of(
                self._keep_processing(consumer, topic),
                consumer.keep_fetching(),
                consumer.keep_committing(),
                self._watch_topic(consumer, topic, topics),
            )
        finally:
            await finish_shielded(consumer.close())

    async def _keep_processing(self, consumer: GroupConsumer, topic: Topic) -> None:
        async def find_end(partition: int) -> int:
            with closing(Topics(self.settings)) as topics:
                return await topics.end(topic.name, partition)

        group, backoff = self.settings.kafka_group, Backoff()
        offsets = Offsets(self.store, group, topic, lambda at: asyncio.run(find_end(at)))
        while True:
            self.health.heartbeat()
            try:
                if consumer.partitions is not None and not consumer.is_reading:
                    await self._seek(consumer, offsets, consumer.partitions)
                if not (is_reading := consumer.is_reading):
                    self.health.block("batches", "waiting for the group to assign partitions")
                self.metrics.partitions = len(consumer.partitions or ())
                await asyncio.shield(self._process_once(consumer, offsets))
                if is_reading:
                    self.health.clear("batches")
                    backoff.reset()
                await consumer.wait(self.pause() if is_reading else _IDLE_SECONDS)
            except Rewound:
                log.warning(
                    "Redis went back to older data; imports and refits may be lost",
                    topic=topic.name,
                )
                offsets.behind = True
                consumer.reset()
            except Outage as outage:
                self.health.block("batches", str(outage))
                self.metrics.outages += 1
                consumer.reset()
                await asyncio.sleep(backoff.after(outage))

    async def _process_once(self, consumer: GroupConsumer, offsets: Offsets) -> None:
        async with consumer.busy:
            await self.process(consumer, offsets)

    async def _seek(self, consumer: GroupConsumer, offsets: Offsets, partitions: list[int]) -> None:
        """Sets the consumer going, unless its partitions change meanwhile."""
        epoch = consumer.epoch
        starts = await asyncio.to_thread(offsets.starts, await consumer.bounds(partitions))
        if consumer.epoch == epoch:
            consumer.seek(starts)
        # Before any record is processed again, so that what was erased stays out.
        await self.follower.catch_up()
        self.metrics.rewinds += offsets.behind
        offsets.behind = False

    async def _watch_topic(self, consumer: GroupConsumer, topic: Topic, topics: Topics) -> None:
        """Measures the lag, and returns when the topic has been deleted."""
        while True:
            try:
                if not (found := await topics.find(topic.name)) or found.id != topic.id:
                    break
                self.metrics.partitions = len(consumer.partitions or ())
                self.metrics.lag = await consumer.lag()
                self.health.clear("kafka")
            except Outage as outage:
                self.health.block("kafka", str(outage))
            await asyncio.sleep(_WATCH_SECONDS)
        log.error("The topic was deleted; a new one is read from its start", topic=topic.name)
        consumer.reset()
        consumer.finished = {}  # These offsets mean nothing in the next topic.


async def with_retry(
    health: Health, metrics: WorkerMonitor, attempt: Callable[..., Awaitable[Result]], *given: Any
) -> Result:
    """Waits out every outage, and shows it meanwhile."""
    backoff = Backoff()
    while True:
        health.heartbeat()
        try:
            return await attempt(*given)
        except Outage as outage:
            health.block("worker", str(outage))
            metrics.outages += 1
            await asyncio.sleep(backoff.after(outage))
