"""Histories' bytes as columns, and the blocks that a batch adds to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from headrace.arrays import Array, Bytes, Doubles, Ints, Keys, Longs
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.kernels import kernel
from headrace.model.histories import Histories
from headrace.store.layout import SHORTEST_RECORD, read_blocks, write_blocks

NEVER = np.iinfo(np.int64).max
"""A stamp later than any arrival."""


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
    """Where in `data` each record's `list` starts and stops; -1 if it has none."""
    data: bytes

    @classmethod
    def decode(cls, users: Sequence[str], stored: Sequence[bytes]) -> "Records":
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
        return cls(offsets, fingerprint, item, kind, time, value, stamp, spans, data)

    def revisions(self) -> Longs:
        """The stamp of each user's last block; 0 for a user with none."""
        revisions = np.zeros(len(self.offsets) - 1, np.int64)
        known = np.diff(self.offsets) > 0
        revisions[known] = self.stamp[self.offsets[1:][known] - 1]
        return revisions

    def histories(self, until: int = NEVER) -> Histories:
        """The records that had arrived by `until`, none of them fresh."""
        return self.histories_after(np.full(len(self.offsets) - 1, NEVER), until)

    def histories_after(self, known: Longs, until: int = NEVER) -> Histories:
        """As `histories`, but a user's records after their first `known` are fresh."""
        time = np.minimum(self.time, self.stamp)
        offsets, rows, fresh = _in_time_order(self.offsets, time, self.stamp, until, known)
        return Histories(
            offsets, self.item[rows], self.kind[rows], time[rows], self.value[rows], fresh
        )

    def events(self, users: list[str], names: dict[int, str]) -> Events:
        """The events as they were given."""
        user = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(self.offsets))
        served = {
            row: self.data[slice(*self.text_spans[row])].decode()
            for row in np.flatnonzero(self.text_spans[:, 0] >= 0).tolist()
        }
        return Events(
            users,
            user,
            self.item,
            self.kind,
            self.time,
            self.value,
            self.fingerprint,
            served,
            names,
        )


class Arrivals:
    """A batch's events, grouped by user."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._offsets, self._rows = _by_user(events.user, len(events.users))
        text, bounds = joined([served.encode() for served in events.served.values()])
        self._text = np.frombuffer(text, np.uint8)
        self._text_spans = np.full((len(events), 2), -1, np.int64)
        self._text_spans[list(events.served)] = np.column_stack((bounds[:-1], bounds[1:]))

    def blocks(self, users: Longs, known: Records, stamp: int) -> tuple[list[bytes], Longs]:
        """For each of `users`, a block of the events that `known` lacks, and how many they are."""
        events = self._events
        offsets, rows = _unseen(
            users, self._offsets, self._rows, events.fingerprint, known.offsets, known.fingerprint
        )
        columns = (events.fingerprint, events.item, events.kind, events.time, events.value)
        blocks = write_blocks(offsets, rows, *columns, self._text, self._text_spans, stamp)
        return split(*blocks), np.diff(offsets)


def joined(parts: Sequence[bytes]) -> tuple[bytes, Longs]:
    """The parts end to end, and their bounds."""
    bounds = np.zeros(len(parts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)), out=bounds[1:])
    return b"".join(parts), bounds


def split(data: Bytes, bounds: Longs) -> list[bytes]:
    whole = data.tobytes()
    return [whole[start:stop] for start, stop in pairwise(bounds.tolist())]


@kernel
def _by_user(user: Ints, users: int) -> tuple[Longs, Longs]:
    """A stable counting sort."""
    offsets, rows = np.zeros(users + 2, np.int64), np.empty(len(user), np.int64)
    for row in range(len(user)):
        offsets[user[row] + 2] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    for row in range(len(user)):
        rows[offsets[user[row] + 1]] = row
        offsets[user[row] + 1] += 1
    return offsets[:-1], rows


@kernel
def _unseen(
    users: Longs, offsets: Longs, rows: Longs, fingerprint: Keys, known_offsets: Longs, known: Keys
) -> tuple[Longs, Longs]:
    """Each user's rows with a fingerprint that neither their history nor an earlier row has."""
    total = longest = 0
    for index in range(len(users)):
        own = offsets[users[index] + 1] - offsets[users[index]]
        total += own
        longest = max(longest, own + known_offsets[index + 1] - known_offsets[index])
    bits = 1
    while 1 << bits < 2 * longest:
        bits += 1
    # One open-addressed set serves all users: a slot is taken only for the user who wrote it.
    slots, owner = np.empty(1 << bits, np.uint64), np.zeros(1 << bits, np.int64)
    new_offsets, new_rows = np.zeros(len(users) + 1, np.int64), np.empty(total, np.int64)
    count = 0
    for index in range(len(users)):
        first, stop = offsets[users[index]], offsets[users[index] + 1]
        for place in range(first - (known_offsets[index + 1] - known_offsets[index]), stop):
            old = place < first
            key = (
                known[known_offsets[index + 1] + place - first] if old else fingerprint[rows[place]]
            )
            slot = np.int64(key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
            while owner[slot] == index + 1 and slots[slot] != key:
                slot = (slot + 1) & (len(slots) - 1)
            if owner[slot] != index + 1 and not old:
                new_rows[count] = rows[place]
                count += 1
            slots[slot], owner[slot] = key, index + 1
        new_offsets[index + 1] = count
    return new_offsets, new_rows[:count]


@kernel
def _in_time_order(
    offsets: Longs, time: Longs, stamp: Longs, until: int, known: Longs
) -> tuple[Longs, Longs, Array]:
    """Each user's rows up to the stamp `until`, stably sorted by time, and which are fresh."""
    kept_offsets = np.zeros(len(offsets), np.int64)
    rows, spare = np.empty(len(time), np.int64), np.empty(len(time), np.int64)
    fresh = np.empty(len(time), np.bool_)
    count = 0
    for user in range(len(offsets) - 1):
        first, ordered = count, True
        for row in range(offsets[user], offsets[user + 1]):
            if stamp[row] <= until:
                ordered = ordered and (count == first or time[rows[count - 1]] <= time[row])
                rows[count] = row
                count += 1
        if not ordered:
            _merge_sort(rows[first:count], spare, time)
        for place in range(first, count):
            fresh[place] = rows[place] - offsets[user] >= known[user]
        kept_offsets[user + 1] = count
    return kept_offsets, rows[:count], fresh[:count]


@kernel
def _merge_sort(rows: Longs, spare: Longs, time: Longs) -> None:
    """Stable. Unlike numba's own, it allocates nothing and skips runs that are in order."""
    width = 1
    while width < len(rows):
        for middle in range(width, len(rows), 2 * width):
            if time[rows[middle - 1]] <= time[rows[middle]]:
                continue
            for left in range(width):
                spare[left] = rows[middle - width + left]
            left, right, stop = 0, middle, min(middle + width, len(rows))
            while left < width:
                if right < stop and time[rows[right]] < time[spare[left]]:
                    rows[left + right - width] = rows[right]
                    right += 1
                else:
                    rows[left + right - width] = spare[left]
                    left += 1
        width *= 2
