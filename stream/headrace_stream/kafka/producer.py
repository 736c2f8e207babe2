"""Sending keyed records, a whole batch at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from headrace.settings import Settings
from headrace_stream.kafka.connection import connection_options, kafka_errors, within
from headrace_stream.kafka.topics import COMPACTED, Topics

Record = tuple[str, bytes | None]
"""A key and its value; None is a tombstone."""
Columns = tuple[Sequence[bytes], Sequence[bytes | None]]
"""Some records' keys, and their values."""

_BATCH_BYTES = 256 * 1024
_TIMEOUT = 60


@lru_cache(maxsize=1 << 16)
def key_hash(key: str) -> int:
    """The hash by which Kafka's own clients choose a partition. It is slow, so it is cached."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF)


class Sender:
    def __init__(self, producer: AIOKafkaProducer, topic: str, settings: Settings) -> None:
        self._producer = producer
        self._topic = topic
        self._settings = settings

    async def send(self, records: Iterable[Record]) -> None:
        """Returns once every in-sync replica has them. Records of one key keep their order."""
        partitions = await self.partitions()
        by_partition = defaultdict[int, tuple[list[bytes], list[bytes | None]]](lambda: ([], []))
        for key, value in records:
            keys, values = by_partition[key_hash(key) % partitions]
            keys.append(key.encode())
            values.append(value)
        await self.send_columns(by_partition)

    async def partitions(self) -> int:
        async with within(_TIMEOUT, self._settings):
            return len(await self._producer.partitions_for(self._topic))

    async def send_columns(self, by_partition: Mapping[int, Columns]) -> None:
        """As `send`, for records that the caller has divided among the partitions."""
        async with within(_TIMEOUT, self._settings):
            await asyncio.gather(*(self._send_to(*each) for each in by_partition.items()))

    async def _send_to(self, partition: int, columns: Columns) -> None:
        now, batch = time.time_ns() // 1_000_000, self._producer.create_batch()
        for key, value in zip(*columns, strict=True):
            # `append` gives None if the batch is full. An empty batch takes a record of any size.
            while batch.append(timestamp=now, key=key, value=value) is None:
                await self._send_batch(batch, partition)
                batch = self._producer.create_batch()
        if batch.record_count():
            await self._send_batch(batch, partition)

    async def _send_batch(self, batch: Any, partition: int) -> None:
        batch.close()
        await (await self._producer.send_batch(batch, self._topic, partition=partition))


@asynccontextmanager
async def open_sender(
    topic: str, settings: Settings, *, compacted: bool = False
) -> AsyncIterator[Sender]:
    """Creates the topic if it is missing."""
    with closing(Topics(settings)) as topics:
        await topics.ensure(topic, configs=COMPACTED if compacted else {})
    codec = settings.kafka_compression
    producer = AIOKafkaProducer(
        bootstrap_servers=settings.kafka_bootstrap,
        acks="all",
        enable_idempotence=True,
        compression_type=None if codec == "none" else codec,
        max_batch_size=_BATCH_BYTES,
        **connection_options(settings),
    )
    try:
        with kafka_errors(settings):
            await producer.start()
        yield Sender(producer, topic, settings)
    finally:
        # Whatever is still unsent was never reported as sent, so it may be left behind.
        with suppress(TimeoutError):
            await asyncio.wait_for(producer.stop(), 5)
