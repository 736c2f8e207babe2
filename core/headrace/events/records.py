"""Events from records that are mappings: decoded JSON or msgpack, or a caller's own."""

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from headrace.events.batch import ParseResult
from headrace.events.cells.times import as_moment
from headrace.events.cells.values import is_absent
from headrace.events.columns import assemble
from headrace.events.export import is_exported
from headrace.events.fields import FIELDS, advice, chosen_fields, find_layout, nested
from headrace.events.presets import preset_advice
from headrace.events.presets.base import Record
from headrace.events.reader import FieldColumn
from headrace.events.vendors import read_vendor_records
from headrace.settings.events import EventSettings


def read_records(
    records: Sequence[Record],
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
    users: list[Any] | None = None,
) -> ParseResult:
    """Each record is read by its own fields alone, whatever else is in the batch.

    `users`, if given, takes the place of the records' user field.
    """
    if settings.preset:
        return read_vendor_records(records, settings, record_times_ms, users)
    chosen = chosen_fields(settings)
    layout = find_layout(frozenset().union(*records), chosen)
    cells = {
        field: first_present([_field(records, name) for name in names])
        for field, names in layout.items()
        if field != "alias" or settings.identify_event
    }
    if users is not None:
        cells["user"] = users
    if "fingerprint" in cells and (users or settings.time_format != "auto" or {*chosen} != {None}):
        _read_exported(records, cells, settings)
    columns = {field: FieldColumn(column) for field, column in cells.items()}
    reading = assemble(columns, len(records), settings, record_times_ms)
    for row, row_error in reading.errors.items():
        if not row_error.missing:
            continue
        name, record = chosen[FIELDS.index(row_error.missing)], records[row]
        # A vendor nests the item, so its events would all be skipped as types that have no item.
        is_vendors = not name and preset_advice(frozenset(record))
        if is_vendors or not row_error.skipped:
            field, where = row_error.missing, f" in {name!r}" if name else ""
            if is_vendors or not any(each in record for each in layout.get(field, ())):
                reason = f"no {field}{where} {advice(field, record, not name)}"
            else:
                reason = f"the {field}{where} is empty"
            reading.errors[row] = row_error._replace(reason=reason, skipped=False)
    return reading


def first_present(columns: list[list[Any]]) -> list[Any]:
    """Row by row, the first cell that holds something, or else the first that is given."""
    cells = columns[0]
    for others in columns[1:]:
        pairs = zip(cells, others, strict=True)
        cells = [b if is_absent(a) and (a is None or not is_absent(b)) else a for a, b in pairs]
    return cells


def _field(records: Sequence[Record], name: str) -> list[Any]:
    with suppress(KeyError):
        return list(map(itemgetter(name), records))
    if "." not in name:
        return [record.get(name) for record in records]
    return [nested(record, name) for record in records]


def _read_exported(
    records: Sequence[Record], cells: dict[str, list[Any]], settings: EventSettings
) -> None:
    """Records that Headrace wrote keep its names and its unit of time under any settings."""
    ours = [row for row, record in enumerate(records) if is_exported(record)]
    for field in FIELDS if ours else ():
        column = cells.setdefault(field, [None] * len(records))
        for row in ours:
            column[row] = records[row].get(field)
    if settings.time_format != "auto":
        for row in ours:
            cells["timestamp"][row] = as_moment(cells["timestamp"][row])
