"""Version 10 of Kafka's Metadata request, the first to give a topic's id. aiokafka stops at 5."""

# aiokafka has no type information for these base classes.
# mypy: allow-subclassing-any

from io import BytesIO

from aiokafka.protocol.abstract import AbstractType
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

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


class _Response(Response):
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


class _Request(RequestStruct):
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(("topic_id", _Uuid), ("topic", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        tagged_fields=(),
    )


class DescribeTopic(Request[MetadataRequest_v4 | _Request]):
    """Asks after a topic without creating it. Brokers before Kafka 2.8 answer with no id."""

    API_KEY = 3

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, version: type[RequestStruct]) -> RequestStruct:
        if version is _Request:
            return _Request([("00" * 16, self._name)], False, False, False)
        return MetadataRequest_v4([self._name], False)
