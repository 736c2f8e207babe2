"""Histories' bytes as columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Keys, Longs
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.model.histories import Histories
from headrace.runs import joined, owners, rows_between, split
from headrace.store.layout import SHORTEST_RECORD, TRAILER, read_blocks, write_blocks
from headrace.store.marks import NEVER
from headrace.store.selection import in_time_order

EVENT_COLUMNS = ("item", "kind", "time", "value", "fresh")
"""Those of `Histories` that have a row for each event."""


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
    def decode(cls, users: Sequence[str], stored: Sequence[bytes | bytearray]) -> "Records":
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
        revisions, ends = np.zeros(len(self.offsets) - 1, np.int64), self.offsets[1:]
        known = ends > self.offsets[:-1]
        revisions[known] = self.stamp[ends[known] - 1]
        return revisions

    def owners(self) -> Longs:
        """Each record's user."""
        return owners(self.offsets)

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

    def histories(self, until: int = NEVER) -> Histories:
        """The records that had arrived by `until`, none of them fresh."""
        return self.histories_after(np.full(len(self.offsets) - 1, NEVER), until)

    def histories_after(self, known: Longs, until: int = NEVER) -> Histories:
        """As `histories`, but a user's records after their first `known` are fresh."""
        time = np.minimum(self.time, self.stamp)
        offsets, rows, fresh = in_time_order(self.offsets, time, self.stamp, until, known)
        return Histories(
            offsets, self.item[rows], self.kind[rows], time[rows], self.value[rows], fresh
        )

    def events(self, users: list[str], names: dict[int, str]) -> Events:
        """The events as they were given."""
        user = self.owners().astype(np.int32)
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


def between(histories: Histories, starts: Longs, stops: Longs) -> Histories:
    """A history for each start, of the rows from there to its stop."""
    rows, offsets = rows_between(starts, stops)
    return Histories(offsets, **{name: getattr(histories, name)[rows] for name in EVENT_COLUMNS})


def concatenated(parts: list[Histories]) -> Histories:
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    columns = {name: np.concatenate([getattr(p, name) for p in parts]) for name in EVENT_COLUMNS}
    left_out = np.concatenate([part.omitted() for part in parts])
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    return Histories(offsets, **columns, left_out=left_out)
