"""Sending keyed records, a whole batch at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import OutOfOrderSequenceNumber
from aiokafka.partitioner import murmur2

from headrace.settings import Settings
from headrace_stream.kafka.connection import connection_options, within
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
    def __init__(self, topic: str, settings: Settings) -> None:
        self._topic, self._settings = topic, settings
        self._producer: Any = None
        self._starting = asyncio.Lock()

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
            return len(await (await self._started()).partitions_for(self._topic))

    async def send_columns(self, by_partition: Mapping[int, Columns]) -> None:
        """As `send`, for records that the caller has divided among the partitions."""
        async with within(_TIMEOUT, self._settings):
            producer = await self._started()
            sends = (self._send_to(producer, *each) for each in by_partition.items())
            try:
                await asyncio.gather(*sends)
            except OutOfOrderSequenceNumber:
                # aiokafka drops a batch that has had no leader for long, and leaves a gap in its
                # numbering. Kafka then refuses all that this producer sends to the partition.
                if producer is self._producer:
                    await self.aclose()
                raise

    async def aclose(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await _stop(producer)

    async def _started(self) -> Any:
        async with self._starting:
            self._producer = self._producer or await _start(self._settings)
            return self._producer

    async def _send_to(self, producer: Any, partition: int, columns: Columns) -> None:
        now, batch = time.time_ns() // 1_000_000, producer.create_batch()
        for key, value in zip(*columns, strict=True):
            # `append` gives None if the batch is full. An empty batch takes a record of any size.
            while batch.append(timestamp=now, key=key, value=value) is None:
                await self._send_batch(producer, batch, partition)
                batch = producer.create_batch()
        if batch.record_count():
            await self._send_batch(producer, batch, partition)

    async def _send_batch(self, producer: Any, batch: Any, partition: int) -> None:
        batch.close()
        await (await producer.send_batch(batch, self._topic, partition=partition))


@asynccontextmanager
async def open_sender(
    topic: str, settings: Settings, *, compacted: bool = False
) -> AsyncIterator[Sender]:
    """Creates the topic if it is missing."""
    with closing(Topics(settings)) as topics:
        await topics.ensure(topic, configs=COMPACTED if compacted else {})
    async with aclosing(Sender(topic, settings)) as sender:
        await sender.partitions()  # So that a refusal comes now.
        yield sender


async def _start(settings: Settings) -> AIOKafkaProducer:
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
        await producer.start()
    except BaseException:
        await _stop(producer)
        raise
    return producer


async def _stop(producer: AIOKafkaProducer) -> None:
    # Whatever is still unsent was never reported as sent, so it may be left behind.
    with suppress(TimeoutError):
        await asyncio.wait_for(producer.stop(), 5)
