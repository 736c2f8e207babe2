"""Histories' bytes as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.arrays import (
    Array,
    Bools,
    Bytes,
    Doubles,
    Keys,
    Longs,
    joined,
    name_key,
    owners,
    rows_between,
    split,
)
from headrace.data.histories import Histories
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.kernels.jit import inline, kernel
from headrace.store.histories import details
from headrace.store.histories.dedupe import in_time_order
from headrace.store.histories.suppression import NEVER, EventFilter

TRAILER = 8
SHORTEST_RECORD = 18
LONGEST_RECORD = 53
"""Without its `details`."""

# The flag byte: bits 0-2 are the type's code and bits 3-4 the time's unit.
_HAS_VALUE, _HAS_DETAILS, _ENDS_BLOCK = 32, 64, 128
_COMMON_TYPES = ("click", "view", "cart", "purchase", "rating", "like", "dislike")
_TYPE_KEYS = np.array([name_key(name) for name in _COMMON_TYPES], np.uint64)
_OTHER_TYPE = 7
_TIME_UNITS = np.array([1_000_000, 1_000, 1, 1], np.int64)


@inline
def _put_word(out: Bytes, at: int, word: np.uint64) -> int:
    for byte in range(8):
        out[at + byte] = word >> np.uint64(8 * byte)
    return at + 8


@inline
def _word(data: Bytes, at: int) -> np.uint64:
    word = np.uint64(0)
    if at + 8 <= len(data):
        for byte in range(8):
            word |= np.uint64(data[np.uint64(at + byte)]) << np.uint64(8 * byte)
    return word


@inline
def _put_varint(out: Bytes, at: int, number: int) -> int:
    """Zigzag, then seven bits a byte, lowest first."""
    rest = np.uint64((number << 1) ^ (number >> 63))
    while rest >= np.uint64(128):
        out[at] = rest | np.uint64(128)
        rest >>= np.uint64(7)
        at += 1
    out[at] = rest
    return at + 1


@inline
def _varint(data: Bytes, at: int) -> tuple[np.int64, int]:
    bits, shift, more = np.uint64(0), np.uint64(0), True
    while more and at < len(data):
        bits |= np.uint64(data[at] & 127) << shift
        more = data[at] >= 128
        shift += np.uint64(7)
        at += 1
    return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), at + more


@kernel
def write_blocks(
    offsets: Longs,
    rows: Longs,
    fingerprint: Keys,
    item: Keys,
    kind: Keys,
    time: Longs,
    value: Doubles,
    text: Bytes,
    text_spans: Longs,
    stamp: int,
) -> tuple[Bytes, Longs]:
    """A block for each user's `rows`, and where each starts. No rows make an empty block."""
    users = len(offsets) - 1
    out = np.empty(len(rows) * LONGEST_RECORD + users * TRAILER + len(text), np.uint8)
    bounds = np.zeros(users + 1, np.int64)
    value_bits = value.view(np.uint64)
    at = 0
    for user in range(users):
        before = 0
        for place in range(offsets[user], offsets[user + 1]):
            row = rows[place]
            step, before = time[row] - before, time[row]
            unit = 0 if step % 1_000_000 == 0 else 1 if step % 1_000 == 0 else 2
            code = 0
            while code < _OTHER_TYPE and _TYPE_KEYS[code] != kind[row]:
                code += 1
            flags, flags_at = code | unit << 3, at
            at = _put_word(out, at + 1, fingerprint[row])
            at = _put_word(out, at, item[row])
            at = _put_varint(out, at, step // _TIME_UNITS[unit])
            if code == _OTHER_TYPE:
                at = _put_word(out, at, kind[row])
            if not np.isnan(value[row]):
                flags |= _HAS_VALUE
                at = _put_word(out, at, value_bits[row])
            if text_spans[row, 0] >= 0:
                flags |= _HAS_DETAILS
                at = _put_varint(out, at, text_spans[row, 1] - text_spans[row, 0])
                for byte in range(text_spans[row, 0], text_spans[row, 1]):
                    out[at] = text[byte]
                    at += 1
            if place == offsets[user + 1] - 1:
                flags |= _ENDS_BLOCK
                at = _put_word(out, at, np.uint64(stamp))
            out[flags_at] = flags
        bounds[user + 1] = at
    return out[:at], bounds


@kernel
def read_blocks(
    data: Bytes,
    bounds: Longs,
    offsets: Longs,
    fingerprint: Keys,
    item: Keys,
    kind: Keys,
    time: Longs,
    value: Doubles,
    stamp: Longs,
    text_spans: Longs,
) -> int:
    """Fills the columns from each user's bytes. Returns the first damaged user, or -1."""
    value_bits = value.view(np.uint64)
    row = 0
    for user in range(len(bounds) - 1):
        at, end, block_start, before = bounds[user], bounds[user + 1], row, np.int64(0)
        while at + SHORTEST_RECORD <= end:
            flags = data[at]
            fingerprint[row] = _word(data, at + 1)
            item[row] = _word(data, at + 9)
            step, at = _varint(data, at + 17)
            before += step * _TIME_UNITS[flags >> 3 & 3]
            time[row] = before
            if flags & 7 == _OTHER_TYPE:
                kind[row] = _word(data, at)
                at += 8
            else:
                kind[row] = _TYPE_KEYS[flags & 7]
            value[row] = np.nan
            if flags & _HAS_VALUE:
                value_bits[row] = _word(data, at)
                at += 8
            text_spans[row, 0] = -1
            if flags & _HAS_DETAILS:
                length, at = _varint(data, at)
                if length < 0 or length > end - at:
                    return user
                text_spans[row, 0], text_spans[row, 1] = at, at + length
                at += length
            row += 1
            if flags & _ENDS_BLOCK:
                arrival = np.int64(_word(data, at))
                for earlier in range(block_start, row):
                    stamp[earlier] = arrival
                at, block_start, before = at + TRAILER, row, np.int64(0)
        if at != end or block_start != row:
            return user
        offsets[user + 1] = row
    return -1


_EVENT_COLUMNS = ("item", "kind", "time", "value", "fresh")
_OPTIONAL_COLUMNS = {
    "order": np.uint64(0),
    "price": np.float32("nan"),
    "progress": np.float32("nan"),
    "currency": np.uint32(0),
    "storefront": np.uint32(0),
}
"""With what stands for a missing cell. `Histories` have all of them or none."""
_LARGEST_PRICE = float(np.finfo(np.float32).max)


@dataclass(frozen=True, slots=True)
class Records:
    """User `u`'s records are rows `offsets[u]:offsets[u + 1]`, in order of arrival."""

    offsets: Longs
    fingerprint: Keys
    item: Keys
    kind: Keys
    time: Longs
    value: Doubles
    stamp: Longs
    text_spans: Longs
    """Where in `data` each record's `details` start and stop; -1 if it has none."""
    data: bytes
    now: int
    """When they were read."""

    @classmethod
    def decode(
        cls, users: Sequence[str], stored: Sequence[bytes | bytearray], now: int = NEVER
    ) -> "Records":
        data, bounds = joined(stored)
        most = len(data) // SHORTEST_RECORD
        offsets = np.zeros(len(bounds), np.int64)
        dtypes = (np.uint64, np.uint64, np.uint64, np.int64, np.float64, np.int64, (np.int64, 2))
        columns: list[Array] = [np.empty(most, dtype) for dtype in dtypes]
        damaged = read_blocks(np.frombuffer(data, np.uint8), bounds, offsets, *columns)
        if damaged >= 0:
            raise HeadraceError(
                f"the history of user {users[damaged]!r} is damaged: something other than "
                "Headrace wrote to its key; restore the key or delete it"
            )
        fingerprint, item, kind, time, value, stamp, spans = (c[: offsets[-1]] for c in columns)
        return cls(offsets, fingerprint, item, kind, time, value, stamp, spans, data, now)

    def times(self) -> Longs:
        """The events' own, but an event cannot be later than its stamp or than the present."""
        return np.minimum(np.minimum(self.time, self.stamp), self.now)

    def revisions(self) -> Longs:
        """The stamp of each user's last block; 0 for a user with none."""
        revisions, ends = np.zeros(len(self.offsets) - 1, np.int64), self.offsets[1:]
        known = ends > self.offsets[:-1]
        revisions[known] = self.stamp[ends[known] - 1]
        return revisions

    def owners(self) -> Longs:
        """Each record's user."""
        return owners(self.offsets)

    def matching(self, wanted: EventFilter, users: Sequence[str]) -> Bools:
        return wanted.matches(users, self.owners(), self.item, self.kind, self.time)

    def without(self, gone: Bools, revision: int) -> list[bytes]:
        """Each history's bytes less the records that are `gone`, at a new revision.

        Records keep their stamps, but for each user's last, which carries the revision.
        """
        rows = np.flatnonzero(~gone)
        offsets, stamp = rows.searchsorted(self.offsets), self.stamp[rows]
        stamp[offsets[1:][np.diff(offsets) > 0] - 1] = revision
        starts = np.union1d(offsets, np.flatnonzero(np.diff(stamp)) + 1)
        columns = (self.fingerprint, self.item, self.kind, self.time, self.value)
        text = np.frombuffer(self.data, np.uint8)
        data, bounds = write_blocks(starts, rows, *columns, text, self.text_spans, 0)
        trailers = bounds[1:, None] - TRAILER + np.arange(TRAILER)
        data[trailers] = stamp[starts[:-1]].view(np.uint8).reshape(-1, TRAILER)
        return split(data, bounds[starts.searchsorted(offsets)])

    def histories(self, until: int = NEVER, since: int = NEVER) -> Histories:
        """The records that had arrived by `until`. Those that arrived after `since` are fresh."""
        known = np.diff(np.flatnonzero(self.stamp <= since).searchsorted(self.offsets))
        return self.histories_after(known, until)

    def histories_after(self, known: Longs, until: int = NEVER) -> Histories:
        """As `histories`, but a user's records after their first `known` are fresh."""
        time = self.times()
        offsets, rows, fresh = in_time_order(self.offsets, time, self.stamp, until, known)
        columns = self.item[rows], self.kind[rows], time[rows], self.value[rows], fresh
        if self.text_spans[:, 0].max(initial=-1) < 0:
            return Histories(offsets, *columns)
        found = details.numbers(self.data, self.text_spans)
        if (keys := details.text_keys(self.data, self.text_spans, "storefronts")).any():
            found["storefront"] = keys
        if not found:
            return Histories(offsets, *columns)
        if "price" in found:
            found["price"] = found["price"].clip(-_LARGEST_PRICE, _LARGEST_PRICE)
            found["currency"] = details.text_keys(self.data, self.text_spans, "currencies")
        optional = blank_columns(len(rows))
        for name, column in found.items():
            optional[name][:] = column[rows]
        return Histories(offsets, *columns, None, **optional)

    def events(self, users: list[str], names: dict[int, str]) -> Events:
        """The events as they were given."""
        user = self.owners().astype(np.int32)
        found: dict[str, Any] = details.numbers(self.data, self.text_spans)
        found.pop("order", None)  # Events have the order's id, and not its key.
        found |= details.texts(self.data, self.text_spans)
        columns = self.item, self.kind, self.time, self.value, self.fingerprint
        return Events(users, user, *columns, names=names, **found)


def event_columns(histories: Histories, rows: Longs | slice) -> dict[str, Any]:
    """Those rows of each column that has one for every event."""
    names = (*_EVENT_COLUMNS, *_OPTIONAL_COLUMNS) if len(histories.order) else _EVENT_COLUMNS
    return {name: getattr(histories, name)[rows] for name in names}


def blank_columns(count: int) -> dict[str, Array]:
    """The optional columns of events that have nothing in them."""
    return {name: np.full(count, missing) for name, missing in _OPTIONAL_COLUMNS.items()}


def optional_columns(histories: Histories) -> dict[str, Array]:
    """With a row for every event."""
    given = {name: getattr(histories, name) for name in _OPTIONAL_COLUMNS}
    return given if len(histories.order) else blank_columns(len(histories.item))


def between(histories: Histories, starts: Longs, stops: Longs) -> Histories:
    """A history for each start, of the rows from there to its stop."""
    rows, offsets = rows_between(starts, stops)
    return Histories(offsets, **event_columns(histories, rows))


def only(histories: Histories, kept: Bools) -> Histories:
    """The other events are counted as left out."""
    offsets = (rows := np.flatnonzero(kept)).searchsorted(histories.offsets)
    left_out = np.diff(histories.offsets - offsets)
    return Histories(offsets, **event_columns(histories, rows), left_out=left_out)


def concatenated(parts: list[Histories]) -> Histories:
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    columns = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _EVENT_COLUMNS}
    if any(len(part.order) for part in parts):
        optional = list(map(optional_columns, parts))
        columns |= {name: np.concatenate([own[name] for own in optional]) for name in optional[0]}
    left_out = np.concatenate([part.omitted() for part in parts])
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    return Histories(offsets, **columns, left_out=left_out)


def accumulated(parts: Iterable[Histories]) -> Histories:
    """As `concatenated`, in half the memory: each column grows in place, and no part is kept."""
    empty, count = Records.decode([], []).histories(), 0
    columns = {name: bytearray() for name in (*_EVENT_COLUMNS, *_OPTIONAL_COLUMNS)}
    lengths, left_out = [np.zeros(1, np.int64)], [empty.omitted()]
    for part in parts:
        own = {name: getattr(part, name) for name in _EVENT_COLUMNS}
        if len(part.order) and not columns["order"]:
            columns |= {name: bytearray(each.data) for name, each in blank_columns(count).items()}
        if len(part.order) or columns["order"]:
            own |= optional_columns(part)
        for name, column in own.items():
            columns[name].extend(column.data)
        lengths.append(np.diff(part.offsets))
        left_out.append(part.omitted())
        count += len(part.item)
    arrays = {
        name: np.frombuffer(data, getattr(empty, name).dtype) for name, data in columns.items()
    }
    return Histories(np.concatenate(lengths).cumsum(), **arrays, left_out=np.concatenate(left_out))
