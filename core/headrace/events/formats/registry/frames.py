"""What a registry's serializers put before a record.

Confluent's frame is a 0 and a schema's id in 4 bytes, or a 1 and its GUID in 16.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from headrace.events.cells.values import Invalid
from headrace.events.formats.parsing import parse_json, parse_payload

SchemaId = int | UUID

_FRAME_BYTES = {b"\0": 5, b"\1": 17}
_GLUE_BYTES = 18


def is_framed(payload: bytes) -> bool:
    return 0 < _FRAME_BYTES.get(payload[:1], 0) <= len(payload)


def unframed(payload: bytes) -> tuple[SchemaId, bytes]:
    if payload[0] == 0:
        return int.from_bytes(payload[1:5]), payload[5:]
    return UUID(bytes=payload[1:17]), payload[17:]


def is_glue(payload: bytes) -> bool:
    """AWS Glue's frame is a 3, a 0 or (for zlib) a 5, and the UUID of a schema's version."""
    return payload.startswith((b"\3\0", b"\3\5")) and len(payload) >= _GLUE_BYTES


def parse_message(payload: bytes, registered: Callable[[bytes], Any] | None = None) -> Any:
    """A Kafka record, framed or not. `registered` reads one with its schema from the registry."""
    if is_glue(payload):
        raise Invalid(
            f"names schema version {UUID(bytes=payload[2:_GLUE_BYTES])} of AWS Glue Schema "
            "Registry, which is not supported; send plain JSON, or use Confluent's serializers"
        )
    if not is_framed(payload):
        return parse_payload(payload)
    if registered:
        return registered(payload)
    with suppress(Invalid):  # With no registry to ask, a framed record can still be JSON.
        return parse_json(unframed(payload)[1])
    raise Invalid("names a schema, as Confluent's Avro and Protobuf do; set schema_registry_url")
