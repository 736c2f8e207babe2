"""Builds events from the columns of their fields. Every source of events goes through here."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import time_ns

import numpy as np

from headrace.arrays import Bools, Ints, Keys, Longs, name_key
from headrace.events import identity
from headrace.events.batch import ANONYMOUS, FORGET, InputRows, ParseResult, RowError
from headrace.events.cells.times import NO_TIME, TIME_LIMIT
from headrace.events.cells.values import (
    LINK,
    PLACEHOLDERS,
    Invalid,
    is_placeholder,
    read_cell,
    read_currency,
    read_id,
    read_storefront,
)
from headrace.events.reader import FieldColumn, FieldReader
from headrace.settings.event_types import (
    CLICK,
    STANDARD_TYPES,
    event_type,
    usual_name,
    usual_spellings,
)
from headrace.settings.events import EventSettings
from headrace.settings.model import ModelSettings

_LINK_KEY = name_key(LINK)
_ID_FIELDS = ("user", "item", "event", "id", "list", "alias", "order", "currency", "storefront")


def record_micros(record_times_ms: Sequence[int]) -> Longs:
    latest = TIME_LIMIT // 1000 - 1
    millis: Longs = np.array(record_times_ms, np.int64).clip(-latest, latest)
    return millis * 1000


def assemble(
    columns: dict[str, FieldColumn],
    size: int,
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
    names: dict[int, str] | None = None,
) -> ParseResult:
    """The events among `size` rows, and the error of each other row.

    Without `record_times_ms`, events that have no time wait for `place_timeless`.
    `names` are a `Vocabulary`'s, which the events then share and add to.
    """
    reader = FieldReader(columns, size, settings)
    if names is not None:
        reader.names = names
    fingerprint = reader.fingerprints()
    blanked = {field: _blank_placeholders(reader, field, fingerprint) for field in _ID_FIELDS}
    anonymous = RowError(ANONYMOUS, missing="user", skipped=True)
    reader.errors.update(dict.fromkeys(blanked["user"], anonymous))
    users, user = reader.ids("user", required=True)
    orders, order = reader.texts("order"), reader.keys("order")
    kind, purchases = _kinds(reader, order)
    links = _links(reader, kind, users, user)
    item = _items(reader, kind, list(links))
    time, value = reader.times(), reader.values()
    if links:
        rows = np.fromiter(links, np.int64)
        item[rows], kind[rows] = list(links.values()), _LINK_KEY
        if record_times_ms is None:  # A link dated now would be newer than any erasure.
            time[rows[time[rows] == NO_TIME]] = 0
    if record_times_ms is not None and NO_TIME in time:
        time = np.where(time == NO_TIME, record_micros(record_times_ms), time)
    event_id, order_line = reader.keys("id"), None
    if orders:
        order_line = (order != 0) & (time != NO_TIME) & (fingerprint | event_id == identity.UNSET)
    # Stored fingerprints cover the type as it was written, and a click where none was.
    stated = np.where(purchases, np.uint64(name_key(CLICK)), kind)
    identity.by_content(fingerprint, event_id, item, stated, time, value)
    if order_line is not None:
        fingerprint += order * order_line
    if "meaning" in columns:
        clicks = kind == np.uint64(name_key(CLICK))
        kind[clicks] = reader.kinds("meaning")[0][clicks]
    events = InputRows(
        *(users, user, item, kind, time, value, fingerprint),
        names=reader.names,
        served=reader.texts("list"),
        orders=orders,
        order_line=None if settings.preset else order_line,
        stated=stated if orders or NO_TIME in time else None,
        currencies=reader.texts("currency", read_currency),
        storefronts=reader.texts("storefront", read_storefront),
        price=reader.optional_values("price", together=record_times_ms is None),
        progress=reader.optional_values("progress", together=record_times_ms is None),
    )
    rows, errors = np.arange(size), reader.errors
    if errors:
        rows = np.delete(rows, list(errors))
        events = events.take(rows) if names is None else events.pick(rows)
        for row, row_error in errors.items():
            if not row_error.skipped:
                errors[row] = row_error._replace(user=users[user[row]] or None)
    _respell(events, settings)
    return ParseResult(events, errors, rows, reader.dropped)


def _kinds(reader: FieldReader, order: Keys) -> tuple[Keys, Bools]:
    """Each row's type, and the rows that are purchases because they have an order and no type."""
    (kind, untyped), default = reader.kinds(), reader.settings.default_event
    name = event_type(default or "purchase")
    purchases = untyped & (order != 0) & (name == "purchase")
    if (rows := untyped if default else purchases).any():
        kind[rows], reader.names[name_key(name)] = name_key(name), name
    return kind, purchases


def _blank_placeholders(reader: FieldReader, field: str, fingerprint: Keys) -> list[int]:
    """Empties ids such as NULL, and returns their rows. Exported events keep theirs."""
    cells, rows, keys = reader.columns.get(field) or FieldColumn([])
    with suppress(TypeError):  # A cell is a list or a mapping.
        if keys is not None or PLACEHOLDERS.isdisjoint(cells):
            return []
    places = np.arange(len(cells)) if rows is None else rows
    found = np.fromiter(map(is_placeholder, cells), bool)[places] & (fingerprint == identity.UNSET)
    blanked = np.where(found, len(cells), places)
    reader.columns[field] = FieldColumn(list(map([*cells, ""].__getitem__, blanked.tolist())))
    return np.flatnonzero(found).tolist()


def _links(reader: FieldReader, kind: Keys, users: list[str], user: Ints) -> dict[int, int]:
    """By row, the key of each identify event's alias. One that links nothing is skipped."""
    name, found = reader.settings.identify_event, dict[int, int]()
    if not name:
        if _LINK_KEY in reader.names:
            for row in np.flatnonzero(kind == np.uint64(_LINK_KEY)).tolist():
                reader.errors[row] = RowError("the record is a link, and identify_event is not set")
        return found
    for key, field in (name_key(event_type(name)), "alias"), (_LINK_KEY, "item"):
        column = reader.columns.get(field) or FieldColumn([None] * reader.size)
        rows = np.flatnonzero(kind == np.uint64(key))
        cells = rows if column.rows is None else column.rows[rows]
        for row, cell in zip(rows.tolist(), cells.tolist(), strict=True):
            try:
                alias = read_cell("alias", column.cells[cell], read_id)
            except Invalid as error:
                reader.errors[row] = RowError(str(error))
                continue
            if not (alias and users[user[row]]) or alias == users[user[row]]:
                if users[user[row]] or reader.errors[row].missing:
                    reader.errors[row] = RowError(name, skipped=True)
                continue
            found[row] = name_key(alias)
            reader.names |= {found[row]: alias, _LINK_KEY: LINK}
    return found


def _items(reader: FieldReader, kind: Keys, link_rows: list[int]) -> Keys:
    """An erasure gets the item "". A row with no item is skipped if its type has no weight."""
    item = reader.columns.get("item", FieldColumn([])).keys
    if item is None:
        item = reader.named(*reader.ids("item"))
    empty, erasing = item == FORGET, np.zeros(reader.size, bool)
    if reader.settings.forget_event:
        erasing = kind == np.uint64(name_key(event_type(reader.settings.forget_event)))
        item[erasing] = FORGET
        reader.names.update({int(FORGET): ""} if erasing.any() else {})
    if empty.any():
        needing = STANDARD_TYPES | own_types(reader.settings)
        erasing[link_rows] = True  # Links need no item either.
        rows = np.flatnonzero(empty & ~erasing)
        lacking = RowError("no item", missing="item")
        by_kind = {
            key: lacking if name in needing else RowError(name, missing="item", skipped=True)
            for key in np.unique(kind[rows]).tolist()
            for name in [reader.names[key]]
        }
        for row, key in zip(rows.tolist(), kind[rows].tolist(), strict=True):
            reader.errors.setdefault(row, by_kind[key])
    return item


def own_types(settings: EventSettings) -> set[str]:
    """The types, other than the standard ones, that the operator gave a weight."""
    return set(settings.weights) - STANDARD_TYPES if isinstance(settings, ModelSettings) else set()


def _respell(events: InputRows, settings: EventSettings) -> None:
    """Gives a known type's rare spelling its usual one, whose hash the engine recognises."""
    for key in np.unique_counts(events.kind).values:
        name = events.names[int(key)]
        usual = name not in usual_spellings() and usual_name(name)
        if usual and name not in own_types(settings):
            events.kind[events.kind == key] = name_key(usual)
            events.names[name_key(usual)] = usual


_last_placed = threading.local()


def place_timeless(events: InputRows, places: Longs, source: Callable[[], int]) -> None:
    """Gives events with no time an identity by place, and rising times that end now."""
    rows = np.flatnonzero(events.time == NO_TIME)
    if len(rows) and (kind := events.stated) is not None:
        identity.by_place(events.fingerprint, events.item, kind, np.uint64(source()), places)
        # Rows are read faster than the clock advances, so start after the previous batch's end.
        start = max(time_ns() // 1000 - len(rows), getattr(_last_placed, "end", 0))
        _last_placed.end = start + len(rows)
        events.time[rows] = start + np.arange(len(rows))
