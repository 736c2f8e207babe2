"""The one table of formats, for files, catalogue files and Kafka payloads alike."""

import json
import re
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
from headrace.events.presets.snowplow import is_tsv, is_tsv_file, parse_tsv
from headrace.settings.events import EventSettings

_from_json = msgspec.json.Decoder(dict).decode
_from_msgpack = msgspec.msgpack.Decoder(dict).decode
_MSGPACK_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])


class Format(NamedTuple):
    """How to know a file or a payload by its content, and how to read it."""

    magic: bytes | None = None
    """How a binary file starts, as a pattern."""
    is_text: Callable[[str, EventSettings], bool] | None = None
    """Tells from the start of a text file whether it has this format."""
    reader: str = ""
    """The function of `readers` that gives a file's chunks. A name, so that a process that reads
    no files does not wait for polars."""
    is_payload: Callable[[bytes], bool] | None = None
    parse: Callable[[bytes], Any] = msgspec.json.decode
    is_csv: bool = False
    """If true, the reader gives blocks of CSV text with their first line numbers, not chunks."""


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


def _parse_object(payload: bytes) -> Any:
    # Python writes NaN for no value.
    parse = json.loads if b"NaN" in payload and payload.startswith(b"{") else _from_json
    return _parse_as("JSON object", parse, payload.removeprefix(BOM_UTF8))


def _starts(pattern: str) -> Callable[[str, EventSettings], bool]:
    return lambda top, _: re.match(pattern, top) is not None


def _is_json_lines(top: str, _: EventSettings) -> bool:
    """A damaged first line, as `tail -c` leaves, does not make JSON Lines a CSV file."""
    top = top.lstrip()
    return not top or top.startswith("{") or top.partition("\n")[2].startswith('{"')


FORMATS = {
    "msgpack": Format(
        is_payload=lambda payload: payload[0] in _MSGPACK_MAP_STARTS,
        parse=lambda payload: _parse_as("msgpack map", _from_msgpack, payload),
    ),
    "parquet": Format(magic=b"PAR1", reader="parquet_frames"),
    "avro": Format(magic=b"Obj\x01", reader="avro_records"),
    "xlsx": Format(magic=rb"PK\x03\x04", reader="sheet_rows", is_csv=True),
    "a workbook of the old kind (xls)": Format(magic=rb"\xd0\xcf\x11\xe0"),
    "compressed with xz": Format(magic=rb"\xfd7zX"),
    "compressed with bzip2": Format(magic=rb"BZh\d1AY"),
    "compressed twice, or with lz4": Format(magic=rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x04\x22M\x18"),
    "a tar, 7z or RAR archive": Format(magic=rb"(?s:.{257})ustar[\0 ]|7z\xbc\xaf|Rar!\x1a"),
    "an Arrow or ORC file": Format(magic=rb"ARROW1|ORC[\0-\x1f]"),
    "a SQLite or DuckDB database": Format(magic=rb"SQLite format|(?s:.{8})DUCK.\0"),
    "a SQL dump": Format(magic=rb"PGDMP|(--\s+)+\w+ (database )?dump|CREATE TABLE|INSERT INTO"),
    "a PDF or an image": Format(magic=rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a"),
    "a pickle or a NumPy array": Format(magic=rb"\x80[\2-\5]|\x93NUMPY"),
    "an HTML page": Format(is_text=_starts(r"(?i)\s*<(!doctype html|html|table)")),
    "XML": Format(is_text=_starts(r"\s*<([?!]|[\w:]+(\s|>\s*<))")),
    "json": Format(is_text=_starts(r"\s*+(\[\s*+[{\]]|\{\n )"), reader="array_values"),
    "snowplow": Format(None, is_tsv_file, "snowplow_lines", is_tsv, parse_tsv),
    "json lines": Format(is_text=_is_json_lines, reader="line_blocks"),
    "binary, or UTF-16 that needs --encoding": Format(is_text=_starts(r".*\0")),
    "csv": Format(is_text=_starts(""), reader="csv_text", is_csv=True),
}
"""The first that fits is taken. Failing all, a payload is a JSON object.
A file whose format has no reader is refused by that name."""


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
