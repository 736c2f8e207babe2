"""From a record's bytes to a mapping."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import msgspec

from headrace.events.batch import RowError, RowErrors
from headrace.events.cells.values import MALFORMED, MAX_RECORD_BYTES, Invalid
from headrace.events.presets.base import Record
from headrace.events.presets.snowplow import is_tsv, parse_tsv

FRAME_BYTES = 5
"""What Confluent's wire format puts before a record."""

_from_json = msgspec.json.Decoder(dict).decode
_from_msgpack = msgspec.msgpack.Decoder(dict).decode
_MSGPACK_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


def is_framed(payload: bytes) -> bool:
    return len(payload) >= FRAME_BYTES and payload[0] == 0


def read_unregistered(payload: bytes) -> Any:
    """With no registry to ask, a framed record can still be JSON."""
    with suppress(Invalid):
        return parse_json(payload[FRAME_BYTES:])
    raise Invalid("starts with a zero byte, as Confluent's Avro does; set schema_registry_url")


def parse_records(
    payloads: Sequence[bytes | None], read_framed: Callable[[bytes], Any] = read_unregistered
) -> tuple[list[Record], RowErrors]:
    """A record for each payload: an empty one, and a fault, where it cannot be parsed."""
    with suppress(RecursionError, *MALFORMED):
        whole = cast(Sequence[bytes], payloads)
        if max(map(len, whole)) <= MAX_RECORD_BYTES:
            parse = _from_msgpack if whole[0] and whole[0][0] in _MSGPACK_MAP_STARTS else _from_json
            return list(map(parse, whole)), {}
    records: list[Record] = []
    faults = {}
    for row, payload in enumerate(payloads):
        try:
            records.append(_parse(payload, read_framed))
        except Invalid as error:
            records.append({})
            faults[row] = RowError(str(error))
    return records, faults


def parse_json(payload: bytes) -> Any:
    return _parse_as("JSON value", msgspec.json.decode, payload)


def _parse(payload: bytes | None, read_framed: Callable[[bytes], Any]) -> Record:
    if not payload:
        raise Invalid("the record is empty")
    if len(payload) > MAX_RECORD_BYTES:
        raise Invalid(f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB")
    if is_framed(payload):
        if not isinstance(record := read_framed(payload), dict):
            raise Invalid("holds a single value or a list, not a record")
        return record
    if payload[0] in _MSGPACK_MAP_STARTS:
        return cast(Record, _parse_as("msgpack map", _from_msgpack, payload))
    if is_tsv(payload):
        return parse_tsv(payload)
    # Python writes NaN for no value.
    parse = json.loads if b"NaN" in payload and payload.startswith(b"{") else _from_json
    return cast(Record, _parse_as("JSON object", parse, payload.removeprefix(BOM_UTF8)))


def _parse_as(form: str, parse: Callable[[bytes], Any], payload: bytes) -> Any:
    try:
        return parse(payload)
    except RecursionError:
        raise Invalid("the record is nested too deeply") from None
    except MALFORMED as error:
        hint = "; name a file's encoding with --encoding" if "utf-8" in str(error).lower() else ""
        raise Invalid(f"not a {form}: {error}{hint}") from None
