"""Which columns of a file are read, and whether one that matters is not.

A column under an unusual name is never read on a guess, since it may as well be a product's
release date or its mean rating. It is named, with the flag that reads it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import starmap
from shlex import quote
from typing import Any

import numpy as np
import polars as pl

from headrace.arrays import Array
from headrace.errors import HeadraceError
from headrace.events.batch import InputRows, distinct
from headrace.events.cells.numbers import read_value
from headrace.events.cells.times import NO_TIME, read_time
from headrace.events.cells.values import NO_VALUE, Ambiguous, Invalid, is_absent
from headrace.events.fields import FIELDS, Layout, chosen_fields, find_layout
from headrace.events.identity import user_fingerprints
from headrace.events.orders import is_cancelled, status_columns
from headrace.events.presets.base import Record
from headrace.events.records import first_present
from headrace.events.tables import Cells, Table, is_exported_table, needs_preset, objects
from headrace.events.vendors import preset_columns
from headrace.settings.event_types import CLICK, event_type, plain, usual_name
from headrace.settings.events import EventSettings

Sample = dict[str, list[Any]]

_SAMPLE_ROWS = 200
_NESTING = 4
_TIME_NAME = re.compile(r"(?i:(^|[\W_])(time|date)|(time|date|stamp)$|_at$)|[a-z]At$")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|key)$|(number|code|isbn|sku|phone|hash)$)|[a-z]I[dD]$")
_TYPE_NAME = re.compile(
    r"(user)?(event|action|interaction|behaviou?r|feedback|activity|engagement)"
    r"(type|name|kind|code)?|type|kind|verb"
)
_RATING_NAME = re.compile(r"rating|stars?$|^(user|review)?(score|grade|vote|rate)$|^overall$")
_SUMMARY_NAME = re.compile(r"avg|average|mean|count|num|total|id$")
_VISITOR_NAME = re.compile(r"session|visit|anonymous|cookie|(device|client)id")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?")
_LIKELY_TIMES = range(631_152_000 * 10**6, 2_208_988_800 * 10**6)  # From 1990 to 2040.
_ANONYMOUS_IDS = NO_VALUE | {"<na>", "-", "-1", "anonymous", "anon", "guest", "unknown"}
"""Ids that often mean an unknown visitor, but may also belong to a real user."""
_OUTSIZED_SHARE = 0.05
_LATEST_RETRY = 3600 * 10**6
"""A tracker that sends an event again may give it a later time, but not by more than this."""
_ORDER_NAME = re.compile(
    r"(amazon|merchant|sales)?(order|invoice|receipt|bestell|commande|pedido)(number|nummer|no|nr|id)"
    r"|incrementid|invoice|ordername"
)
_NO_STATUS_NAME = re.compile(r"name|title|descr|product|categor|note|customer|mail|city|address")
_AMOUNT_NAME = re.compile(r"amount|total|qty|quantity|tax|reason")
_ITEM_LIST = re.compile(r"([^\W\d]*-?)\d+(?P<gap> |[,;|] ?)\1\d+((?P=gap)\1\d+)*")
"""Ids of one form, such as N1 N2 N3."""


def columns_used(source: str, table: Table, settings: EventSettings) -> Layout:
    """The columns that hold each field. Raises if one that matters seems to go unread."""
    if is_exported_table(table):
        return {field: [field] for field in FIELDS if field in table}
    if needs_preset(table, settings):
        return {f"{settings.preset} preset": list(map(str, preset_columns(table, settings)))}
    layout = find_layout(frozenset(table), chosen_fields(settings))
    idle = {"fingerprint"} if settings.identify_event else {"fingerprint", "alias"}
    used = {field: names for field, names in layout.items() if field not in idle}
    taken = {name for names in used.values() for name in names}
    statuses = [name for name in status_columns(table, settings) if name not in taken]
    taken.update(statuses)
    sample = {str(name): _sampled(cells) for name, cells in table.items()}
    read = {
        field: first_present([sample[name] for name in names])
        for field, names in used.items()
        if sample.keys() >= set(names)
    }
    unread = {name: cells for name, cells in sample.items() if name not in taken}
    is_orders = "event" not in used and ("order" in used or settings.default_event == "purchase")
    problems = [
        _unread_time(unread, read.get("timestamp", []), used, settings),
        _unread_type(unread, read.get("event", []), settings),
        _unread_order(unread, used, settings),
        _unread_status(unread, {name: sample.get(name, []) for name in statuses}, settings)
        if is_orders
        else "",
        _joined_items(read.get("item", []), settings),
        _unread_rating(unread, read.get("value", []), settings),
        _merged_visitors(sample, read.get("user", []), used, settings),
    ]
    if any(problems):
        raise HeadraceError(f"{source} " + ". It also ".join(filter(None, problems)))
    return used | {"cancelled": statuses} if statuses and is_orders else used


def check_ids(source: str, events: InputRows, used: Layout) -> None:
    """Raises if the id makes duplicates of rows that cannot be one event."""
    keys = user_fingerprints(events)
    if len(distinct(keys)) == len(keys):
        return
    rows = np.argsort(keys)
    alike = np.flatnonzero(keys[rows[1:]] == keys[rows[:-1]])
    rows, others = rows[alike], rows[alike + 1]
    apart = np.abs(events.time[rows] - events.time[others]) > _LATEST_RETRY
    # In an export of orders, `id` is often the order's, and so the same on each of its lines.
    if apart.any() or ("order" in used and "event" not in used):
        row, name = rows[apart.argmax()], used["id"][0]
        user, item = events.users[events.user[row]], events.names[int(events.item[row])]
        when = " that are hours or days apart" if apart.any() else ""
        raise HeadraceError(
            f"{source} has the same {name!r} in rows of the user {user!r} and the item {item!r}"
            f"{when}, so it may not be the event's own id; keep all such rows with "
            f'--id-column "", or only the first with --id-column {quote(name)}'
        )


def as_table(records: Sequence[Record]) -> Table:
    """Some of the records, among them one with each top-level name. Nested fields get dots."""
    holders = {name: record for record in records for name in record}
    some = [*_sampled(list(records)), *list(holders.values())[:_SAMPLE_ROWS]]
    rows = [dict(_flattened(record)) for record in some]
    names = Counter(name for row in rows for name in row).most_common(5 * _SAMPLE_ROWS)
    return {name: [row.get(name) for row in rows] for name, _ in names}


def outsized_users(users: Sequence[str], counts: Array) -> dict[str, int]:
    """The ids with so many of the rows that they may be a default value, a kiosk or a robot."""
    total, found = int(counts.sum()), {}
    for at in np.flatnonzero(counts >= max(_OUTSIZED_SHARE * total, 2)).tolist():
        stands_out = counts[at] >= 10 * np.median(counts)
        if stands_out or users[at].lower() in _ANONYMOUS_IDS:
            found[users[at]] = int(counts[at])
    return found


def _unread_time(unread: Sample, times: list[Any], used: Layout, settings: EventSettings) -> str:
    if settings.timestamp_field is not None or not unread:
        return ""
    undated = [row for row, cell in enumerate(times) if not _is_time(cell, settings)]
    is_read = any(map(_holds_something, times))
    if is_read:
        unread = {name: [cells[row] for row in undated] for name, cells in unread.items()}
    dated = [
        name
        for name, cells in unread.items()
        if _mostly(cells, lambda cell: _is_time(cell, settings))
        and not (_ID_NAME.search(name) and _mostly(cells, _is_number))
    ]
    dated.sort(key=lambda name: not _TIME_NAME.search(name))
    if is_read:
        own = used["timestamp"][0]
        otherwise = f"keep to {own!r} with --timestamp-column {quote(own)}"
        return _suggestion("timestamp", f"lacks dates in {own!r}", dated, otherwise)
    named = [n for n, cells in unread.items() if _TIME_NAME.search(n) and _mostly(cells)]
    otherwise = 'read no times with --timestamp-column ""'
    return _suggestion("timestamp", "gives no times", dated or named, otherwise)


def _unread_type(unread: Sample, types: list[Any], settings: EventSettings) -> str:
    if (
        settings.event_field is not None
        or settings.default_event
        or any(map(_holds_something, types))
    ):
        return ""
    known = [name for name, cells in unread.items() if _mostly(cells, _is_type)]
    named = [n for n, cells in unread.items() if _TYPE_NAME.fullmatch(plain(n)) and _mostly(cells)]
    names = [
        name
        for name in sorted(known or named, key=lambda name: name not in named)
        if {event_type(str(cell)) for cell in unread[name] if _holds_something(cell)} != {CLICK}
    ]
    otherwise = 'read none with --event-column ""'
    return _suggestion("event", "gives no event types", names, otherwise)


def _unread_order(unread: Sample, used: Layout, settings: EventSettings) -> str:
    if settings.order_field is not None or "order" in used or "event" in used:
        return ""
    names = [
        name
        for name, cells in unread.items()
        if (_ORDER_NAME.fullmatch(plain(name)) and _mostly(cells))
        or (plain(name) == "name" and _mostly(cells, lambda cell: str(cell).startswith("#")))
    ]
    return _suggestion("order", "gives no orders", names, 'read none with --order-column ""')


def _unread_status(unread: Sample, statuses: Sample, settings: EventSettings) -> str:
    """Notices a column that marks a row which the columns that are read do not."""
    if settings.cancelled_field is not None:
        return ""

    def marked(name: str, cells: list[Any]) -> set[int]:
        held = ((row, cell) for row, cell in enumerate(cells) if _holds_something(cell))
        return {row for row, cell in held if is_cancelled(name, cell, settings)}

    known = set[int]().union(*starmap(marked, statuses.items()))
    names = [
        name
        for name, cells in unread.items()
        if not _NO_STATUS_NAME.search(plain(name))
        and not (statuses and _AMOUNT_NAME.search(plain(name)))  # A refund may be partial.
        and marked(name, cells) - known
    ]
    otherwise = 'keep every order with --cancelled-column ""'
    return _suggestion("cancelled", "gives no cancellations", names, otherwise)


def _joined_items(items: list[Any], settings: EventSettings) -> str:
    lists = [found for cell in items if (found := _ITEM_LIST.fullmatch(str(cell)[:2048]))]
    if settings.item_separator is not None or not lists or len(lists) < 0.05 * len(items):
        return ""
    return (
        f"seems to have several items in a cell, such as {lists[0][0][:60]!r}; split them with "
        f'--item-separator {quote(lists[0]["gap"][0])}, or keep them whole with --item-separator ""'
    )


def _unread_rating(unread: Sample, values: list[Any], settings: EventSettings) -> str:
    if settings.value_field is not None or any(map(_holds_something, values)):
        return ""
    scale = getattr(settings, "rating_scale", None)
    low, high = scale or (-math.inf, math.inf)
    names = [
        name
        for name, cells in unread.items()
        if _RATING_NAME.search(plain(name.rpartition(".")[2]))
        and not _SUMMARY_NAME.search(plain(name))
        and _mostly(cells, _is_number)
    ]
    if scale and not names:
        names = [
            name
            for name, cells in unread.items()
            if _mostly(cells, lambda cell: low <= _number(cell) <= high)
            and not _ID_NAME.search(name)
        ]
    return _suggestion("value", "gives no ratings", names, 'read none with --value-column ""')


def _merged_visitors(
    sample: Sample, users: list[Any], used: Layout, settings: EventSettings
) -> str:
    """Notices a user id such as NA that another column shows to be many visitors."""
    if settings.user_field is not None or not users:
        return ""
    (user, count), own = Counter(map(str, users)).most_common(1)[0], used["user"][0]
    if (
        is_absent(user)
        or user.lower() not in _ANONYMOUS_IDS
        or count < _OUTSIZED_SHARE * len(users)
    ):
        return ""
    rows = [row for row, cell in enumerate(users) if str(cell) == user]
    for name, cells in sample.items():
        if _VISITOR_NAME.search(plain(name)) and len({str(cells[row]) for row in rows}) > 1:
            return (
                f"has the user {user!r} in {count / len(users):.0%} of its rows, whom {name!r} "
                f"shows to be several visitors; read them with --user-column {quote(name)}, or "
                f"keep {user!r} as one user with --user-column {quote(own)}"
            )
    return ""


def _suggestion(field: str, lack: str, names: list[str], otherwise: str) -> str:
    if not names:
        return ""
    others = f" (or else {', '.join(map(repr, names[1:4]))})" if names[1:] else ""
    return (
        f"{lack}, but {names[0]!r}{others} may hold them; "
        f"read it with --{field}-column {quote(names[0])}, or {otherwise}"
    )


def _sampled(cells: Cells) -> list[Any]:
    some = cells[
        :: len(cells) // (2 * _SAMPLE_ROWS) | 1
    ]  # An odd step sees both even and odd rows.
    if isinstance(some, pl.Series) and some.dtype.is_nested():
        return [None] * len(some)
    return objects("timestamp", some)


def _flattened(record: Record, path: str = "") -> Iterator[tuple[str, Any]]:
    for name, cell in record.items():
        yield f"{path}{name}", cell
        if isinstance(cell, Mapping) and path.count(".") < _NESTING:
            yield from _flattened(cell, f"{path}{name}.")


def _holds_something(cell: Any) -> bool:
    if isinstance(cell, str) and cell.strip().lower() in NO_VALUE:
        return False
    return not (is_absent(cell) or isinstance(cell, dict | list))


def _mostly(cells: list[Any], fits: Callable[[Any], bool] = _holds_something) -> bool:
    """Whether at least half of the cells that hold something fit."""
    held = list(filter(_holds_something, cells))
    return bool(held) and 2 * sum(map(fits, held)) >= len(held)


def _is_time(cell: Any, settings: EventSettings) -> bool:
    """A date, or a number that is a likely Unix time."""
    if isinstance(cell, date) or _COMPACT_DATE.fullmatch(str(cell)):
        return True
    try:
        time = read_time(cell, settings)
    except Invalid as error:
        return isinstance(error, Ambiguous) and error.setting == "time_format"
    return time in _LIKELY_TIMES or (time != NO_TIME and not _is_number(cell))


def _is_type(cell: Any) -> bool:
    return isinstance(cell, str) and usual_name(cell) is not None


def _is_number(cell: Any) -> bool:
    return not math.isnan(_number(cell))


def _number(cell: Any) -> float:
    with suppress(Invalid):
        return read_value(cell, "comma" if "," in str(cell) else "point")
    return math.nan
