"""Events from records that are mappings: decoded JSON or msgpack, or a caller's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from headrace.events.batch import Events
from headrace.events.columns import Column, Fault, Faults, assemble
from headrace.events.fields import ROLES, Chosen, advice, find_layout
from headrace.events.identity import read_fingerprint
from headrace.events.times import as_moment
from headrace.events.values import is_absent
from headrace.settings.events import EventSettings

Record = Mapping[Any, Any]


def read_records(
    records: Sequence[Record],
    chosen: Chosen,
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
) -> tuple[Events, Faults]:
    """Each record is read by its own fields alone, whatever else is in the batch."""
    layout = find_layout(frozenset().union(*records), chosen)
    cells = {
        role: first_present([_field(records, name) for name in names])
        for role, names in layout.items()
    }
    if "fingerprint" in cells and (settings.time_format != "auto" or set(chosen) != {None}):
        _read_exported(records, cells, settings)
    columns = {role: Column(column) for role, column in cells.items()}
    events, faults = assemble(columns, len(records), settings, record_times_ms)
    for row, fault in faults.items():
        if fault.missing:
            name = chosen[ROLES.index(fault.missing)]
            where = f" in {name!r}" if name else ""
            faults[row] = Fault(f"{fault.reason}{where} {advice(fault.missing, records[row])}")
    return events, faults


def first_present(columns: list[list[Any]]) -> list[Any]:
    """Row by row, the first cell that holds something."""
    cells = columns[0]
    for others in columns[1:]:
        cells = [b if is_absent(a) else a for a, b in zip(cells, others, strict=True)]
    return cells


def _field(records: Sequence[Record], name: str) -> list[Any]:
    with suppress(KeyError):
        return list(map(itemgetter(name), records))
    if "." not in name:
        return [record.get(name) for record in records]
    steps = name.split(".")
    return [record[name] if name in record else _nested(record, steps) for record in records]


def _nested(content: Any, steps: list[str]) -> Any:
    try:
        for step in steps:
            content = content[int(step) if isinstance(content, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return content


def _read_exported(
    records: Sequence[Record], cells: dict[str, list[Any]], settings: EventSettings
) -> None:
    """Records that Headrace wrote keep its names and its unit of time under any settings."""
    ours = [row for row, cell in enumerate(cells["fingerprint"]) if read_fingerprint(cell)]
    ours = [row for row in ours if "user" in records[row] and "item" in records[row]]
    for role in ROLES if ours else ():
        column = cells.setdefault(role, [None] * len(records))
        for row in ours:
            column[row] = records[row].get(role)
    if settings.time_format != "auto":
        for row in ours:
            cells["timestamp"][row] = as_moment(cells["timestamp"][row])
