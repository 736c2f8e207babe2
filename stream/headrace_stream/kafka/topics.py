"""Finding and creating topics, and asking who reads them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.abstract import AbstractType
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

from headrace.settings import Settings
from headrace_stream.kafka.connection import connection_options, kafka_errors
from headrace_stream.kafka.errors import KafkaOutage

# aiokafka has no type information for these base classes.
# mypy: allow-subclassing-any

# A topic's id first appears in version 10 of Kafka's Metadata request, which aiokafka lacks.
_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)


class _Uuid(AbstractType[str]):
    @classmethod
    def encode(cls, value: str) -> bytes:
        return bytes.fromhex(value)

    @classmethod
    def decode(cls, data: BytesIO) -> str:
        return data.read(16).hex()


_BROKERS = CompactArray(
    ("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()
)
_PARTITIONS = CompactArray(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", _NODES),
    ("isr", _NODES),
    ("offline_replicas", _NODES),
    tagged_fields=(),
)
_TOPICS = CompactArray(
    ("error_code", Int16),
    ("topic", _TEXT),
    ("topic_id", _Uuid),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("operations", Int32),
    tagged_fields=(),
)


class _MetadataResponseV10(Response):
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("operations", Int32),
        tagged_fields=(),
    )


class _MetadataRequestV10(RequestStruct):
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(("topic_id", _Uuid), ("topic", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        tagged_fields=(),
    )


class DescribeTopic(Request[MetadataRequest_v4 | _MetadataRequestV10]):
    """Asks about a topic without creating it. Brokers before Kafka 2.8 answer with no id."""

    API_KEY = 3

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, version: type[RequestStruct]) -> RequestStruct:
        if version is _MetadataRequestV10:
            return _MetadataRequestV10([("00" * 16, self._name)], False, False, False)
        return MetadataRequest_v4([self._name], False)


COMPACTED = {"cleanup.policy": "compact"}

_REPLICAS = 3
_LATEST = -1


class Topic(NamedTuple):
    name: str
    id: str
    """Differs between a deleted topic and the next one of its name."""
    partitions: int


class Topics:
    """It opens its own connection, because aiokafka's clients do not say why one failed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._options = connection_options(settings)
        self._connection: Any = None
        self._brokers: list[tuple[str, int]] = []

    async def find(self, name: str) -> Topic | None:
        with kafka_errors(self._settings):
            if not (self._connection and self._connection.connected()):
                self._connection = await self._connect()
            try:
                answer = (await self._connection.send(DescribeTopic(name))).to_object()
            except TimeoutError:
                self.close()
                raise
            self._brokers = [(broker["host"], broker["port"]) for broker in answer["brokers"]]
            (topic,) = answer["topics"]
            error = errors.for_code(topic["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error(name)
            return Topic(name, topic.get("topic_id", ""), len(topic["partitions"]))

    async def ensure(
        self, name: str, configs: Mapping[str, str] = {}, partitions: int = 0
    ) -> Topic:
        """Creates the topic if it is missing. One that exists is left as it is."""
        if topic := await self.find(name):
            return topic
        await self._create(name, configs, partitions or self._settings.kafka_partitions)
        for _ in range(200):  # Brokers hear of a new topic a moment after the controller.
            if topic := await self.find(name):
                return topic
            await asyncio.sleep(0.05)
        raise KafkaOutage(f"Kafka created the topic {name} but does not list it yet; try again")

    async def end(self, name: str, partition: int) -> int:
        """Asks every broker, since a leader that is cut off from the others gives an old offset."""
        await self.find(name)
        with kafka_errors(self._settings):
            ends = [await self._end_at(broker, name, partition) for broker in self._brokers]
            if max(ends) < 0:
                raise errors.LeaderNotAvailableError(name)
        return max(ends)

    async def cleanup_policy(self, name: str) -> str:
        """Empty if this login may not ask."""
        resource = ConfigResource(ConfigResourceType.TOPIC, name, {"cleanup.policy": None})
        async with self._admin() as admin:
            (answer,) = await admin.describe_configs([resource])
        (topic,) = answer.to_object()["resources"]
        return "".join(entry["config_value"] for entry in topic["config_entries"])

    async def members(self, group: str) -> list[str]:
        """The client names in a consumer group. None are known if this login may not ask."""
        await self.find(self._settings.kafka_topic)  # For a clear error if Kafka is unreachable.
        async with self._admin() as admin:
            # A new broker has no coordinator until a group needs one.
            unknown = errors.GroupCoordinatorNotAvailableError, errors.GroupAuthorizationFailedError
            with suppress(*unknown):
                (answer,) = await admin.describe_consumer_groups([group])
                return [each["client_id"] for each in answer.to_object()["groups"][0]["members"]]
        return []

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _connect(self) -> Any:
        failure: Exception = errors.NoBrokersAvailable()
        for host, port, _ in collect_hosts(self._settings.kafka_bootstrap):
            try:
                return await create_conn(host, port, **self._options)
            except (errors.KafkaError, OSError) as error:
                failure = error
        raise failure

    async def _end_at(self, broker: tuple[str, int], name: str, partition: int) -> int:
        """-1 unless the broker takes itself for the leader."""
        with closing(await create_conn(*broker, **self._options)) as connection:
            answer = await connection.send(OffsetRequest(-1, 0, [(name, [(partition, _LATEST)])]))
        (found,) = answer.to_object()["topics"][0]["partitions"]
        if errors.for_code(found["error_code"]) is errors.LeaderNotAvailableError:
            raise errors.LeaderNotAvailableError(name)  # It has only just taken over.
        return int(found["offset"])

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        settings = self._settings
        admin = AIOKafkaAdminClient(bootstrap_servers=settings.kafka_bootstrap, **self._options)
        with kafka_errors(settings):
            try:
                await admin.start()
                yield admin
            finally:
                await admin.close()

    async def _create(self, name: str, configs: Mapping[str, str], partitions: int) -> None:
        async with self._admin() as admin:
            # A broker that is away is not listed, but can be given a replica.
            for replicas in range(_REPLICAS, 0, -1):
                topic = NewTopic(name, partitions, replicas, topic_configs=dict(configs))
                ((_, code, message),) = (await admin.create_topics([topic])).topic_errors
                error = errors.for_code(code)
                if error is errors.NoError or replicas <= len(self._brokers):
                    break
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(f"the topic {name} is missing and cannot be created: {message}")
