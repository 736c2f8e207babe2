"""The bytes after a record's fixed fields: its price, its order id and its list, each optional.

    [0xFF, price as float64] [0xFE, the order's key, the order id, 0xFE] [the list]

UTF-8 has neither byte, so a list alone is plain text. The order id is kept here, and not among the
names, so that it is erased with its event.
"""

import struct

import numpy as np

from headrace.arrays import Array, Bytes, Doubles, Keys, Longs, joined, name_key
from headrace.events.batch import InputRows

_PRICE, _ORDER = 0xFF, 0xFE
_PRICE_FIELD, _ORDER_FIELD = struct.Struct("<Bd"), struct.Struct("<BQ")
_FIELD_BYTES = 9


def encode(events: InputRows) -> tuple[Bytes, Longs]:
    """All the events' bytes, and where each event's start and stop; -1 if it has none."""
    parts = {row: served.encode() for row, served in events.served.items()}
    for row, order in events.orders.items():
        field = _ORDER_FIELD.pack(_ORDER, name_key(order)) + order.encode() + bytes([_ORDER])
        parts[row] = field + parts.get(row, b"")
    if events.price is not None:
        rows = np.flatnonzero(~np.isnan(events.price))
        for row, price in zip(rows.tolist(), events.price[rows].tolist(), strict=True):
            parts[row] = _PRICE_FIELD.pack(_PRICE, price) + parts.get(row, b"")
    text, bounds = joined(list(parts.values()))
    spans = np.full((len(events), 2), -1, np.int64)
    if parts:
        spans[list(parts)] = np.column_stack((bounds[:-1], bounds[1:]))
    return np.frombuffer(text, np.uint8), spans


def orders_and_prices(data: bytes, spans: Longs) -> tuple[Keys, Doubles] | None:
    """By record, with 0 and NaN for none. None if no record has either."""
    rows = np.flatnonzero(spans[:, 0] >= 0)
    if not len(rows):
        return None
    codes, (start, stop) = np.frombuffer(data, np.uint8), spans[rows].T
    has_price = (start < stop) & (codes[start] == _PRICE)
    after = start + _FIELD_BYTES * has_price
    has_order = (after < stop) & (codes[after] == _ORDER)
    if not (has_price.any() or has_order.any()):
        return None
    order, price = np.zeros(len(spans), np.uint64), np.full(len(spans), np.nan)
    price[rows[has_price]] = _words(data, "<f8")[start[has_price] + 1]
    order[rows[has_order]] = _words(data, "<u8")[after[has_order] + 1]
    return order, price


def texts(data: bytes, spans: Longs) -> tuple[dict[int, str], dict[int, str]]:
    """The lists and the order ids, by record."""
    served, orders = {}, {}
    for row in np.flatnonzero(spans[:, 0] >= 0).tolist():
        rest = whole = data[slice(*spans[row])]
        if rest and rest[0] == _PRICE:
            rest = rest[_FIELD_BYTES:]
        if rest and rest[0] == _ORDER:
            order, _, rest = rest[_FIELD_BYTES:].partition(bytes([_ORDER]))
            orders[row] = order.decode()
        if rest or not whole:
            served[row] = rest.decode()
    return served, orders


def _words(data: bytes, dtype: str) -> Array:
    """The eight bytes from each place in `data`."""
    return np.ndarray(len(data) - 7, dtype, data, strides=1)
