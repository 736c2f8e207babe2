"""A file's events, in blocks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.blocks import Block, as_bytes
from headrace.events.containers import check_rows, json_lines, parquet_frames, sniff
from headrace.events.delimited import csv_blocks
from headrace.events.fields import check_time_is_not_missed, chosen_fields
from headrace.events.json_arrays import array_values
from headrace.events.json_tables import regular_table
from headrace.events.parsing import parse_records
from headrace.events.presets import preset_advice
from headrace.events.presets.snowplow import is_tsv_header
from headrace.events.records import read_records
from headrace.events.tables import flat_columns, read_table
from headrace.events.times import NO_TIME
from headrace.settings.events import EventSettings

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
    if len(reading.events) and (reading.events.time == NO_TIME).all() and not settings.preset:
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
