"""A file's events, a block at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, cast

import msgspec
import polars as pl

from headrace.arrays import Bools, Longs
from headrace.errors import HeadraceError
from headrace.events.batch import ParseResult, RowError, RowErrors
from headrace.events.cells.numbers import THOUSANDS_OR_FRACTION
from headrace.events.cells.values import MAX_RECORD_BYTES, Ambiguous
from headrace.events.fields import (
    REQUIRED,
    Layout,
    advice,
    chosen_fields,
    find_layout,
    is_guess,
    nested,
)
from headrace.events.formats.lists import list_paths, unnested
from headrace.events.formats.parsing import Chunk, parse_records
from headrace.events.formats.readers import as_records, read_chunks
from headrace.events.formats.sources import Source, as_bytes
from headrace.events.identity import WRITTEN_PATTERN
from headrace.events.orders import filled_lines, status_columns, without_cancelled
from headrace.events.presets import preset_advice
from headrace.events.presets.base import Record
from headrace.events.records import read_records
from headrace.events.survey import as_table, columns_used
from headrace.events.tables import Cells, Table, flat_columns, needs_preset, read_table
from headrace.events.vendors import preset_columns
from headrace.events.vocabulary import Vocabulary
from headrace.kernels.threads import ahead
from headrace.settings.events import EventSettings

_SAMPLE_CHARACTERS = 200_000
_RECORDS_A_SURVEY = 20_000
"""How many records with the same names one survey covers. A survey costs as much as a block
of long records."""
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[1-9a-cA-C][0-9a-fA-F]{3}|\\u0[0-9a-fA-F]{3})*"'
_WHOLE = r"0|-?[1-9][0-9]{0,17}"
_DECIMAL = r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,14})\.[0-9]{1,17}"


class Block(NamedTuple):
    """The events and errors of one chunk, and the columns that they came from."""

    reading: ParseResult
    lines: Sequence[int] | Longs
    raw: Callable[[int], bytes]
    columns: Layout
    unknown_statuses: Set[tuple[str, str]] = frozenset()
    dated_by_order: Bools | None = None


class BlockReader:
    """Reads a file's chunks by column where it can, which is faster, and otherwise by record."""

    def __init__(self, source: Source, settings: EventSettings, vocabulary: Vocabulary) -> None:
        self._source, self._settings, self._vocabulary = source, settings, vocabulary
        self._surveyed_names, self._records_until_survey = frozenset[str](), 0
        self._last_line: pl.DataFrame | None = None

    def __iter__(self) -> Iterator[Block]:
        settings = self._settings
        for chunk in ahead(read_chunks(self._source, settings, self._header_score)):
            content, block = None if self._needs_records(chunk.content) else chunk.content, None
            if isinstance(content, str) and not settings.preset:
                block = self._from_json_lines(content, chunk)
            elif isinstance(content, dict) and chunk.header:
                block = self._from_csv(content, chunk)
            elif isinstance(content, dict):
                table = flat_columns(pl.DataFrame(content))
                paths = table.keys() & list_paths(settings)
                if not any(table[path].dtype == pl.List for path in paths):
                    block = self._from_table(table, chunk)
            yield block or self._from_records(unnested(as_records(chunk), settings))

    def _needs_records(self, content: Any) -> bool:
        """Whether cells must be taken apart, as several items or as JSON text."""
        settings, table = self._settings, content if isinstance(content, dict) else {}
        paths = [name for name in chosen_fields(settings) if name and name not in table]
        holders = [table[step] for path in paths if (step := path.split(".")[0]) in table]
        has_json = any(isinstance(each, list) or each.dtype == pl.String for each in holders)
        return bool(settings.item_separator) or (has_json and not settings.preset)

    def _header_score(self, names: list[str]) -> tuple[bool, int]:
        if {"user", "item", "fingerprint"} <= set(names):
            return True, len(names)  # Perhaps an export, which is read under any settings.
        if needs_preset(names, self._settings):
            known = len(preset_columns(names, self._settings))
            return known > 1, known
        layout = find_layout(frozenset(names), chosen_fields(self._settings))
        is_number = any(
            name.isdigit() and int(name[:9]) >= len(names) for name in layout.get("user", ())
        )
        return all(field in layout for field in REQUIRED) and not is_number, len(layout)

    def _from_records(self, chunk: Chunk) -> Block:
        records = cast(list[Record], chunk.content)
        reading = read_records(records, self._settings)
        reading.errors.update(chunk.errors)
        names, used = frozenset[str]().union(*records), {}
        is_covered = names == self._surveyed_names and len(records) <= self._records_until_survey
        if len(reading.accepted) and not is_covered:
            used = columns_used(self._source.name, as_table(records), self._settings)
            self._surveyed_names, self._records_until_survey = names, _RECORDS_A_SURVEY
        if names == self._surveyed_names:
            self._records_until_survey -= len(records)
        statuses = {
            name: [nested(record, name) for record in records] for name in self._statuses(names)
        }
        return self._block(reading, chunk, used, statuses)

    def _statuses(self, names: Collection[str]) -> list[str]:
        found = status_columns(names, self._settings)
        if found and found[0] not in names and found[0].split(".")[0] not in names:
            cause = f"has no column {found[0]!r} {advice('cancelled', names, vendors=False)}"
            raise HeadraceError(f"{self._source.name} {cause}")
        return found

    def _block(self, reading: ParseResult, chunk: Chunk, used: Layout, statuses: Table) -> Block:
        unknown = set[tuple[str, str]]()
        if statuses:
            reading, unknown = without_cancelled(reading, statuses, self._settings)
        return Block(reading, chunk.lines, chunk.raw, used, unknown)

    def _with_orders_filled(self, table: Table) -> Table:
        layout = find_layout(frozenset(table), chosen_fields(self._settings))
        if not ("order" in layout and "user" in layout):
            return table
        statuses = self._statuses(table)
        names = {*statuses, *chain(*layout.values())}
        if not all(isinstance(table.get(name), pl.Series) for name in names):
            return table
        # An order may have begun in the block before this one.
        lines, last = pl.DataFrame({name: table[name] for name in sorted(names)}), self._last_line
        carried = [last] if last is not None and last.schema == lines.schema else []
        filled = filled_lines(pl.concat([*carried, lines]), layout, statuses)
        self._last_line = filled.tail(1)
        return {**table, **filled.tail(len(lines)).to_dict()}

    def _from_table(self, table: Table, chunk: Chunk) -> Block:
        source, settings = self._source.name, self._settings
        given, table = table, self._with_orders_filled(table)
        reading = read_table(source, table, settings, self._vocabulary)
        statuses = {name: table[name] for name in self._statuses(table) if name in table}
        block = self._block(reading, chunk, columns_used(source, table, settings), statuses)
        if table is given or not (names := block.columns.get("timestamp")):
            return block
        times = pl.DataFrame({name: given[name] for name in names})
        undated = times.select(pl.all_horizontal(pl.all().is_null())).to_series()
        return block._replace(dated_by_order=undated.to_numpy()) if undated.any() else block

    def _from_csv(self, table: Table, chunk: Chunk) -> Block:
        source, settings = self._source.name, self._settings
        is_plain, chosen = not needs_preset(table, settings), chosen_fields(settings)
        layout = find_layout(frozenset(table), chosen) if is_plain else {}
        if is_plain and not layout and not any(chosen):
            raise HeadraceError(
                f"{source} has no user column {advice('user', list(table))} "
                "or, if the file has no header, name all its columns with --columns"
            )
        for field, names in layout.items():
            chunk.check_names(source, () if is_guess(field, settings) else names)
        if errors := chunk.cut_short(layout.get("timestamp", [])[:1]) | dict(chunk.errors):
            table = {name: _without(cells, errors) for name, cells in table.items()}
        block = self._from_table(table, chunk)
        if settings.decimal_mark == "auto" and "value" in layout:
            errors |= _ambiguous_points(table[layout["value"][0]])
        block.reading.errors.update(errors)
        return block

    def _from_json_lines(self, text: str, chunk: Chunk) -> Block | None:
        """None if any line is bad. The chunk is then read by record, which gives better errors."""
        if (frame := regular_table(text)) is not None:
            with suppress(HeadraceError):
                block = self._from_table(frame.to_dict(), chunk)
                errors = block.reading.errors.values()
                is_vendors = errors and preset_advice(frozenset(frame.columns))
                if all(error.skipped for error in errors) and not is_vendors:
                    return block
        return None


def _without(cells: Cells, rows: RowErrors) -> Cells:
    if isinstance(cells, list):
        return ["" if row in rows else cell for row, cell in enumerate(cells)]
    return cells.clone().scatter(sorted(rows), None)


def _ambiguous_points(values: Cells) -> RowErrors:
    """Beside a value of 3,5, one of 1.200 may be twelve hundred."""
    distinct = set(values if isinstance(values, list) else values.drop_nulls().unique())
    if any("," in cell for cell in distinct):
        for row, cell in enumerate(values):
            if cell and THOUSANDS_OR_FRACTION.fullmatch(cell.removeprefix("-")):
                error = Ambiguous("decimal_mark")
                return {row: RowError(f"value {cell!r} {error}", ambiguous=error.setting)}
    return {}


def regular_table(text: str) -> pl.DataFrame | None:
    """JSON Lines, if every line is flat and has the fields and types of the first ones.

    Polars reads it fast, but would silently convert a value of another type.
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
