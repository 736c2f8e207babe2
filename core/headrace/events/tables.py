"""Events from tables.

Polars converts a whole column if every cell in it is plain, which is several times faster.
Any other column goes cell by cell through the rules in `cells`, which alone refuse a cell.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import polars as pl

from headrace.errors import HeadraceError
from headrace.events.batch import ParseResult, numbered
from headrace.events.cells.times import TIME_LIMIT
from headrace.events.cells.values import PLACEHOLDER_TEXTS
from headrace.events.columns import assemble
from headrace.events.fields import Layout, advice, chosen_fields, find_layout, table_layout
from headrace.events.identity import WRITTEN_PATTERN, read_fingerprint
from headrace.events.presets import PRESETS
from headrace.events.reader import FieldColumn
from headrace.events.records import first_present, read_records
from headrace.events.vendors import Flattener, preset_columns
from headrace.events.vocabulary import Vocabulary, numbered_texts
from headrace.settings.events import EventSettings

Cells = pl.Series | list[Any]
Table = Mapping[Any, Cells]

_FEW_ROWS = 2000
_NUMERIC_FIELDS = ("timestamp", "value", "price", "progress")
_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d{1,9})?"
_ISO_ZONE = r"(Z| UTC|[+-]\d\d(:?\d\d)?)$"


def flat_columns(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """The columns by name; those inside a struct by their dotted path."""
    columns = {}
    pending = frame.get_columns()
    for column in pending:
        columns[column.name] = column
        if isinstance(column.dtype, pl.Struct):
            parts = column.struct.unnest().get_columns()
            pending.extend(part.alias(f"{column.name}.{part.name}") for part in parts)
    return columns


def read_table(
    source: str, table: Table, settings: EventSettings, vocabulary: Vocabulary | None = None
) -> ParseResult:
    """The events of a table, and the error of each other row."""
    if is_exported_table(table):
        settings = EventSettings(**settings.model_dump(include={"forget_event", "identify_event"}))
    if needs_preset(table, settings):
        return _read_vendor_table(source, table, settings)
    layout: Layout = table_layout(source, list(table), chosen_fields(settings))
    columns = {
        field: _column(field, [table[name] for name in names], settings, vocabulary)
        for field, names in layout.items()
        if names and (field != "alias" or settings.identify_event)
    }
    if settings.preset and "event" in columns:
        flattener, given = Flattener(settings), columns["event"]
        columns["event"] = _renamed(given, flattener.kind, flattener.preset.other_type)
        columns["meaning"] = _renamed(given, flattener.meaning, None)
    shared = vocabulary.names if vocabulary else None
    return assemble(columns, len(table[layout["user"][0]]), settings, names=shared)


def needs_preset(columns: Collection[Any], settings: EventSettings) -> bool:
    """Whether a table's rows are a vendor's records, and not events under the usual names."""
    if not settings.preset:
        return False
    nested = PRESETS[settings.preset].request_columns
    if nested is None or not nested.isdisjoint(columns):
        return True
    return "item" not in find_layout(frozenset(columns), chosen_fields(settings))


def _renamed(
    column: FieldColumn, name_of: Callable[[str], str | None], other: str | None
) -> FieldColumn:
    kinds = [(name_of(cell) if isinstance(cell, str) else None) or other for cell in column.cells]
    # Several of the vendor's types may now be one, and a column's cells must be distinct.
    distinct, codes = numbered(kinds)
    return FieldColumn(distinct, codes if column.rows is None else codes[column.rows])


def _read_vendor_table(source: str, table: Table, settings: EventSettings) -> ParseResult:
    names = preset_columns(table, settings)
    user_names = [settings.user_field or "", *PRESETS[settings.preset].fields["user"]]
    if len(names) < 2 or {name.partition(".")[0] for name in user_names}.isdisjoint(
        name.partition(".")[0] for name in names.values()
    ):
        vendor = PRESETS[settings.preset].vendor
        raise HeadraceError(f"{source} lacks {vendor}'s columns {advice('user', list(table))}")
    cells = [objects("", table[column]) for column in names]
    records = [dict(zip(names.values(), row, strict=True)) for row in zip(*cells, strict=True)]
    return read_records(records, settings)


def is_exported_table(table: Table) -> bool:
    """A table that Headrace wrote keeps its names and its unit of time under any settings."""
    fingerprints = table.get("fingerprint", [])
    if not ("user" in table and "item" in table and len(fingerprints) > 0):
        return False
    if isinstance(fingerprints, pl.Series) and fingerprints.dtype == pl.String:
        return fingerprints.fill_null("").str.contains(f"^{WRITTEN_PATTERN}$").all()
    return all(map(read_fingerprint, fingerprints))


def _column(
    field: str, candidates: list[Cells], settings: EventSettings, vocabulary: Vocabulary | None
) -> FieldColumn:
    cells = candidates[0]
    if len(candidates) > 1 and (isinstance(cells, list) or _has_gaps(cells)):
        return FieldColumn(first_present([objects(field, each) for each in candidates]))
    if isinstance(cells, list) or len(cells) < _FEW_ROWS or field == "fingerprint":
        return FieldColumn(objects(field, cells))
    if field in _NUMERIC_FIELDS:
        plain = _moments(cells, settings) if field == "timestamp" else None
        plain = _numbers(cells, settings) if plain is None else plain
        if plain is not None:
            return FieldColumn(plain.to_numpy(writable=True))
    elif cells.dtype.is_integer():
        cells = cells.cast(pl.String)
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return FieldColumn(objects(field, cells))
    texts = cells.cast(pl.String).fill_null("")
    if field == "item" and vocabulary and (known := vocabulary.column(texts)):
        return known
    return FieldColumn(*numbered_texts(texts))


def _has_gaps(cells: pl.Series) -> bool:
    if cells.dtype.is_integer() or cells.dtype.is_temporal():
        return cells.has_nulls()
    if cells.dtype != pl.String or cells.has_nulls():
        return True
    return ((cells.str.strip_chars() == "") | cells.is_in(PLACEHOLDER_TEXTS)).any()


def objects(field: str, cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    if field in _NUMERIC_FIELDS:
        if isinstance(cells.dtype, pl.Float32):  # Directly, 4.1 would become 4.0999999.
            cells = cells.cast(pl.String).cast(pl.Float64)
        elif isinstance(cells.dtype, pl.Datetime | pl.Date):
            # Python's dates end at the year 9999; these bounds are refused as out of range.
            zone = getattr(cells.dtype, "time_zone", None)
            micros = cells.dt.epoch("us").clip(-2 * TIME_LIMIT, 2 * TIME_LIMIT)
            cells = micros.cast(pl.Datetime("us", zone and "UTC"))
    return cells.to_list()


def _numbers(cells: pl.Series, settings: EventSettings) -> pl.Series | None:
    """The column as Int64 or Float64, if every cell is plainly a number."""
    if "%" in settings.time_format or cells.dtype == pl.Float32:
        return None
    if cells.dtype == pl.String or cells.dtype.is_integer():
        whole = cells.cast(pl.Int64, strict=False)
        if not whole.has_nulls():
            return whole
    if cells.dtype.is_numeric() or (cells.dtype == pl.String and settings.decimal_mark != "comma"):
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count() and (numbers.abs() < 2**53).all():
            return numbers
    return None


def _moments(cells: pl.Series, settings: EventSettings) -> pl.Series | None:
    """The column as UTC times, if every cell is plainly one."""
    if cells.has_nulls() or "%" in settings.time_format:
        return None
    if cells.dtype == pl.String and cells.head(1).str.contains(_ISO).all():
        zoned = cells.str.contains(_ISO + _ISO_ZONE).all()
        if not zoned and not cells.str.contains(_ISO + "$").all():
            return None
        cells = cells.str.replace(" UTC", "Z", literal=True).str.replace(" ", "T", literal=True)
        pattern = "%Y-%m-%dT%H:%M:%S%.f" + ("%#z" if zoned else "")
        cells = cells.str.to_datetime(pattern, time_unit="us", strict=False)
    if not isinstance(cells.dtype, pl.Datetime):
        return None
    if cells.dtype.time_zone is None:
        zone = settings.time_zone
        cells = cells.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    micros = cells.dt.epoch("us")
    plain = not micros.has_nulls() and (micros.abs() < TIME_LIMIT).all()
    return micros.cast(pl.Datetime("us")) if plain else None
