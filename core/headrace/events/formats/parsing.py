"""Records from bytes, for the lines of a file and Kafka payloads alike."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import RowError, RowErrors
from headrace.events.cells.values import MALFORMED, MAX_RECORD_BYTES, Invalid
from headrace.events.presets.base import Record
from headrace.events.presets.snowplow import is_tsv, parse_tsv

_from_json = msgspec.json.Decoder(dict).decode
_from_msgpack = msgspec.msgpack.Decoder(dict).decode
_MSGPACK_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


class Chunk(NamedTuple):
    """Some consecutive data rows of a file."""

    lines: Sequence[int] | Longs
    """Each row's line, or its number from 1."""
    content: dict[str, Any] | list[Record] | str
    """A table's columns, a record for each row, or text with a payload on each line."""
    raw: Callable[[int], bytes] = lambda row: b""
    errors: Mapping[int, RowError] = {}
    header: Sequence[str] = ()
    """The column names of a CSV file, including any that repeat."""
    sizes: Longs | None = None
    """How many cells each row of CSV has."""

    def cut_short(self, needed: Collection[str]) -> RowErrors:
        """The rows of CSV that end before one of these columns."""
        least = max((at + 1 for at, name in enumerate(self.header) if name in needed), default=0)
        sizes = np.zeros(0, int) if self.sizes is None else self.sizes
        return {
            row: RowError(f"the row has {sizes[row]} of {len(self.header)} cells")
            for row in np.flatnonzero(sizes < least).tolist()
        }

    def check_names(self, source: str, needed: Iterable[str]) -> None:
        for name in needed:
            if self.header.count(name) > 1:
                raise HeadraceError(f"{source} has two columns named {name!r}; rename one")


def parse_payload(payload: bytes) -> Any:
    """A msgpack map, a line of Snowplow's TSV, or else a JSON object."""
    if payload[0] in _MSGPACK_MAP_STARTS:
        return _parse_as("msgpack map", _from_msgpack, payload)
    if is_tsv(payload):
        return parse_tsv(payload)
    # Python writes NaN for no value.
    parse = json.loads if b"NaN" in payload and payload.startswith(b"{") else _from_json
    return _parse_as("JSON object", parse, payload.removeprefix(BOM_UTF8))


def parse_records(
    payloads: Sequence[bytes | None], parse: Callable[[bytes], Any] = parse_payload
) -> tuple[list[Record], RowErrors]:
    """A record for each payload: an empty one, and an error, where it cannot be parsed."""
    with suppress(RecursionError, *MALFORMED):
        whole = cast(Sequence[bytes], payloads)
        if max(map(len, whole)) <= MAX_RECORD_BYTES:
            is_msgpack = whole[0] and whole[0][0] in _MSGPACK_MAP_STARTS
            return list(map(_from_msgpack if is_msgpack else _from_json, whole)), {}
    records: list[Record] = []
    errors = {}
    for row, payload in enumerate(payloads):
        try:
            records.append(_parse(payload, parse))
        except Invalid as error:
            records.append({})
            errors[row] = RowError(str(error))
    return records, errors


def parse_json(payload: bytes) -> Any:
    return _parse_as("JSON value", msgspec.json.decode, payload)


def _parse(payload: bytes | None, parse: Callable[[bytes], Any]) -> Record:
    if not payload:
        raise Invalid("the record is empty")
    if len(payload) > MAX_RECORD_BYTES:
        raise Invalid(f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB")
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
