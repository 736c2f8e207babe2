"""A look at a topic's first records, which joins no group and commits nothing."""

import asyncio
from contextlib import closing

from aiokafka import TopicPartition

from headrace.errors import HeadraceError
from headrace.events.batch import FIRST_ROWS, ParseResult
from headrace.events.formats.messages import Decoder
from headrace.settings import Settings
from headrace_stream.kafka.connection import new_consumer, within
from headrace_stream.kafka.topics import Topics
from headrace_stream.kafka.unpacking import KafkaRecord
from headrace_stream.worker.decode import origin

_WAIT_SECONDS = 30


def read_first_records(settings: Settings) -> tuple[ParseResult, list[str]]:
    """What they give, and where each is in the topic."""
    records = asyncio.run(_first_records(settings))
    reading = Decoder(settings).read(
        [record.value for record in records],
        [record.timestamp for record in records],
        [record.key for record in records],
    )
    return reading, list(map(origin, records))


async def _first_records(settings: Settings) -> list[KafkaRecord]:
    with closing(Topics(settings)) as topics:
        topic = await topics.find(settings.kafka_topic)
    if topic is None:
        raise HeadraceError(f"Kafka has no topic {settings.kafka_topic}; see --kafka-topic")
    consumer = new_consumer(settings, auto_offset_reset="earliest")
    partitions = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
    records: list[KafkaRecord] = []
    async with within(_WAIT_SECONDS, settings), consumer:
        consumer.assign(partitions)
        ends = await consumer.end_offsets(partitions)
        while (wanted := FIRST_ROWS - len(records)) and any(
            [await consumer.position(at) < end for at, end in ends.items()]
        ):
            fetched = await consumer.getmany(timeout_ms=200, max_records=wanted)
            records += [record for some in fetched.values() for record in some]
    return records
