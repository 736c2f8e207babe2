"""A shop's export of orders, which has a row for each line of an order."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.events.batch import InputRows, ParseResult, RowError, distinct
from headrace.events.cells.values import NO, NO_VALUE
from headrace.events.fields import Layout, NameIndex
from headrace.events.vocabulary import numbered_texts
from headrace.settings.event_types import StandardType, plain, standard_type
from headrace.settings.events import EventSettings

_STATUS_NAME = re.compile(
    r"(order|financial|payment|post|(line)?item|fulfill?ment|bestell|zahlungs)?(status|state)"
    r"|(is|order|date)?(cancell?(ed|ation)?|refunded|returned|voided|storniert)(at|on|date|am)?"
)
FLAG_NAME = re.compile(r"cancel|refund|return|void|storn|annul|retour|rembours")
"""In a column so named, any date or "yes" marks its row. Other columns hold a status."""
_UNSOLD = re.compile(
    r"(wc|order|payment|fully)?"
    r"(cancel|refund|returned|void|failed|declined|rejected|expired|trash|fraud|chargeback"
    r"|checkoutdraft|incomplete|storn|erstattet|abgebrochen|fehlgeschlagen|ann?ul|rembours"
    r"|reembols|rimbors|geannuleerd|terugbetaald)"
)
_SOLD = re.compile(
    r"(wc)?(paid|complete|processing|pending|onhold|(un)?shipped|delivered|(un)?fulfilled|partial"
    r"|awaiting|authori[sz]ed|new|open|success|confirmed|approved|invoiced|ok$|$)"
)
_SHARED_BY_LINES = ("timestamp", "event", "currency", "storefront")


def status_columns(names: Iterable[Any], settings: EventSettings) -> list[str]:
    """Those that may mark an order as cancelled or refunded."""
    if settings.cancelled_field == "":
        return []
    texts, chosen = list(map(str, names)), (settings.cancelled_field or "").partition("=")[0]
    own = (NameIndex(texts).like(chosen) or [chosen]) if chosen else []
    usual = [] if settings.preset else [n for n in texts if _STATUS_NAME.fullmatch(plain(n))]
    return list(dict.fromkeys(own + usual))


def is_cancelled(name: str, cell: Any, settings: EventSettings) -> bool:
    text = str(cell).strip().lower()
    chosen, _, statuses = (settings.cancelled_field or "").partition("=")
    if statuses and plain(chosen) == plain(name) and plain(text) in map(plain, statuses.split(",")):
        return True
    if FLAG_NAME.search(plain(name)) and "stat" not in plain(name):
        return text not in NO_VALUE | NO | {"nein", "non"} and bool(text.strip("0.,:- "))
    return _UNSOLD.match(plain(text)) is not None


def filled_lines(lines: pl.DataFrame, layout: Layout, statuses: list[str]) -> pl.DataFrame:
    """Gives each line the user, the time and the status that only one line of its order has."""
    order, users = pl.col(layout["order"][0]), layout["user"]
    if "event" not in layout:  # Some exports do not even repeat the order's id.
        names = [layout["order"][0], *users, *layout.get("timestamp", [])]
        continues = pl.all_horizontal(pl.col(name).is_null() for name in names)
        lines = lines.with_columns(pl.when(continues).then(order.forward_fill()).otherwise(order))
    shared = [name for field in _SHARED_BY_LINES for name in layout.get(field, [])]
    shared += [name for name in statuses if not re.search("item|line|return", plain(name))]
    # An order's id may be unique only within one user's orders.
    for names, keys in (users, [order]), (shared, [order, pl.coalesce(users)]):
        for cell in (pl.col(name) for name in names if lines[name].has_nulls()):
            is_sole = order.is_not_null() & (cell.min() == cell.max()).over(keys)
            lines = lines.with_columns(cell.fill_null(pl.when(is_sole).then(cell.min().over(keys))))
    return lines


def without_cancelled(
    reading: ParseResult, statuses: Mapping[str, pl.Series | list[Any]], settings: EventSettings
) -> tuple[ParseResult, set[tuple[str, str]]]:
    """Skips the purchases that a status marks. Also gives the unknown statuses of the others."""
    events, unknown = reading.accepted, set[tuple[str, str]]()
    purchases = _rows_of(events, StandardType.PURCHASE)
    # A refund that is an event of its own needs its purchase, or it would undo an earlier one.
    refunds = _rows_of(events, StandardType.REFUND).tolist()
    if refunded := set(map(events.orders.get, refunds)) - {None}:
        purchases = purchases[[events.orders.get(row) not in refunded for row in purchases]]
    rows, gone = reading.rows[purchases], np.zeros(len(events), bool)
    for name, cells in statuses.items() if len(rows) else ():
        if isinstance(cells, list) or cells.dtype != pl.String:
            cells = pl.Series(
                [None if cell is None else str(cell) for cell in cells], dtype=pl.String
            )
        texts, codes = numbered_texts(cells.gather(rows).fill_null(""))
        marks = np.array([is_cancelled(name, text, settings) for text in texts], bool)
        gone[purchases] |= marks[codes]
        if "status" in plain(name) and settings.cancelled_field is None:
            kept = (text for text, mark in zip(texts, marks, strict=True) if not mark)
            unknown |= {(name, text) for text in kept if not _SOLD.match(plain(text))}
    if gone.any():
        skip = RowError("lines of cancelled or refunded orders", skipped=True)
        reading.errors.update(dict.fromkeys(reading.rows[gone].tolist(), skip))
        kept_events = events.pick(np.flatnonzero(~gone))
        reading = reading._replace(accepted=kept_events, rows=reading.rows[~gone])
    return reading, unknown


def _rows_of(events: InputRows, kind: StandardType) -> Longs:
    keys = [key for key in distinct(events.kind) if standard_type(events.names[int(key)]) == kind]
    return np.flatnonzero(np.isin(events.kind, keys))
