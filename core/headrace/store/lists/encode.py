"""Lists as JSON, assembled by a kernel from item ids that were escaped once."""

import time
from base64 import urlsafe_b64encode
from random import getrandbits
from threading import Lock

import msgspec
import numpy as np
from xxhash import xxh32_digest

from headrace.arrays import Bytes, Floats, Ints, Longs, joined, split
from headrace.data.lists import SOURCES, Lists
from headrace.kernels.jit import inline, kernel
from headrace.outcomes.attribution import MOST_MARKED, id_label, item_marks
from headrace.store.lists.documents import Labels

_OPENING = np.frombuffer(b'{"revision":', np.uint8)
_ITEMS = np.frombuffer(b'","items":[', np.uint8)
_DECIMALS = 6
_LARGEST_SCORE = 1e12
_LONGEST_NUMBER = 24
_COMMA, _MINUS, _POINT, _ZERO, _END_ARRAY, _END_OBJECT = b",-.0]}"


class ListEncoder:
    """Keeps `{"item":…,"score":`, and a mark for list ids, for each item of the engine in use."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._start_over([])

    def encode(
        self,
        lists: Lists,
        revisions: Longs,
        generation: int | None,
        promotion: int,
        labels: Labels | None = None,
        seconds: int | None = None,
    ) -> list[bytes]:
        """Without `labels`, lists have no id."""
        made = {"promotion": promotion, "generation": generation}
        made["time"] = seconds or int(time.time())
        sources = labels.sources if labels else SOURCES
        fields = [made | {"source": source} for source in sources]
        kinds = lists.sources.astype(np.int64)
        ids, id_lengths = np.zeros((len(lists), 0), np.uint8), np.zeros(len(lists), np.int64)
        with self._lock:
            self._escape_new(lists.names)
            if labels:
                starts, seeds = zip(*map(id_label, labels.origins), strict=True)
                fields = [f | {"list": starts[at // len(SOURCES)]} for at, f in enumerate(fields)]
                for at, each in enumerate(fields):
                    assignment = labels.origins[at // len(SOURCES)].assignment
                    if assignment.experiment:
                        fields[at] = {"variant": assignment.served} | each
                kinds += len(SOURCES) * labels.arms
                ids, id_lengths = self._ids(lists, np.take(seeds, labels.arms).tolist())
            # The last field's text is left open, for the rest of the id.
            heads, head_bounds = joined([b"," + msgspec.json.encode(f)[1:-2] for f in fields])
            data, bounds = _assemble(
                lists.rows,
                lists.scores,
                lists.lengths,
                kinds,
                revisions,
                np.frombuffer(heads, np.uint8),
                head_bounds,
                ids,
                id_lengths,
                self._text,
                self._bounds,
            )
        return split(data, bounds)

    def _ids(self, lists: Lists, seeds: list[int]) -> tuple[Bytes, Longs]:
        """The base64 ends of the lists' ids, as `attribution.list_id` makes one, and their lengths.

        They share a salt, so that each item is hashed once and not for every list.
        """
        rows, count = lists.rows[:, :MOST_MARKED], len(lists)
        is_filled = np.arange(rows.shape[1]) < lists.lengths[:, None]
        sizes = 8 + 2 * np.minimum(lists.lengths, MOST_MARKED).astype(np.int64)
        width = -(-(8 + 2 * rows.shape[1]) // 6) * 6  # Whole marks, and whole groups of base64.
        packed = np.zeros((count, width), np.uint8)
        packed[:, 4:8] = np.frombuffer(self._salt.to_bytes(4), np.uint8)
        marks = self._marks.take(rows, mode="clip") * is_filled
        packed.view(np.uint16)[:, 4 : 4 + rows.shape[1]] = marks
        whole, starts = packed.tobytes(), np.arange(count) * width
        bodies = map(
            whole.__getitem__, map(slice, (starts + 4).tolist(), (starts + sizes).tolist())
        )
        checks = b"".join(map(xxh32_digest, bodies, seeds))
        packed[:, :4] = np.frombuffer(checks, np.uint8).reshape(count, 4)
        text = np.frombuffer(bytearray(urlsafe_b64encode(packed.tobytes())), np.uint8)
        return text.reshape(count, width // 3 * 4), -(-4 * sizes // 3)

    def _start_over(self, names: list[str]) -> None:
        self._names, self._count = names, 0
        self._text, self._bounds = np.empty(0, np.uint8), np.zeros(1, np.int64)
        self._salt, self._marks = getrandbits(32), np.zeros(1, np.uint16)

    def _escape_new(self, names: list[str]) -> None:
        if names is not self._names:
            self._start_over(names)
        if len(names) == self._count:
            return
        escaped = map(msgspec.json.encode, names[self._count :])
        text, bounds = joined([b'{"item":%b,"score":' % name for name in escaped])
        used, count = self._bounds[self._count], self._count + len(bounds) - 1
        if used + len(text) > len(self._text) or count >= len(self._bounds):
            self._text = np.resize(self._text, 2 * (used + len(text)))
            self._bounds = np.resize(self._bounds, 2 * count + 1)
            self._marks = np.resize(self._marks, 2 * count + 1)
        self._text[used : used + len(text)] = np.frombuffer(text, np.uint8)
        self._bounds[self._count : count + 1] = used + bounds
        marks = item_marks(names[self._count : count], self._salt)
        self._marks[self._count : count] = np.frombuffer(marks, np.uint16)
        self._count = count


@inline
def _put_text(out: Bytes, at: int, text: Bytes, start: int, stop: int) -> int:
    for byte in range(stop - start):
        out[np.uint64(at + byte)] = text[np.uint64(start + byte)]
    return at + stop - start


@inline
def _put_digits(out: Bytes, at: int, number: int, fewest: int) -> int:
    ten, rest = np.uint64(10), np.uint64(number)
    digits = 0
    while rest or digits < fewest:
        rest //= ten
        digits += 1
    rest = np.uint64(number)
    for place in range(digits - 1, -1, -1):
        out[np.uint64(at + place)] = np.uint64(_ZERO) + rest % ten
        rest //= ten
    return at + digits


@kernel
def _assemble(
    rows: Ints,
    scores: Floats,
    lengths: Ints,
    kinds: Longs,
    revisions: Longs,
    heads: Bytes,
    head_bounds: Longs,
    ids: Bytes,
    id_lengths: Longs,
    items: Bytes,
    item_bounds: Longs,
) -> tuple[Bytes, Longs]:
    size = len(lengths) * (len(_OPENING) + _LONGEST_NUMBER + len(heads) + len(_ITEMS)) + ids.size
    for user in range(len(lengths)):
        for row in rows[user, : lengths[user]]:
            size += item_bounds[row + 1] - item_bounds[row] + _LONGEST_NUMBER
    out, bounds = np.empty(size, np.uint8), np.zeros(len(lengths) + 1, np.int64)
    at = 0
    for user in range(len(lengths)):
        at = _put_text(out, at, _OPENING, 0, len(_OPENING))
        at = _put_digits(out, at, revisions[user], 1)
        at = _put_text(out, at, heads, head_bounds[kinds[user]], head_bounds[kinds[user] + 1])
        at = _put_text(out, at, ids[user], 0, id_lengths[user])
        at = _put_text(out, at, _ITEMS, 0, len(_ITEMS))
        for rank in range(lengths[user]):
            row, score = rows[user, rank], np.float64(scores[user, rank])
            if rank:
                out[at] = _COMMA
                at += 1
            at = _put_text(out, at, items, item_bounds[row], item_bounds[row + 1])
            if score < 0:
                out[at] = _MINUS
                at += 1
            # JSON has no word for NaN or infinity.
            magnitude = 0.0 if np.isnan(score) else min(abs(score), _LARGEST_SCORE)
            fixed = int(magnitude * 10**_DECIMALS + 0.5)
            at = _put_digits(out, at, fixed // 10**_DECIMALS, 1)
            out[at] = _POINT
            at = _put_digits(out, at + 1, fixed % 10**_DECIMALS, _DECIMALS)
            out[at] = _END_OBJECT
            at += 1
        out[at], out[at + 1] = _END_ARRAY, _END_OBJECT
        at += 2
        bounds[user + 1] = at
    return out[:at], bounds
