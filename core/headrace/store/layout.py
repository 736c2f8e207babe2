"""The bytes of a history: kernels that write and read them. docs/storage.md has the layout."""

import numpy as np

from headrace.arrays import Bytes, Doubles, Keys, Longs
from headrace.kernels import inline, kernel
from headrace.names import name_key

TRAILER = 8
SHORTEST_RECORD = 18
LONGEST_RECORD = 53
"""Without the text of its `list`."""

# The flag byte: bits 0-2 are the type's code and bits 3-4 the time's unit.
_HAS_VALUE, _HAS_LIST, _ENDS_BLOCK = 32, 64, 128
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
                flags |= _HAS_LIST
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
            if flags & _HAS_LIST:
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
