"""A file's events, a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.cells.times import NO_TIME
from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.fields import check_time_is_not_missed, chosen_fields
from headrace.events.formats.delimited import csv_blocks
from headrace.events.formats.parsing import parse_records
from headrace.events.formats.readers import Chunk, check_rows, read_chunks
from headrace.events.formats.text import Block, as_bytes, text_blocks
from headrace.events.identity import WRITTEN_PATTERN
from headrace.events.presets import preset_advice
from headrace.events.records import read_records
from headrace.events.tables import flat_columns, read_table
from headrace.settings.events import EventSettings

_SAMPLE_CHARACTERS = 200_000
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[1-9a-cA-C][0-9a-fA-F]{3}|\\u0[0-9a-fA-F]{3})*"'
_WHOLE = r"0|-?[1-9][0-9]{0,17}"
_DECIMAL = r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,14})\.[0-9]{1,17}"


def file_blocks(path: Path, settings: EventSettings) -> Iterator[Block]:
    source, chunks, rows = str(path), read_chunks(path, settings), 0
    if chunks is None:
        blocks = csv_blocks(source, text_blocks(path, settings.encoding), settings)
    else:
        blocks = (_block(source, chunk, settings) for chunk in chunks)
    for block in blocks:
        check_rows(path, rows := rows + len(block.lines) * block.counted)
        yield block


def _block(source: str, chunk: Chunk, settings: EventSettings) -> Block:
    lines, content = chunk
    if isinstance(content, pl.DataFrame):
        return _table_block(source, content, lines, settings)._replace(counted=False)
    if (
        isinstance(content, str)
        and not settings.preset
        and (frame := regular_table(content)) is not None
    ):
        # If anything is amiss, it is read again record by record, which says what.
        with suppress(HeadraceError):
            block = _table_block(source, frame, lines, settings)
            errors = block.reading.errors.values()
            is_vendors = errors and preset_advice(frozenset(frame.columns))
            if all(error.skipped for error in errors) and not is_vendors:
                return block
    return _records_block(source, *chunk.payloads(), settings)


def _records_block(
    source: str, payloads: list[bytes], lines: Sequence[int], settings: EventSettings
) -> Block:
    records, unparsed = parse_records(payloads)
    reading = read_records(records, settings)
    if len(reading.accepted) and (reading.accepted.time == NO_TIME).all() and not settings.preset:
        check_time_is_not_missed(source, sorted(set().union(*records)), chosen_fields(settings))
    reading.errors.update(unparsed)
    return Block(reading, lines, payloads.__getitem__)


def _table_block(
    source: str, frame: pl.DataFrame, lines: Sequence[int], settings: EventSettings
) -> Block:
    table = flat_columns(frame)
    reading = read_table(source, table, settings)
    if not settings.preset:
        check_time_is_not_missed(source, list(table), chosen_fields(settings))

    def raw(row: int) -> bytes:
        return msgspec.json.encode(frame.row(row, named=True), enc_hook=str)

    return Block(reading, lines, raw)


def regular_table(text: str) -> pl.DataFrame | None:
    """JSON Lines, if every line is flat and has the fields and types of the first ones.

    Polars reads it fast, but would bend any other value to its column's type.
    """
    sample, _ = parse_records(as_bytes(text[:_SAMPLE_CHARACTERS]).split(b"\n")[:-1])
    schema = {}
    fields: list[str] = []
    for name in dict.fromkeys(name for record in sample for name in record):
        types = {type(record.get(name)) for record in sample} - {type(None)}
        schema[name], value = _column_of(types)
        value = f'"{WRITTEN_PATTERN}"' if name == "fingerprint" else f"(?:{value}|null)"
        try:
            field = f"{pl.escape_regex(msgspec.json.encode(name).decode())}: ?{value}"
        except UnicodeEncodeError:
            return None
        optional = "" if name == "fingerprint" else "?"
        fields.append(f"(?:, ?{field}){optional}" if fields else field)
    try:
        lines = pl.Series([text[:-1]]).str.split("\n")[0]
        regular = lines.str.contains(rf"^\{{{''.join(fields)}\}}$")
        if not (fields and (regular & (lines.str.len_bytes() <= MAX_RECORD_BYTES)).all()):
            return None
        return pl.read_ndjson(text.encode(), schema=schema)
    except (pl.exceptions.PolarsError, UnicodeEncodeError):
        return None


def _column_of(types: set[type]) -> tuple[type[pl.DataType], str]:
    """A column's type, and the values that it holds exactly."""
    if types == {int}:
        return pl.Int64, _WHOLE
    if float in types:
        return pl.Float64, _DECIMAL
    return (pl.Boolean, "true|false") if bool in types else (pl.String, _TEXT)
