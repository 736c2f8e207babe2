"""The journal's topic: compacted, and in one partition, so that entries keep their order."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import NotLeaderForPartitionError

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace_stream.kafka.connection import kafka_errors, new_consumer, within
from headrace_stream.kafka.producer import Record, Sender, open_sender
from headrace_stream.kafka.topics import COMPACTED, Topic, Topics

# Until it is compacted away, an alias's entry names a user who may have been erased.
_COMPACT_HOURLY = {"max.compaction.lag.ms": "3600000"}
_TIMEOUT = 10
_PROBE = "probe", None


async def ensure_journal(topics: Topics, settings: Settings) -> Topic:
    name = settings.journal_topic
    # Some services, such as MSK Serverless, do not let a topic say how soon it is compacted.
    for configs in COMPACTED | _COMPACT_HOURLY, COMPACTED:
        try:
            return await topics.ensure(name, configs=configs, partitions=1)
        except Outage:
            raise
        except HeadraceError as error:
            refusal = error
    raise HeadraceError(
        f"{refusal}. Headrace keeps erasures, aliases and the catalogue in the topic {name}; "
        f"create it with `kafka-topics.sh --create --topic {name} --partitions 1 "
        "--config cleanup.policy=compact`, and let Headrace alone read and write it"
    )


class JournalTopic:
    def __init__(
        self, settings: Settings, topics: Topics, sender: Sender, consumer: AIOKafkaConsumer
    ) -> None:
        self.settings, self._topics = settings, topics
        self._sender, self._consumer = sender, consumer
        self._partition = TopicPartition(settings.journal_topic, 0)
        consumer.assign([self._partition])
        consumer.pause(self._partition)

    async def find(self) -> Topic:
        return await ensure_journal(self._topics, self.settings)

    async def send(self, records: Iterable[Record]) -> None:
        pairs = list(records)
        columns = [key.encode() for key, _ in pairs], [value for _, value in pairs]
        async with within(_TIMEOUT, self.settings):
            await self._sender.send_columns({0: columns})

    async def end(self, known: int = 0) -> int:
        """It is lower than `known` only if Kafka has lost records."""
        async with within(_TIMEOUT, self.settings):
            end = int((await self._consumer.end_offsets([self._partition]))[self._partition])
            if end < known <= await self._topics.end(*self._partition):
                raise NotLeaderForPartitionError(self._partition.topic)
        return end

    async def read(self, start: int, end: int) -> dict[str, bytes | None]:
        """The last value of each key, in their order."""
        consumer, partition = self._consumer, self._partition
        last: dict[str, bytes | None] = {}
        consumer.seek(partition, start)
        consumer.resume(partition)
        try:
            while start < end:
                for record in await self._next_records():
                    key, start = (record.key or b"").decode(errors="replace"), record.offset + 1
                    last.pop(key, None)
                    last[key] = record.value
        finally:
            consumer.pause(partition)
        return last

    async def _next_records(self) -> list[ConsumerRecord]:
        """If nothing comes, the broker may be slow, or the last offsets may hold no record.

        That happens after a transaction or a compaction. So a probe record is added and waited
        for: once it is read, everything before it has been read too.
        """
        async with within(_TIMEOUT, self.settings):
            if found := await self._consumer.getmany(timeout_ms=1000):
                return list(found[self._partition])
            await self.send([_PROBE])
            return [await self._consumer.getone()]


@asynccontextmanager
async def open_journal_topic(settings: Settings) -> AsyncIterator[JournalTopic]:
    async with AsyncExitStack() as stack:
        topics = stack.enter_context(closing(Topics(settings)))
        name = (await ensure_journal(topics, settings)).name
        if "delete" in await topics.cleanup_policy(name):
            raise HeadraceError(
                f"the topic {name} deletes old records, so erased users could come back; run "
                f"`kafka-configs.sh --alter --topic {name} --add-config cleanup.policy=compact`"
            )
        sender = await stack.enter_async_context(open_sender(name, settings))
        consumer = new_consumer(settings, auto_offset_reset="earliest")
        stack.push_async_callback(consumer.stop)
        with kafka_errors(settings):
            await consumer.start()
        yield JournalTopic(settings, topics, sender, consumer)
