"""The bytes after a record's fixed fields. Each of these is optional, and they keep this order:

    [0xFF, price as float64] [0xFD, progress as float64] [0xFE, the order's key, the order id, 0xFE]
    [0xFC, the currency, 0xFC] [0xFB, the storefront, 0xFB] [the list]

UTF-8 has none of those bytes, so a list alone is plain text. The order id is kept here, and not
among the names, so that it is erased with its event.
"""

import struct

import numpy as np

from headrace.arrays import Array, Bytes, Longs, joined, name_key
from headrace.events.batch import InputRows
from headrace.kernels.jit import no_alloc

_NUMBERS = {"price": b"\xff", "progress": b"\xfd"}
_TEXTS = {"orders": b"\xfe", "currencies": b"\xfc", "storefronts": b"\xfb"}
_WORDS = (
    *((name, tag, np.float64(np.nan)) for name, tag in _NUMBERS.items()),
    ("order", _TEXTS["orders"], np.uint64(0)),
)
"""The fields that begin with a tag and eight bytes, and what stands for a missing one."""
_WORD_TAGS = tuple(tag[0] for _, tag, _ in _WORDS)
_WORD_BYTES = 9


def encode(events: InputRows) -> tuple[Bytes, Longs]:
    """All the events' bytes, and where each event's start and stop; -1 if it has none."""
    parts = {row: served.encode() for row, served in events.served.items()}
    for name, tag in reversed(_TEXTS.items()):
        for row, text in getattr(events, name).items():
            key = name_key(text).to_bytes(8, "little") if name == "orders" else b""
            parts[row] = b"".join((tag, key, text.encode(), tag, parts.get(row, b"")))
    pack = struct.Struct("<cd").pack
    for name, tag in reversed(_NUMBERS.items()):
        if (column := getattr(events, name)) is not None:
            rows = np.flatnonzero(~np.isnan(column))
            for row, number in zip(rows.tolist(), column[rows].tolist(), strict=True):
                parts[row] = pack(tag, number) + parts.get(row, b"")
    data, bounds = joined(list(parts.values()))
    spans = np.full((len(events), 2), -1, np.int64)
    if parts:
        spans[list(parts)] = np.column_stack((bounds[:-1], bounds[1:]))
    return np.frombuffer(data, np.uint8), spans


def numbers(data: bytes, spans: Longs) -> dict[str, Array]:
    """The columns `price`, `progress` and `order`, which holds keys, that some record has."""
    rows, found = np.flatnonzero(spans[:, 0] >= 0), dict[str, Array]()
    if not len(rows):
        return found
    codes, (at, stop) = np.frombuffer(data, np.uint8), spans[rows].T
    for name, tag, missing in _WORDS:
        has = at < stop  # The last record may end where the data does.
        has[has] = codes[at[has]] == tag[0]
        if has.any():
            words = np.ndarray(len(data) - 7, missing.dtype, data, strides=1)  # One at each byte.
            found[name] = np.full(len(spans), missing)
            found[name][rows[has]] = words[at[has] + 1]
            at = at + _WORD_BYTES * has
    return found


def text_keys(data: bytes, spans: Longs, name: str) -> Array:
    """By record, the `text_key` of one of the `currencies` or `storefronts`, or 0."""
    keys = np.zeros(len(spans), np.uint32)
    _hash_texts(np.frombuffer(data, np.uint8), spans, _TEXTS[name][0], keys)
    return keys


@no_alloc
def _hash_texts(codes: Bytes, spans: Longs, tag: int, keys: Array) -> None:
    """The CRC-32 of each record's bytes between two of the tag."""
    for row in range(len(spans)):
        at, stop = spans[row]
        if at < 0:
            continue
        for word_tag in _WORD_TAGS:  # Their eight bytes may hold any tag, but no later text can.
            if at < stop and codes[at] == word_tag:
                at += _WORD_BYTES
        while at < stop and codes[at] != tag:
            at += 1
        crc = 0xFFFFFFFF
        for code in codes[at + 1 : stop]:
            if code == tag:
                break
            crc ^= code
            for _ in range(8):
                crc = (crc >> 1) ^ (0xEDB88320 * (crc & 1))
        keys[row] = crc ^ 0xFFFFFFFF


def texts(data: bytes, spans: Longs) -> dict[str, dict[int, str]]:
    """`served`, `orders`, `currencies` and `storefronts`, each by record."""
    found: dict[str, dict[int, str]] = {name: {} for name in (*_TEXTS, "served")}
    for row in np.flatnonzero(spans[:, 0] >= 0).tolist():
        rest = whole = data[slice(*spans[row])]
        for tag in _NUMBERS.values():
            if rest.startswith(tag):
                rest = rest[_WORD_BYTES:]
        for name, tag in _TEXTS.items():
            if rest.startswith(tag):
                text, _, rest = rest[_WORD_BYTES if name == "orders" else 1 :].partition(tag)
                found[name][row] = text.decode()
        if rest or not whole:
            found["served"][row] = rest.decode()
    return found
