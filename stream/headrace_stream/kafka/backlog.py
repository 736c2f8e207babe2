"""How many records wait for the workers. Kafka is asked, since a stalled worker cannot say."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from headrace.errors import HeadraceError
from headrace.reports.traffic import LATE_SECONDS, Backlog, Kafka, NoTopic
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.kafka.connection import new_consumer, within
from headrace_stream.kafka.finding import with_workers_kafka
from headrace_stream.kafka.topics import Topics

_TIMEOUT_SECONDS = 3
_MOST_SAMPLES = 500


class _Sample(NamedTuple):
    time: float
    topic: str
    ends: dict[int, int]
    records: int


class BacklogWatch:
    """Connects when it is first used, and again after any failure."""

    def __init__(self) -> None:
        self._stack, self._lock = AsyncExitStack(), asyncio.Lock()
        self._clients: tuple[Topics, Any] | None = None
        self._samples: list[_Sample] = []
        """The earlier samples whose records are still waiting."""

    async def look(self, store: Store, find_settings: Callable[[], Settings]) -> Kafka:
        """An error is given back, since it is part of the diagnosis."""
        try:
            settings = await asyncio.to_thread(find_settings)
            return await self._sample(store, settings) if settings.has_kafka else None
        except HeadraceError as error:
            return error

    async def _sample(self, store: Store, settings: Settings) -> Backlog:
        async with within(_TIMEOUT_SECONDS, settings), self._lock:
            try:
                topic, firsts, ends = await self._offsets(settings)
            except BaseException:
                await self.close()
                raise
        # Redis is read after Kafka, so that a record which a worker has just done does not count.
        watermarks = await asyncio.to_thread(store.watermarks.everything)
        # Every consumer group's watermarks count, so the API does not need `kafka_group`.
        own = [each for source, each in watermarks.items() if source.endswith(f"/{topic}/lists")]
        done = {at: max([firsts[at], *(each.get(at, 0) for each in own)]) for at in ends}
        records = sum(max(ends[at] - done[at], 0) for at in ends)
        samples = [
            each
            for each in self._samples
            if each.topic == topic and any(done.get(at, end) < end for at, end in each.ends.items())
        ]
        now = time.monotonic()
        thinned = samples[:: 1 + len(samples) // _MOST_SAMPLES]
        self._samples = [*thinned, _Sample(now, topic, ends, records)]
        return Backlog(records, now - self._samples[0].time, self._samples[0].records)

    async def close(self) -> None:
        self._clients = None
        await self._stack.pop_all().aclose()

    async def _offsets(self, settings: Settings) -> tuple[str, dict[int, int], dict[int, int]]:
        """The topic's name and id, and each partition's first and end offsets."""
        if not self._clients:
            self._clients = topics, consumer = Topics(settings), new_consumer(settings)
            self._stack.callback(topics.close)
            self._stack.push_async_callback(consumer.stop)
            await consumer.start()
        topics, consumer = self._clients
        if not (topic := await topics.find(settings.kafka_topic)):
            raise NoTopic(f"Kafka has no topic {settings.kafka_topic} yet")
        named = [TopicPartition(topic.name, at) for at in range(topic.partitions)]
        both = await consumer.beginning_offsets(named), await consumer.end_offsets(named)
        firsts, ends = ({at.partition: offset for at, offset in each.items()} for each in both)
        return f"{topic.name}/{topic.id}", firsts, ends


async def watch_briefly(store: Store, settings: Settings) -> Kafka:
    """For a command, which has no earlier samples: it sees whether a worker takes what waits."""
    watch = BacklogWatch()
    look = partial(watch.look, store, partial(with_workers_kafka, store, settings))
    try:
        found = await look()
        if not any(each.is_worker for each in store.workers.running()):
            return found
        while isinstance(found, Backlog) and found.records and found.seconds < LATE_SECONDS:
            await asyncio.sleep(0.5)
            if isinstance(found := await look(), Backlog) and not found.seconds:
                break
        return found
    finally:
        await watch.close()
