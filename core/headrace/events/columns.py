"""The one definition of an event: every source hands its fields here, as columns."""

from collections.abc import Sequence

import numpy as np

from headrace.arrays import Ints, Keys, Longs, name_key
from headrace.event_types import CLICK, STANDARD_TYPES, event_type
from headrace.events import identity
from headrace.events.batch import FORGET, Events, Reading, RowError
from headrace.events.roles import Column, RoleReader
from headrace.events.times import NO_TIME, TIME_LIMIT
from headrace.events.types import own_types, respell
from headrace.events.values import LINK, Invalid, read_id, shown
from headrace.settings.events import EventSettings

_LINK_KEY = name_key(LINK)


def record_micros(record_times_ms: Sequence[int]) -> Longs:
    latest = TIME_LIMIT // 1000 - 1
    millis: Longs = np.array(record_times_ms, np.int64).clip(-latest, latest)
    return millis * 1000


def assemble(
    columns: dict[str, Column],
    size: int,
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
) -> Reading:
    """The events among `size` rows, and the fault of each other row.

    Without `record_times_ms`, events that have no time wait for `timeless.place_timeless`.
    """
    reader = RoleReader(columns, size, settings)
    users, user = reader.ids("user", required=True)
    kind = reader.kinds()
    links = _links(reader, kind, users, user)
    item = _items(reader, kind, list(links))
    time, value = reader.times(), reader.values()
    if links:
        rows = np.fromiter(links, np.int64)
        item[rows], kind[rows] = list(links.values()), _LINK_KEY
        if record_times_ms is None:  # Dated now, it would outlive every erasure of its user.
            time[rows[time[rows] == NO_TIME]] = 0
    if record_times_ms is not None and NO_TIME in time:
        time = np.where(time == NO_TIME, record_micros(record_times_ms), time)
    fingerprint = reader.fingerprints()
    identity.by_content(fingerprint, reader.event_ids(), item, kind, time, value)
    if "meaning" in columns:  # What a preset's clicks stand for. It is no part of their identity.
        clicks = (kind == np.uint64(name_key(CLICK))) & (fingerprint != identity.UNSET)
        kind[clicks] = reader.kinds("meaning")[clicks]
    events = Events(users, user, item, kind, time, value, fingerprint, reader.lists(), reader.names)
    rows, faults = np.arange(size), reader.faults
    if faults:
        rows = np.delete(rows, list(faults))
        events = events.take(rows)
        for row, fault in faults.items():
            if not fault.skipped:
                faults[row] = fault._replace(user=users[user[row]] or None)
    respell(events, settings)
    return Reading(events, faults, rows)


def _links(reader: RoleReader, kind: Keys, users: list[str], user: Ints) -> dict[int, int]:
    """By row, the key of each identify event's alias. One that links nothing is skipped."""
    name, found = reader.settings.identify_event, dict[int, int]()
    if not name:
        if _LINK_KEY in reader.names:
            for row in np.flatnonzero(kind == np.uint64(_LINK_KEY)).tolist():
                reader.faults[row] = RowError("the record is a link, and identify_event is not set")
        return found
    for key, role in (name_key(event_type(name)), "alias"), (_LINK_KEY, "item"):
        column = reader.columns.get(role) or Column([None] * reader.size)
        rows = np.flatnonzero(kind == np.uint64(key))
        cells = rows if column.rows is None else column.rows[rows]
        for row, cell in zip(rows.tolist(), cells.tolist(), strict=True):
            try:
                alias = read_id(column.cells[cell])
            except Invalid as error:
                reader.faults[row] = RowError(f"alias {shown(column.cells[cell])} {error}")
                continue
            if not (alias and users[user[row]]) or alias == users[user[row]]:
                if users[user[row]] or reader.faults[row].missing:
                    reader.faults[row] = RowError(name, skipped=True)
                continue
            found[row] = name_key(alias)
            reader.names |= {found[row]: alias, _LINK_KEY: LINK}
    return found


def _items(reader: RoleReader, kind: Keys, link_rows: list[int]) -> Keys:
    """The type that erases a user has the item "". A type with no weight need have none."""
    names, codes = reader.ids("item")
    item, erasing = reader.named(names, codes), np.zeros(reader.size, bool)
    if reader.settings.forget_event:
        erasing = kind == np.uint64(name_key(event_type(reader.settings.forget_event)))
        item[erasing] = FORGET
        reader.names.update({int(FORGET): ""} if erasing.any() else {})
    if "" in names:
        needing = STANDARD_TYPES | own_types(reader.settings)
        erasing[link_rows] = True  # Links need none either.
        rows = np.flatnonzero((codes == names.index("")) & ~erasing)
        lacking = RowError("no item", missing="item")
        by_kind = {
            key: lacking if name in needing else RowError(name, missing="item", skipped=True)
            for key in np.unique(kind[rows]).tolist()
            for name in [reader.names[key]]
        }
        for row, key in zip(rows.tolist(), kind[rows].tolist(), strict=True):
            reader.faults.setdefault(row, by_kind[key])
    return item
