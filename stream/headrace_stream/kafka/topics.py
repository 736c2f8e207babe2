"""Finding and creating topics."""

import asyncio
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.conn import collect_hosts, create_conn

from headrace.errors import Outage
from headrace.settings.kafka import KafkaSettings
from headrace_stream.kafka.connection import connection_options, kafka_errors
from headrace_stream.kafka.metadata import DescribeTopic

_TIMEOUT_MS = 10_000
_REPLICAS = 3


class Topic(NamedTuple):
    name: str
    id: str
    """Differs between a deleted topic and the next one of its name."""
    partitions: int


class Topics:
    """Has a connection of its own: aiokafka's clients do not tell why a connection failed."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = connection_options(settings)
        self._connection: Any = None
        self._brokers = 1

    async def find(self, name: str) -> Topic | None:
        with kafka_errors(self._settings):
            if not (self._connection and self._connection.connected()):
                self._connection = await self._connect()
            try:
                answer = (await self._connection.send(DescribeTopic(name))).to_object()
            except TimeoutError:
                self.close()
                raise
            self._brokers = len(answer["brokers"])
            (topic,) = answer["topics"]
            error = errors.for_code(topic["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error(name)
            return Topic(name, topic.get("topic_id", ""), len(topic["partitions"]))

    async def ensure(self, name: str, *, compacted: bool = False) -> Topic:
        """Creates the topic if it is missing. One that exists is left as it is."""
        if topic := await self.find(name):
            return topic
        await self._create(name, {"cleanup.policy": "compact"} if compacted else {})
        for _ in range(200):  # Brokers hear of a new topic a moment after the controller.
            if topic := await self.find(name):
                return topic
            await asyncio.sleep(0.05)
        raise Outage(f"Kafka created the topic {name} but does not list it yet; try again")

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _connect(self) -> Any:
        failure: Exception = errors.NoBrokersAvailable()
        for host, port, _ in collect_hosts(self._settings.kafka_bootstrap):
            try:
                return await create_conn(
                    host, port, request_timeout_ms=_TIMEOUT_MS, **self._options
                )
            except (errors.KafkaError, OSError) as error:
                failure = error
        raise failure

    async def _create(self, name: str, configs: dict[str, str]) -> None:
        settings = self._settings
        replicas = min(_REPLICAS, self._brokers)
        topic = NewTopic(name, settings.kafka_partitions, replicas, topic_configs=configs)
        admin = AIOKafkaAdminClient(bootstrap_servers=settings.kafka_bootstrap, **self._options)
        with kafka_errors(settings):
            try:
                await admin.start()
                ((_, code, message),) = (await admin.create_topics([topic])).topic_errors
            finally:
                await admin.close()
            error = errors.for_code(code)
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(f"the topic {name} is missing and cannot be created: {message}")
