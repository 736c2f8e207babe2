"""Tells a file's format by its content, and takes its records out, whatever they describe."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from gzip import GzipFile
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.cells.times import NO_TIME
from headrace.events.fields import check_time_is_not_missed, chosen_fields
from headrace.events.formats.delimited import csv_blocks
from headrace.events.formats.json_files import array_values, regular_table
from headrace.events.formats.parsing import parse_records
from headrace.events.formats.text import Block, as_bytes, open_bytes, text_blocks
from headrace.events.presets import preset_advice
from headrace.events.presets.snowplow import is_plainly_tsv, is_tsv, is_tsv_header
from headrace.events.records import read_records
from headrace.events.tables import flat_columns, read_table
from headrace.settings.events import EventSettings

Form = Literal["parquet", "json", "json lines", "snowplow", "csv"]
TextBlocks = Iterator[tuple[int, str]]

_FREE_ROWS = 500_000
_ROWS_A_BYTE = 100
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zX": "compressed with xz; unpack it, or use gzip",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
}


def sniff(path: Path, settings: EventSettings) -> tuple[Form, TextBlocks]:
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic in _OTHER_FORMATS:
        raise HeadraceError(f"{path} is {_OTHER_FORMATS[magic]}")
    if magic == b"PAR1":
        return "parquet", iter(())
    rest = text_blocks(path, settings.encoding)
    first = next(rest, (1, ""))
    blocks, top = chain([first], rest), first[1][:100_000].lstrip()
    if top[:1] == "[" and top[1:].lstrip()[:1] in ("{", "]"):
        return "json", blocks
    if top.startswith("{\n "):  # One object, indented.
        return "json", blocks
    lines = as_bytes(first[1][:100_000]).split(b"\n", 50)[:50]
    if is_plainly_tsv(lines[0]) or (settings.preset == "snowplow" and _is_headless(lines)):
        return "snowplow", blocks
    # A damaged first line, as `tail -c` leaves, does not make JSON Lines a CSV file.
    if not top or top.startswith("{") or top.partition("\n")[2].startswith('{"'):
        return "json lines", blocks
    return "csv", blocks


def _is_headless(lines: list[bytes]) -> bool:
    """A warehouse's table is as wide as Snowplow's TSV, but has a header and more columns."""
    return any(map(is_tsv, lines)) and not any(b"unstruct_event_" in line.lower() for line in lines)


def json_lines(first: int, text: str) -> tuple[list[bytes], list[int]]:
    """The lines that are not blank, and their numbers."""
    lines = as_bytes(text).split(b"\n")
    numbers = [number for number, line in enumerate(lines, first) if line.strip()]
    return list(filter(bytes.strip, lines)), numbers


def check_rows(path: Path, rows: int) -> None:
    """Gzipped logs take some 5 to 10 bytes a row. Far fewer would let a small file fill memory."""
    if rows > _FREE_ROWS and rows > path.stat().st_size:
        raise HeadraceError(
            f"{path} unpacks to more rows than it has bytes; if that is right, unpack it first"
        )


def parquet_frames(path: Path, step: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """`step` rows at a time, each with the place of its first."""
    with open_bytes(path) as file:
        scan = pl.scan_parquet(file.read() if isinstance(file, GzipFile) else file)
        size = scan.select(pl.len()).collect().item()
        if size > max(_FREE_ROWS, _ROWS_A_BYTE * path.stat().st_size):
            raise HeadraceError(
                f"{path} claims {size:,} rows, over {_ROWS_A_BYTE} for each of its bytes; "
                "if that is right, save it as CSV"
            )
        for start in range(0, max(size, 1), step):
            yield start, scan.slice(start, step).collect()


_PARQUET_ROWS = 250_000
_VENDOR_ROWS = 20_000  # These become Python objects.


def file_blocks(path: Path, settings: EventSettings) -> Iterator[Block]:
    source, (form, blocks) = str(path), sniff(path, settings)
    if form == "parquet":
        frames = parquet_frames(path, _VENDOR_ROWS if settings.preset else _PARQUET_ROWS)
        return (_table_block(source, frame, start, settings) for start, frame in frames)
    if form == "json":
        values = array_values(path, settings.encoding)
        return _counted(path, (_json_block(source, *some, settings) for some in values))
    readers = {"snowplow": _snowplow_blocks, "json lines": _json_lines_blocks, "csv": csv_blocks}
    return _counted(path, readers[form](source, blocks, settings))


def _counted(path: Path, blocks: Iterator[Block]) -> Iterator[Block]:
    rows = 0
    for block in blocks:
        rows += len(block.lines)
        check_rows(path, rows)
        yield block


def _json_lines_blocks(
    source: str, blocks: Iterator[tuple[int, str]], settings: EventSettings
) -> Iterator[Block]:
    for first, text in blocks:
        if not settings.preset and (block := _regular_block(source, first, text, settings)):
            yield block
            continue
        yield _json_block(source, *json_lines(first, text), settings)


def _snowplow_blocks(
    source: str, blocks: Iterator[tuple[int, str]], settings: EventSettings
) -> Iterator[Block]:
    """Its TSV has no header unless one was added, and its quotes are JSON's, not CSV's."""
    for first, text in blocks:
        lines = {
            number: line
            for number, line in enumerate(as_bytes(text).split(b"\n"), first)
            if line.strip() and not is_tsv_header(line)
        }
        yield _json_block(source, list(lines.values()), list(lines), settings)


def _regular_block(source: str, first: int, text: str, settings: EventSettings) -> Block | None:
    """None if anything is amiss: read record by record, the block then says what."""
    if (frame := regular_table(text)) is not None:
        with suppress(HeadraceError):
            block = _table_block(source, frame, first - 1, settings)
            faults = block.reading.faults.values()
            skips_only = all(fault.skipped for fault in faults)
            is_vendors = faults and preset_advice(frozenset(frame.columns))
            return block if skips_only and not is_vendors else None
    return None


def _json_block(
    source: str, payloads: list[bytes], lines: Sequence[int], settings: EventSettings
) -> Block:
    records, unparsed = parse_records(payloads)
    reading = read_records(records, settings)
    if len(reading.accepted) and (reading.accepted.time == NO_TIME).all() and not settings.preset:
        check_time_is_not_missed(source, sorted(set().union(*records)), chosen_fields(settings))
    reading.faults.update(unparsed)
    return Block(reading, lines, payloads.__getitem__)


def _table_block(source: str, frame: pl.DataFrame, start: int, settings: EventSettings) -> Block:
    table = flat_columns(frame)
    reading = read_table(source, table, settings)
    if not settings.preset:
        check_time_is_not_missed(source, list(table), chosen_fields(settings))

    def raw(row: int) -> bytes:
        return msgspec.json.encode(frame.row(row, named=True), enc_hook=str)

    return Block(reading, range(start + 1, start + len(frame) + 1), raw)
