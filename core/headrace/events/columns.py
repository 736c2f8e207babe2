"""The one definition of an event: every source hands its fields here, as columns.

A column is first tried whole, which is fast. If anything in it is unusual, each cell goes by the
rules of `values` and `times`, which say why it fails.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Doubles, Ints, Keys, Longs
from headrace.events import identity
from headrace.events.batch import FORGET, Events
from headrace.events.faults import Fault, Faults, Reading
from headrace.events.times import NO_TIME, TIME_LIMIT, read_time, read_unix_times
from headrace.events.types import own_types
from headrace.events.values import (
    CLICK,
    LINK,
    STANDARD_TYPES,
    Ambiguous,
    Invalid,
    are_clean_ids,
    event_type,
    read_id,
    read_value,
    shown,
)
from headrace.names import name_key
from headrace.settings.events import EventSettings

_CLICK_KEY = name_key(CLICK)
_LINK_KEY = name_key(LINK)
_NONE = type(None)


class Column(NamedTuple):
    cells: list[Any] | Array
    """Any objects; or int64, float64, or datetime64[us] in UTC and within the limit."""
    rows: Array | None = None
    """If given, the position in `cells` for each row, and each cell is distinct and in use."""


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
    reader = _Reader(columns, size, settings)
    users, user = reader.ids("user", required=True)
    kind = reader.kinds()
    links = reader.links(kind, users, user)
    item = reader.items(kind)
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
    events = Events(users, user, item, kind, time, value, fingerprint, reader.lists(), reader.names)
    rows, faults = np.arange(size), reader.faults
    if faults:
        rows = np.delete(rows, list(faults))
        events = events.take(rows)
        for row, fault in faults.items():
            if not fault.skipped:
                faults[row] = fault._replace(user=users[user[row]] or None)
    return Reading(events, faults, rows)


class _Reader:
    def __init__(self, columns: dict[str, Column], size: int, settings: EventSettings) -> None:
        self.columns, self.size, self.settings = columns, size, settings
        self.faults: Faults = {}
        self.names: dict[int, str] = {}
        self._link_rows: list[int] = []

    def ids(self, role: str, required: bool = False) -> tuple[list[str], Ints]:
        """The distinct ids, "" among them if a row has none, and each row's position there."""
        if role not in self.columns:
            self.columns[role] = Column([""] * self.size)
        column = self.columns[role]
        cells = _as_list(column.cells)
        types = set(map(type, cells))
        if types == {int}:
            cells = list(map(str, cells))
        if not (types in ({str}, {int}) and are_clean_ids(cells)):
            cells = self._each(role, cells, read_id, "")
        elif column.rows is not None and "" not in cells:
            return cells, column.rows
        first: dict[str, int] = {}
        firsts = np.fromiter(map(first.setdefault, cells, count()), np.intp, len(cells))
        positions = np.empty(len(cells), np.int32)
        positions[np.fromiter(first.values(), np.intp, len(first))] = np.arange(len(first))
        codes = self._spread(role, positions[firsts])
        if required and "" in first:
            for row in np.flatnonzero(codes == positions[first[""]]).tolist():
                self.faults.setdefault(row, Fault(f"no {role}", missing=role))
        return list(first), codes

    def links(self, kind: Keys, users: list[str], user: Ints) -> dict[int, int]:
        """By row, the key of each identify event's alias. One that links nothing is skipped."""
        name, found = self.settings.identify_event, dict[int, int]()
        if not name:
            if _LINK_KEY in self.names:
                for row in np.flatnonzero(kind == np.uint64(_LINK_KEY)).tolist():
                    self.faults[row] = Fault("the record is a link, and identify_event is not set")
            return found
        for key, role in (name_key(event_type(name)), "alias"), (_LINK_KEY, "item"):
            column = self.columns.get(role) or Column([None] * self.size)
            rows = np.flatnonzero(kind == np.uint64(key))
            cells = rows if column.rows is None else column.rows[rows]
            for row, cell in zip(rows.tolist(), cells.tolist(), strict=True):
                try:
                    alias = read_id(column.cells[cell])
                except Invalid as error:
                    self.faults[row] = Fault(f"alias {shown(column.cells[cell])} {error}")
                    continue
                if not (alias and users[user[row]]) or alias == users[user[row]]:
                    if users[user[row]] or self.faults[row].missing:
                        self.faults[row] = Fault(name, skipped=True)
                    continue
                found[row] = name_key(alias)
                self.names |= {found[row]: alias, _LINK_KEY: LINK}
        self._link_rows = list(found)
        return found

    def items(self, kind: Keys) -> Keys:
        """The type that erases a user has the item "". A type with no weight need have none."""
        names, codes = self.ids("item")
        item, erasing = self.named(names, codes), np.zeros(self.size, bool)
        if self.settings.forget_event:
            erasing = kind == np.uint64(name_key(event_type(self.settings.forget_event)))
            item[erasing] = FORGET
            self.names.update({int(FORGET): ""} if erasing.any() else {})
        if "" in names:
            needing = STANDARD_TYPES | own_types(self.settings)
            erasing[self._link_rows] = True  # Links need none either.
            rows = np.flatnonzero((codes == names.index("")) & ~erasing)
            lacking = Fault("no item", missing="item")
            by_kind = {
                key: lacking if name in needing else Fault(name, missing="item", skipped=True)
                for key in np.unique(kind[rows]).tolist()
                for name in [self.names[key]]
            }
            for row, key in zip(rows.tolist(), kind[rows].tolist(), strict=True):
                self.faults.setdefault(row, by_kind[key])
        return item

    def named(self, names: list[str], codes: Ints) -> Keys:
        keys = list(map(name_key, names))
        self.names.update(zip(keys, names, strict=True))
        return np.array(keys, np.uint64)[codes]

    def kinds(self) -> Keys:
        if "event" not in self.columns:
            self.names[_CLICK_KEY] = CLICK
            return np.full(self.size, _CLICK_KEY, np.uint64)
        names, codes = self.ids("event")
        return self.named(list(map(event_type, names)), codes)

    def event_ids(self) -> Keys:
        if "id" not in self.columns:
            return np.zeros(self.size, np.uint64)
        names, codes = self.ids("id")
        keys = np.array(list(map(name_key, names)), np.uint64)
        if "" in names:
            keys[names.index("")] = identity.UNSET
        return keys[codes]

    def fingerprints(self) -> Keys:
        if "fingerprint" not in self.columns:
            return np.zeros(self.size, np.uint64)
        kept = identity.read_fingerprints(_as_list(self.columns["fingerprint"].cells))
        return self._spread("fingerprint", kept)

    def lists(self) -> dict[int, str]:
        if "list" not in self.columns:
            return {}
        names, codes = self.ids("list")
        return {row: names[code] for row, code in enumerate(codes.tolist()) if names[code]}

    def times(self) -> Longs:
        if "timestamp" not in self.columns:
            return np.full(self.size, NO_TIME)
        cells, times = self.columns["timestamp"].cells, None
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            times = cells.view(np.int64)
        elif (numbers := _as_numbers(cells)) is not None:
            times = read_unix_times(numbers, self.settings)
        if times is None:
            settings = self.settings
            each = self._each("timestamp", cells, lambda cell: read_time(cell, settings), NO_TIME)
            times = np.array(each, np.int64)
        return self._spread("timestamp", times)

    def values(self) -> Doubles:
        if "value" not in self.columns:
            return np.full(self.size, np.nan)
        cells, mark = self.columns["value"].cells, self.settings.decimal_mark
        numbers = _as_numbers(cells)
        if numbers is None or np.isinf(numbers).any():
            numbers = np.array(self._each("value", cells, lambda cell: read_value(cell, mark), 0.0))
        return self._spread("value", numbers.astype(np.float64))

    def _each(
        self, role: str, cells: list[Any] | Array, rule: Callable[[Any], Any], filler: Any
    ) -> list[Any]:
        """Applies `rule` cell by cell, and notes the rows that it refuses."""
        results, faults = [], {}
        for position, cell in enumerate(_as_list(cells)):
            try:
                results.append(rule(cell))
            except Invalid as error:
                doubt = error.with_traceback(None) if isinstance(error, Ambiguous) else None
                nested = isinstance(cell, dict | list)
                hint = f"; name a field inside it, with dots, by --{role}-column" if nested else ""
                faults[position] = Fault(f"{role} {shown(cell)} {error}{hint}", doubt=doubt)
                results.append(filler)
        if faults:
            positions = self._spread(role, np.arange(len(cells)))
            for row in np.flatnonzero(np.isin(positions, list(faults))).tolist():
                self.faults.setdefault(row, faults[positions[row]])
        return results

    def _spread(self, role: str, by_cell: Array) -> Array:
        rows = self.columns[role].rows
        return by_cell if rows is None else by_cell[rows]


def _as_list(cells: list[Any] | Array) -> list[Any]:
    return cells if isinstance(cells, list) else cells.tolist()


def _as_numbers(cells: list[Any] | Array) -> Array | None:
    """The cells as int64 or float64, with NaN for none, if no digit is lost that way."""
    if isinstance(cells, np.ndarray):
        return cells
    types = set(map(type, cells))
    with suppress(OverflowError):
        if types == {int}:
            return np.array(cells, np.int64)
        if types <= {int, float, _NONE}:
            numbers = np.array(cells, np.float64)
            return None if (np.abs(numbers) >= 2**53).any() else numbers
    return None
