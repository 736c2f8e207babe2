"""A file's events, a block at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

import msgspec
import polars as pl

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import ParseResult, RowError, RowErrors
from headrace.events.cells.values import MAX_RECORD_BYTES, Ambiguous
from headrace.events.fields import REQUIRED, Layout, advice, chosen_fields, find_layout, is_guess
from headrace.events.formats.lists import list_paths, unnested
from headrace.events.formats.parsing import Chunk, parse_records
from headrace.events.formats.readers import as_records, read_chunks
from headrace.events.formats.sources import Source, as_bytes
from headrace.events.identity import WRITTEN_PATTERN
from headrace.events.presets import preset_advice
from headrace.events.presets.base import Record
from headrace.events.records import read_records
from headrace.events.survey import as_table, columns_used
from headrace.events.tables import Cells, Table, flat_columns, has_plain_rows, read_table
from headrace.events.vendors import preset_columns
from headrace.events.vocabulary import Vocabulary
from headrace.kernels.threads import ahead
from headrace.settings.events import EventSettings

_SAMPLE_CHARACTERS = 200_000
_RECORDS_A_SURVEY = 20_000
"""A block of long records has so few that a survey of each would double their cost."""
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[1-9a-cA-C][0-9a-fA-F]{3}|\\u0[0-9a-fA-F]{3})*"'
_WHOLE = r"0|-?[1-9][0-9]{0,17}"
_DECIMAL = r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,14})\.[0-9]{1,17}"
_THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class Block(NamedTuple):
    """What a chunk gave."""

    reading: ParseResult
    lines: Sequence[int] | Longs
    raw: Callable[[int], bytes]
    columns: Layout


def file_blocks(source: Source, settings: EventSettings, vocabulary: Vocabulary) -> Iterator[Block]:
    trusted = Counter[frozenset[str]]()
    for chunk in ahead(read_chunks(source, settings, partial(_likeness, settings))):
        content, block = chunk.content, None
        if isinstance(content, str) and not settings.preset:
            block = _regular_block(source.name, content, chunk, settings, vocabulary)
        elif isinstance(content, dict) and chunk.header:
            block = _csv_block(source.name, content, chunk, settings, vocabulary)
        elif isinstance(content, dict):
            table = flat_columns(pl.DataFrame(content))
            if not any(table[at].dtype == pl.List for at in list_paths(settings) if at in table):
                block = _table_block(source.name, table, chunk, settings, vocabulary)
        yield block or _records_block(
            source.name, unnested(as_records(chunk), settings), settings, trusted
        )


def _likeness(settings: EventSettings, names: list[str]) -> tuple[bool, int]:
    if {"user", "item", "fingerprint"} <= set(names):
        return True, len(names)  # Perhaps an export, which is read under any settings.
    if settings.preset and not has_plain_rows(names, settings):
        known = len(preset_columns(names, settings))
        return known > 1, known
    layout = find_layout(frozenset(names), chosen_fields(settings))
    is_number = any(
        name.isdigit() and int(name[:9]) >= len(names) for name in layout.get("user", ())
    )
    return all(field in layout for field in REQUIRED) and not is_number, len(layout)


def _records_block(
    source: str, chunk: Chunk, settings: EventSettings, trusted: Counter[frozenset[str]]
) -> Block:
    """`trusted` has, for the names last surveyed, how many more records that survey covers."""
    records = cast(list[Record], chunk.content)
    reading = read_records(records, settings)
    reading.errors.update(chunk.errors)
    names, used = frozenset[str]().union(*records), {}
    if len(reading.accepted) and trusted[names] < len(records):
        used = columns_used(source, as_table(records), settings)
        trusted.clear()
        trusted[names] = _RECORDS_A_SURVEY
    if names in trusted:
        trusted[names] -= len(records)
    return Block(reading, chunk.lines, chunk.raw, used)


def _table_block(
    source: str, table: Table, chunk: Chunk, settings: EventSettings, vocabulary: Vocabulary
) -> Block:
    reading = read_table(source, table, settings, vocabulary)
    return Block(reading, chunk.lines, chunk.raw, columns_used(source, table, settings))


def _csv_block(
    source: str, table: Table, chunk: Chunk, settings: EventSettings, vocabulary: Vocabulary
) -> Block:
    is_plain = not settings.preset or has_plain_rows(list(table), settings)
    layout = find_layout(frozenset(table), chosen_fields(settings)) if is_plain else {}
    if is_plain and not layout and not any(chosen_fields(settings)):
        raise HeadraceError(
            f"{source} has no user column {advice('user', list(table))} "
            "or, if the file has no header, name all its columns with --columns"
        )
    for field, names in layout.items():
        chunk.check_names(source, () if is_guess(field, settings) else names)
    if errors := chunk.cut_short(layout.get("timestamp", [])[:1]) | dict(chunk.errors):
        table = {name: _without(cells, errors) for name, cells in table.items()}
    block = _table_block(source, table, chunk, settings, vocabulary)
    if settings.decimal_mark == "auto" and "value" in layout:
        errors |= _doubtful_points(table[layout["value"][0]])
    block.reading.errors.update(errors)
    return block


def _without(cells: Cells, rows: RowErrors) -> Cells:
    if isinstance(cells, list):
        return ["" if row in rows else cell for row, cell in enumerate(cells)]
    return cells.clone().scatter(sorted(rows), None)


def _doubtful_points(values: Cells) -> RowErrors:
    """Beside a value of 3,5, one of 1.200 may be twelve hundred."""
    distinct = set(values if isinstance(values, list) else values.drop_nulls().unique())
    if any("," in cell for cell in distinct):
        for row, cell in enumerate(values):
            if cell and _THOUSANDS_OR_FRACTION.fullmatch(cell):
                doubt = Ambiguous("decimal_mark", ("point", "comma"))
                return {row: RowError(f"value {cell!r} {doubt}", doubt=doubt)}
    return {}


def _regular_block(
    source: str, text: str, chunk: Chunk, settings: EventSettings, vocabulary: Vocabulary
) -> Block | None:
    """None if anything is amiss. It is then read again record by record, which says what."""
    if (frame := regular_table(text)) is not None:
        with suppress(HeadraceError):
            block = _table_block(source, frame.to_dict(), chunk, settings, vocabulary)
            errors = block.reading.errors.values()
            is_vendors = errors and preset_advice(frozenset(frame.columns))
            if all(error.skipped for error in errors) and not is_vendors:
                return block
    return None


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
