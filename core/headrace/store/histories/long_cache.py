"""The long histories that a process keeps decoded. Short ones are read anew each time."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from headrace.arrays import ODD, Array, Bools, Doubles, Keys, Longs
from headrace.data.histories import RECENT, Histories
from headrace.store.histories.codec import (
    TRAILER,
    Records,
    blank_columns,
    concatenated,
    event_columns,
    optional_columns,
)
from headrace.store.histories.suppression import NEVER

_MOST_RECENT = 4096


class KeySet:
    """Two sorted runs. Keys join the short one, which is seldom merged into the long one."""

    def __init__(self) -> None:
        self._settled: Keys = np.zeros(0, np.uint64)
        self._recent: Keys = np.zeros(0, np.uint64)

    def holds(self, keys: Keys) -> Bools:
        found = np.zeros(len(keys), np.bool_)
        for run in filter(len, (self._settled, self._recent)):
            found |= run.take(run.searchsorted(keys), mode="clip") == keys
        return found

    def add(self, keys: Keys) -> None:
        self._recent = _merged(self._recent, np.sort(keys))
        if len(self._recent) > _MOST_RECENT:
            self._settled = _merged(self._settled, self._recent)
            self._recent = np.zeros(0, np.uint64)


def _merged(one: Keys, other: Keys) -> Keys:
    both = np.concatenate((one, other))
    both.sort(kind="stable")  # It finds the two runs, and so takes linear time.
    return both


_BYTES_AN_EVENT, _BYTES_A_PAIR = 48, 138


class LongHistory:
    def __init__(self) -> None:
        self.size = 0
        """How many of the stored bytes it has taken in."""
        self.revision = 0
        self.fingerprints = KeySet()
        self._count = 0
        dtypes = (np.uint64, np.uint64, np.int64, np.float64)
        self._columns: list[Array] = [np.zeros(0, dtype) for dtype in dtypes]
        """Item, type, time and value, in time order, with room to grow. The optional columns
        follow, once an event has any."""
        self._pairs: Keys = np.zeros((2, 0), np.uint64)
        """Each distinct item and type, apart for the events that have a value."""
        self._pair_places: dict[int, int] = {}
        self._pair_times: Longs = np.zeros(0, np.int64)
        """The newest of each pair, by which repeat rules go."""
        self._pair_values: Doubles = np.zeros(0)
        """That event's value: the latest rating decides whether the item is disliked."""

    @property
    def memory(self) -> int:
        an_event = _BYTES_AN_EVENT + sum(column.itemsize for column in self._columns[4:])
        return an_event * self._count + _BYTES_A_PAIR * len(self._pairs[0])

    @property
    def trailer(self) -> bytes:
        """Stamps are never reused, so a history with these bytes before `size` is this one."""
        return self.revision.to_bytes(TRAILER, "little")

    def extend(self, user: str, blocks: bytes, now: int = NEVER) -> Longs:
        """Takes in the bytes that follow, and returns their events' places in time order."""
        if not blocks:
            return np.zeros(0, np.int64)
        records = Records.decode([user], [blocks], now)
        self.size, self.revision = self.size + len(blocks), int(records.stamp[-1])
        self.fingerprints.add(records.fingerprint)
        new = records.histories()
        self._note_pairs(new)
        return self._merge(new)

    def abridged(self, fresh: Longs) -> Histories:
        """All that the engine reads: the `fresh` events, `RECENT` before them and all after.

        Older events only hide their items, so one row for each item and type stands for them.
        """
        first, pairs = (int(fresh[0]) if len(fresh) else self._count) - RECENT, self._pairs
        if first <= pairs.shape[1]:
            first, pairs = 0, pairs[:, :0]
        stand_ins, left_out = pairs.shape[1], first - pairs.shape[1]
        times = np.minimum(self._pair_times[:stand_ins], self._columns[2][first])
        # By their own times, so that a refund still follows its purchase.
        order = np.argsort(self._pair_times[:stand_ins], kind="stable")
        rows: tuple[Array, ...] = *pairs[:, order], times[order], self._pair_values[order]
        heads = zip((*rows, *blank_columns(stand_ins).values()), self._columns, strict=False)
        columns = [np.concatenate((a, b[first : self._count])) for a, b in heads]
        item, kind, time, value, *others = columns
        is_fresh = np.zeros(len(item), np.bool_)
        is_fresh[fresh - left_out] = True
        offsets = np.array([0, len(item)])
        return Histories(offsets, item, kind, time, value, is_fresh, np.array([left_out]), *others)

    def _note_pairs(self, events: Histories) -> None:
        item, kind, time = events.item[::-1], events.kind[::-1], events.time[::-1]
        value = events.value[::-1]
        keys, newest = np.unique(item * ODD + kind + np.isnan(value), return_index=True)
        known = self._pair_places
        places = np.array([known.setdefault(key, len(known)) for key in keys.tolist()])
        if len(new := newest[places >= len(self._pair_times)]):
            self._pairs = np.hstack((self._pairs, [item[new], kind[new]]))
            self._pair_times = np.concatenate((self._pair_times, time[new]))
            self._pair_values = np.concatenate((self._pair_values, value[new]))
        later = time[newest] >= self._pair_times[places]
        places, newest = places[later], newest[later]
        self._pair_times[places], self._pair_values[places] = time[newest], value[newest]

    def _merge(self, new: Histories) -> Longs:
        """Only the events that are later than a new one move."""
        if len(new.order) and len(self._columns) == 4:
            self._columns += blank_columns(len(self._columns[0])).values()
        count, self._count = self._count, self._count + len(new.time)
        if self._count > len(self._columns[0]):
            room = self._count // 4 + self._count - count
            self._columns = [np.pad(column[:count], (0, room)) for column in self._columns]
        start = int(self._columns[2][:count].searchsorted(new.time[0], "right"))
        added = (new.item, new.kind, new.time, new.value, *optional_columns(new).values())
        for column, rows in zip(self._columns, added, strict=False):
            column[count : self._count] = rows
        if start == count:
            return np.arange(count, self._count)
        order = np.argsort(self._columns[2][start : self._count], kind="stable")
        for column in self._columns:
            column[start : self._count] = column[start : self._count][order]
        return start + np.flatnonzero(order >= count - start)


LONG_BYTES = 100_000
"""About 4,000 events: below this, decoding the whole history is as fast."""
CACHE_BYTES = 256_000_000


class CacheLease:
    """The long histories among one call's users."""

    def __init__(self) -> None:
        self.held: dict[str, LongHistory] = {}
        self.now = NEVER
        """When the call last read histories from Redis."""

    def places(self, users: list[str]) -> dict[int, LongHistory]:
        held = self.held
        return {at: held[user] for at, user in enumerate(users) if user in held} if held else {}

    def absorb(self, users: list[str], stored: list[bytes]) -> None:
        """Moves long histories out of `stored`, which has only the new bytes of those held."""
        if self.held or max(map(len, stored), default=0) > LONG_BYTES:
            for at, user in enumerate(users):
                if user in self.held or len(stored[at]) > LONG_BYTES:
                    self.held.setdefault(user, LongHistory()).extend(user, stored[at], self.now)
                    stored[at] = b""

    def fingerprints(self, users: list[str]) -> dict[int, KeySet]:
        return {at: history.fingerprints for at, history in self.places(users).items()}

    def revisions(self, users: list[str], records: Records) -> Longs:
        revisions = records.revisions()
        for at, history in self.places(users).items():
            revisions[at] = history.revision
        return revisions

    def histories(
        self, users: list[str], stored: list[bytes], known: Longs | None = None
    ) -> tuple[Histories, Longs]:
        """And their revisions. Fresh are records past `known`, and a held user's `stored`."""
        records = Records.decode(users, stored, self.now)
        short = records.histories_after(np.full(len(users), NEVER) if known is None else known)
        parts: list[Histories] = []
        start = 0
        for at, history in self.places(users).items():
            parts += (
                _between(short, start, at),
                history.abridged(history.extend(users[at], stored[at], self.now)),
            )
            start = at + 1
        whole = concatenated([*parts, _between(short, start, len(users))]) if parts else short
        return whole, self.revisions(users, records)


class LongCache:
    """Drops the least recently used beyond `CACHE_BYTES`, but never the last call's."""

    def __init__(self) -> None:
        self._kept: dict[str, LongHistory] = {}

    @contextmanager
    def lend(self, users: list[str]) -> Iterator[CacheLease]:
        """No other thread sees a history while it is lent, and a call that fails returns none."""
        lease, kept = CacheLease(), self._kept
        if kept:
            lease.held = {user: history for user in users if (history := kept.pop(user, None))}
        yield lease
        if lease.held:
            room = CACHE_BYTES - sum(history.memory for history in lease.held.values())
            for user, history in reversed(kept.copy().items()):
                room -= history.memory
                if room < 0:
                    kept.pop(user, None)
            kept.update(lease.held)


def _between(histories: Histories, first: int, last: int) -> Histories:
    offsets = histories.offsets[first : last + 1]
    rows = slice(offsets[0], offsets[-1])
    columns = event_columns(histories, rows)
    return Histories(offsets - offsets[0], **columns)
