"""One long history, decoded once, so that a click costs the same however long it grows."""

import numpy as np

from headrace.arrays import Array, Doubles, Keys, Longs
from headrace.model.histories import RECENT, Histories
from headrace.store.key_set import KeySet
from headrace.store.layout import TRAILER
from headrace.store.records import Records

_ODD = np.uint64(0x9E3779B97F4A7C15)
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
        """Item, type, time and value, in time order, with room to grow."""
        self._pairs: Keys = np.zeros((2, 0), np.uint64)
        """Each distinct item and type, apart for the events that have a value."""
        self._pair_places: dict[int, int] = {}
        self._pair_times: Longs = np.zeros(0, np.int64)
        """The newest of each pair, by which repeat rules go."""
        self._pair_values: Doubles = np.zeros(0)
        """That event's value: the latest rating decides whether the item is disliked."""

    @property
    def memory(self) -> int:
        return _BYTES_AN_EVENT * self._count + _BYTES_A_PAIR * len(self._pairs[0])

    @property
    def trailer(self) -> bytes:
        """Stamps are never reused, so a history with these bytes before `size` is this one."""
        return self.revision.to_bytes(TRAILER, "little")

    def extend(self, user: str, blocks: bytes) -> Longs:
        """Takes in the bytes that follow, and returns their events' places in time order."""
        if not blocks:
            return np.zeros(0, np.int64)
        records = Records.decode([user], [blocks])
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
        heads = zip(rows, self._columns, strict=True)
        item, kind, time, value = (np.concatenate((a, b[first : self._count])) for a, b in heads)
        is_fresh = np.zeros(len(item), np.bool_)
        is_fresh[fresh - left_out] = True
        offsets = np.array([0, len(item)])
        return Histories(offsets, item, kind, time, value, is_fresh, np.array([left_out]))

    def _note_pairs(self, events: Histories) -> None:
        item, kind, time = events.item[::-1], events.kind[::-1], events.time[::-1]
        value = events.value[::-1]
        keys, newest = np.unique(item * _ODD + kind + np.isnan(value), return_index=True)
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
        count, self._count = self._count, self._count + len(new.time)
        if self._count > len(self._columns[0]):
            room = self._count // 4 + self._count - count
            self._columns = [np.pad(column[:count], (0, room)) for column in self._columns]
        start = int(self._columns[2][:count].searchsorted(new.time[0], "right"))
        added = (new.item, new.kind, new.time, new.value)
        for column, rows in zip(self._columns, added, strict=True):
            column[count : self._count] = rows
        if start == count:
            return np.arange(count, self._count)
        order = np.argsort(self._columns[2][start : self._count], kind="stable")
        for column in self._columns:
            column[start : self._count] = column[start : self._count][order]
        return start + np.flatnonzero(order >= count - start)
