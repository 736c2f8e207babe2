"""Reads the rows of an event file or a catalogue file, a bounded chunk at a time."""

import csv
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple, cast
from warnings import catch_warnings
from zipfile import BadZipFile

import msgspec
import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.batch import RowError
from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.formats.avro import container_records
from headrace.events.formats.delimited import HeaderScore, csv_chunks
from headrace.events.formats.parsing import Chunk, parse_records
from headrace.events.formats.sources import (
    BLOCK_CHARACTERS,
    Source,
    ZstdError,
    as_bytes,
    find_sources,
)
from headrace.events.presets.base import Record
from headrace.events.presets.snowplow import is_tsv_file, is_tsv_header
from headrace.settings.events import EventSettings

Records = Iterator[tuple[int, Record | RowError]]

_FREE_ROWS = 500_000
_PARQUET_ROWS_A_BYTE = 100
_PARQUET_ROWS = 250_000
_OBJECT_ROWS = 20_000
_SHEET_ROWS = 1000
_DAMAGE = OSError, EOFError, zlib.error, ZstdError, BadZipFile, pl.exceptions.PolarsError


@contextmanager
def reading(name: object, *damage: type[Exception]) -> Iterator[None]:
    """Explains whatever keeps the file from being read."""
    try:
        yield
    except UnicodeError as error:
        raise HeadraceError(f"cannot read {name}: {error}; see --encoding") from None
    except HeadraceError:
        raise
    except _DAMAGE + damage as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise HeadraceError(f"cannot read {name}: {cause}") from None


def format_of(source: Source, settings: EventSettings) -> str:
    with source.open() as file:
        start = file.read(512)
    for name, (sign, *_) in FORMATS.items():
        if isinstance(sign, bytes) and re.match(sign, start):
            return name
    top = next(source.text_blocks(settings.encoding), (1, ""))[1][:100_000]
    for name, (sign, *_) in FORMATS.items():
        if sign(top, settings) if callable(sign) else isinstance(sign, str) and re.match(sign, top):
            return name
    return "csv"


def read_chunks(source: Source, settings: EventSettings, score: HeaderScore) -> Iterator[Chunk]:
    name, rows = format_of(source, settings), 0
    _, read, is_csv = FORMATS[name]
    if not read:
        raise HeadraceError(f"{source.name} is {name}; give CSV, JSON, Parquet, Avro or xlsx")
    if source.partition and name != "parquet":
        raise HeadraceError(f"{source.name} has columns in its folders' names, and is not Parquet")
    chunks = read(source, settings)
    for chunk in csv_chunks(source.name, chunks, score, settings.columns) if is_csv else chunks:
        rows += len(chunk.lines)
        # A compressed log takes 5 to 10 bytes a row. With far fewer, it could fill memory.
        if name != "parquet" and rows > max(_FREE_ROWS, source.path.stat().st_size):
            raise HeadraceError(
                f"{source.name} unpacks to more rows than it has bytes; "
                "if that is right, unpack it first"
            )
        yield chunk


def file_records(
    path: Path,
    settings: EventSettings,
    score: HeaderScore,
    xml: Callable[[IO[bytes]], Records] | None = None,
) -> Records:
    """Each row of any file, with its line. A row of CSV needs a cell for each named column."""
    with reading(path):
        for source in find_sources(path):
            if xml and format_of(source, settings) == "XML":
                with source.open() as file:
                    yield from xml(file)
                continue
            for chunk in read_chunks(source, settings, score):
                named = set(chunk.header) - {""}
                chunk.check_names(source.name, named)
                errors = chunk.cut_short(named)
                lines, records, _, unread, *_ = as_records(chunk)
                errors |= unread
                for row, (line, record) in enumerate(zip(lines, records, strict=True)):
                    yield int(line), errors.get(row) or cast(Record, record)


def as_records(chunk: Chunk) -> Chunk:
    """The same rows, with a record for each."""
    if isinstance(content := chunk.content, str):
        return _line_chunk(int(chunk.lines[0]), content, bytes.strip)
    if isinstance(content, list):
        return chunk
    columns = [each if isinstance(each, list) else each.to_list() for each in content.values()]
    empty = "" if chunk.header else None
    records: list[Record] = [
        {name: empty if cell is None else cell for name, cell in zip(content, row, strict=True)}
        for row in zip(*columns, strict=True)
    ]
    return chunk._replace(content=records)


def _payload_chunk(lines: Sequence[int], payloads: list[bytes]) -> Chunk:
    records, errors = parse_records(payloads)
    return Chunk(lines, records, payloads.__getitem__, errors)


def _line_chunk(first: int, text: str, is_record: Callable[[bytes], Any]) -> Chunk:
    lines = {
        at: each for at, each in enumerate(as_bytes(text).split(b"\n"), first) if is_record(each)
    }
    return _payload_chunk(list(lines), list(lines.values()))


def csv_text(source: Source, settings: EventSettings) -> Iterator[tuple[int, str]]:
    return source.text_blocks(settings.encoding)


def line_blocks(source: Source, settings: EventSettings) -> Iterator[Chunk]:
    for first, text in source.text_blocks(settings.encoding):
        yield Chunk(range(first, first + text.count("\n")), text)


def snowplow_lines(source: Source, settings: EventSettings) -> Iterator[Chunk]:
    """Its TSV has no header unless one was added, and its quotes are JSON's, not CSV's."""
    for first, text in source.text_blocks(settings.encoding):
        yield _line_chunk(first, text, lambda line: line.strip() and not is_tsv_header(line))


def _as_json(row_of: Callable[[int], Any]) -> Callable[[int], bytes]:
    return lambda row: msgspec.json.encode(row_of(row), enc_hook=str)


def parquet_frames(source: Source, settings: EventSettings) -> Iterator[Chunk]:
    step = _OBJECT_ROWS if settings.preset else _PARQUET_ROWS
    with source.open() as file:
        scan = pl.scan_parquet(file if file.seekable() else file.read())
        size = scan.select(pl.len()).collect().item()
        if size > max(_FREE_ROWS, _PARQUET_ROWS_A_BYTE * source.path.stat().st_size):
            raise HeadraceError(
                f"{source.name} claims {size:,} rows, over {_PARQUET_ROWS_A_BYTE} for each of its "
                "bytes; if that is right, save it as CSV"
            )
        own = scan.collect_schema()
        given = {name: pl.lit(text) for name, text in source.partition.items() if name not in own}
        for start in range(0, max(size, 1), step):
            frame = scan.slice(start, step).collect().with_columns(**given)
            lines = range(start + 1, start + len(frame) + 1)
            yield Chunk(lines, frame.to_dict(), _as_json(partial(frame.row, named=True)))


def avro_records(source: Source, settings: EventSettings) -> Iterator[Chunk]:
    # A damaged file raises errors of many kinds.
    with source.open() as file, reading(source.name, Exception):
        values, done = container_records(file), 0
        while some := list(islice(values, _OBJECT_ROWS)):
            records: list[Record] = [each if isinstance(each, dict) else {} for each in some]
            yield Chunk(range(done + 1, done + len(some) + 1), records, _as_json(some.__getitem__))
            done += len(some)


def sheet_rows(source: Source, settings: EventSettings) -> Iterator[tuple[int, str]]:
    """A workbook's sheet as blocks of CSV, since it may have a title and empty rows too."""
    import openpyxl

    with source.open() as file, reading(source.name, Exception), catch_warnings(action="ignore"):
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs write a wrong size.
        filled = [sheet for sheet in sheets if any(map(any, sheet.values))] or sheets[:1]
        titles, wanted = ", ".join(sheet.title for sheet in filled), settings.sheet
        if wanted := wanted and wanted.lower().strip():
            filled = [each for each in sheets if each.title.lower().strip() == wanted]
        if len(filled) != 1:
            cause = f"no sheet {settings.sheet!r}" if wanted else "several sheets"
            raise HeadraceError(f"{source.name} has {cause}; choose with --sheet among {titles}")
        rows, line, width = filled[0].values, 1, 0
        while some := list(islice(rows, _SHEET_ROWS)):
            text, width = io.StringIO(), max(width, *map(len, some))
            csv.writer(text, lineterminator="\n").writerows(
                [*row, *[None] * (width - len(row))] for row in some
            )
            yield line, text.getvalue()
            line += len(some)


STEP_CHARACTERS = 1 << 18

_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")], _NESTING[list(b"]}")] = 1, -1
_check = msgspec.json.Decoder(msgspec.Raw).decode


def array_values(source: Source, settings: EventSettings) -> Iterator[Chunk]:
    """The values of a JSON array, or the file's one object."""
    with source.open_text(settings.encoding) as text:
        first = text.read(1).removeprefix("\ufeff")
        while not first.strip():
            first = text.read(1) or "["
        rest = map(as_bytes, iter(lambda: text.read(STEP_CHARACTERS), ""))
        done, held, size = 0, list[bytes](), 0
        try:
            for values in _split(rest if first == "[" else chain([first.encode()], rest, [b"]"])):
                if not done and values == [b""]:
                    values = []
                for value in values:
                    if len(value) <= MAX_RECORD_BYTES:
                        _check(value)
                    done += 1
                held, size = held + values, size + sum(map(len, values))
                if len(held) >= _OBJECT_ROWS or size >= BLOCK_CHARACTERS:
                    yield _payload_chunk(range(done - len(held) + 1, done + 1), held)
                    held, size = [], 0
            yield _payload_chunk(range(done - len(held) + 1, done + 1), held)
        except (msgspec.DecodeError, RecursionError) as error:
            raise HeadraceError(
                f"{source.name} is neither JSON Lines nor one whole JSON value: "
                f"row {done + 1:,}: {error}"
            ) from None


def _split(parts: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Splits the bytes after an array's `[` at the commas that are outside its values."""
    begun, escape, quoted, depth = b"", b"", False, 0
    for part in parts:
        plain = (escape + part).replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(escape) :]
        codes = np.frombuffer(plain, np.uint8)
        in_text = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
        depths = depth + np.cumsum(_NESTING[codes] * ~in_text)
        escape, quoted, depth = b"\\" * plain.endswith(b"\\"), in_text[-1], depths[-1]
        closing = np.flatnonzero(depths < 0)[:1].tolist()
        commas = np.flatnonzero((codes == ord(",")) & (depths == 0) & ~in_text).tolist()
        cuts = [-1, *commas, *closing, len(part)]
        values = [part[start + 1 : end] for start, end in pairwise(cuts)]
        # Of a value too long to be a record, only enough is kept to refuse it.
        values[0] = begun + values[0][: MAX_RECORD_BYTES + 1 - len(begun)]
        begun = values.pop()
        if closing and (part[closing[0] :].rstrip() != b"]" or any(map(bytes.strip, parts))):
            raise msgspec.DecodeError("something follows the end of the array")
        if values:
            yield [each.strip() if len(each) <= MAX_RECORD_BYTES else each for each in values]
        if closing:
            return
    raise msgspec.DecodeError("the file is cut short")


class Format(NamedTuple):
    sign: bytes | str | Callable[[str, EventSettings], bool]
    """How a file starts: a pattern for its bytes, a pattern for its text, or a test of its text."""
    read: Callable[[Source, EventSettings], Iterator[Any]] | None = None
    """Gives the file's chunks. A file whose format has none is refused by the format's name."""
    is_csv: bool = False
    """If true, `read` gives blocks of CSV text with their first line numbers, not chunks."""


FORMATS = {
    "parquet": Format(b"PAR1", parquet_frames),
    "avro": Format(b"Obj\x01", avro_records),
    "xlsx": Format(rb"PK\x03\x04", sheet_rows, is_csv=True),
    "a workbook of the old kind (xls)": Format(rb"\xd0\xcf\x11\xe0"),
    "compressed with xz": Format(rb"\xfd7zX"),
    "compressed with bzip2": Format(rb"BZh\d1AY"),
    "compressed twice, or with lz4": Format(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x04\x22M\x18"),
    "a tar, 7z or RAR archive": Format(rb"(?s:.{257})ustar[\0 ]|7z\xbc\xaf|Rar!\x1a"),
    "an Arrow or ORC file": Format(rb"ARROW1|ORC[\0-\x1f]"),
    "a SQLite or DuckDB database": Format(rb"SQLite format|(?s:.{8})DUCK.\0"),
    "a SQL dump": Format(rb"PGDMP|(--\s+)+\w+ (database )?dump|CREATE TABLE|INSERT INTO"),
    "a PDF or an image": Format(rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a"),
    "a pickle or a NumPy array": Format(rb"\x80[\2-\5]|\x93NUMPY"),
    "an HTML page": Format(r"(?i)\s*<(!doctype html|html|table)"),
    "XML": Format(r"\s*<([?!]|[\w:]+(\s|>\s*<))"),
    "json": Format(r"\s*+(\[\s*+[{\]]|\{\n )", array_values),
    "snowplow": Format(is_tsv_file, snowplow_lines),
    # The first line may be damaged, as `tail -c` leaves it.
    "json lines": Format(r'\s*+(\Z|\{|.*\n\{")', line_blocks),
    "binary, or UTF-16 that needs --encoding": Format(r".*\0"),
    "csv": Format("", csv_text, is_csv=True),
}
"""For event files and catalogue files alike. The first that fits is taken."""
