"""The blocks that a batch adds to its users' histories."""

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import FORGET, Events
from headrace.runs import joined, owners, split
from headrace.store.bars import Bars
from headrace.store.key_set import KeySet
from headrace.store.layout import write_blocks
from headrace.store.records import Records
from headrace.store.selection import by_user, unseen


class Arrivals:
    """A batch's events, grouped by user."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self.barred = np.zeros(len(events), np.bool_)
        """The events that an erasure has kept out of their blocks."""
        self._offsets, self._rows = by_user(events.user, len(events.users))
        text, bounds = joined([served.encode() for served in events.served.values()])
        self._text = np.frombuffer(text, np.uint8)
        self._text_spans = np.full((len(events), 2), -1, np.int64)
        if events.served:
            self._text_spans[list(events.served)] = np.column_stack((bounds[:-1], bounds[1:]))

    def counts(self) -> Longs:
        return np.diff(self._offsets)

    def blocks(
        self,
        users: Longs,
        known: Records,
        stamp: int,
        long: dict[int, KeySet] | None = None,
        bars: Bars | None = None,
    ) -> tuple[list[bytes], Longs]:
        """For each of `users`, a block of the events that `known` lacks, and how many they are.

        `long` has, by place in `users`, the fingerprints of histories that `known` leaves out.
        """
        events = self._events
        offsets, rows = unseen(
            users, self._offsets, self._rows, events.fingerprint, known.offsets, known.fingerprint
        )
        if long or bars:
            new = np.ones(len(rows), np.bool_)
            for at, fingerprints in (long or {}).items():
                own = slice(offsets[at], offsets[at + 1])
                new[own] = ~fingerprints.holds(events.fingerprint[rows[own]])
            if bars:
                barred = bars.barred(events, rows, owners(offsets))
                self.barred[rows] = barred & (events.item[rows] != FORGET)
                new &= ~barred
            offsets, rows = np.flatnonzero(new).searchsorted(offsets), rows[new]
        columns = (events.fingerprint, events.item, events.kind, events.time, events.value)
        blocks = write_blocks(offsets, rows, *columns, self._text, self._text_spans, stamp)
        return split(*blocks), np.diff(offsets)
