"""The one table of formats, for files, catalogue files and Kafka payloads alike."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec

from headrace.events.batch import RowError, RowErrors
from headrace.events.cells.values import MALFORMED, MAX_RECORD_BYTES, Invalid
from headrace.events.presets.base import Record
from headrace.events.presets.snowplow import is_tsv, is_tsv_file, parse_tsv
from headrace.settings.events import EventSettings

FRAME_BYTES = 5
"""What Confluent's wire format puts before a record."""

_from_json = msgspec.json.Decoder(dict).decode
_from_msgpack = msgspec.msgpack.Decoder(dict).decode
_MSGPACK_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


class Format(NamedTuple):
    """How to know a file or a payload by its content, and how to read it."""

    magic: bytes | None = None
    """The first four bytes of a binary file."""
    is_text: Callable[[str, EventSettings], bool] | None = None
    """Is given the start of a text file."""
    reader: str = ""
    """The function of `readers` that gives a file's chunks. A name, so that a process that reads
    no files does not wait for polars."""
    is_payload: Callable[[bytes], bool] | None = None
    parse: Callable[[bytes], Any] = msgspec.json.decode


def is_framed(payload: bytes) -> bool:
    return len(payload) >= FRAME_BYTES and payload[0] == 0


def _parse_unregistered(payload: bytes) -> Any:
    """With no registry to ask, a framed record can still be JSON."""
    with suppress(Invalid):
        return parse_json(payload[FRAME_BYTES:])
    raise Invalid("starts with a zero byte, as Confluent's Avro does; set schema_registry_url")


def _parse_object(payload: bytes) -> Any:
    # Python writes NaN for no value.
    parse = json.loads if b"NaN" in payload and payload.startswith(b"{") else _from_json
    return _parse_as("JSON object", parse, payload.removeprefix(BOM_UTF8))


def _is_json_value(top: str, _: EventSettings) -> bool:
    """An array, or one object that is indented."""
    return re.match(r"\s*+(\[\s*+[{\]]|\{\n )", top) is not None


def _is_json_lines(top: str, _: EventSettings) -> bool:
    """A damaged first line, as `tail -c` leaves, does not make JSON Lines a CSV file."""
    top = top.lstrip()
    return not top or top.startswith("{") or top.partition("\n")[2].startswith('{"')


FORMATS = {
    "confluent": Format(is_payload=is_framed, parse=_parse_unregistered),
    "msgpack": Format(
        is_payload=lambda payload: payload[0] in _MSGPACK_MAP_STARTS,
        parse=lambda payload: _parse_as("msgpack map", _from_msgpack, payload),
    ),
    "parquet": Format(magic=b"PAR1", reader="parquet_frames"),
    "json": Format(is_text=_is_json_value, reader="array_values"),
    "snowplow": Format(None, is_tsv_file, "snowplow_lines", is_tsv, parse_tsv),
    "json lines": Format(is_text=_is_json_lines, reader="line_blocks"),
}
"""The first that fits is taken. Failing all, a file is CSV and a payload is a JSON object."""


def parse_records(
    payloads: Sequence[bytes | None], formats: Mapping[str, Format] = FORMATS
) -> tuple[list[Record], RowErrors]:
    """A record for each payload: an empty one, and an error, where it cannot be parsed."""
    with suppress(RecursionError, *MALFORMED):
        whole = cast(Sequence[bytes], payloads)
        if max(map(len, whole)) <= MAX_RECORD_BYTES:
            parse = _from_msgpack if whole[0] and whole[0][0] in _MSGPACK_MAP_STARTS else _from_json
            return list(map(parse, whole)), {}
    records: list[Record] = []
    errors = {}
    for row, payload in enumerate(payloads):
        try:
            records.append(_parse(payload, formats))
        except Invalid as error:
            records.append({})
            errors[row] = RowError(str(error))
    return records, errors


def parse_json(payload: bytes) -> Any:
    return _parse_as("JSON value", msgspec.json.decode, payload)


def _parse(payload: bytes | None, formats: Mapping[str, Format]) -> Record:
    if not payload:
        raise Invalid("the record is empty")
    if len(payload) > MAX_RECORD_BYTES:
        raise Invalid(f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB")
    parse: Callable[[bytes], Any] = _parse_object
    for each in formats.values():
        if each.is_payload and each.is_payload(payload):
            parse = each.parse
            break
    if not isinstance(record := parse(payload), dict):
        raise Invalid("holds a single value or a list, not a record")
    return record


def _parse_as(form: str, parse: Callable[[bytes], Any], payload: bytes) -> Any:
    try:
        return parse(payload)
    except RecursionError:
        raise Invalid("the record is nested too deeply") from None
    except MALFORMED as error:
        hint = "; name a file's encoding with --encoding" if "utf-8" in str(error).lower() else ""
        raise Invalid(f"not a {form}: {error}{hint}") from None
