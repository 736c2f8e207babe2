"""The long histories that a process keeps decoded. Short ones are read anew each time."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from headrace.arrays import Longs
from headrace.model.histories import Histories
from headrace.store.key_set import KeySet
from headrace.store.long_history import LongHistory
from headrace.store.marks import NEVER
from headrace.store.records import EVENT_COLUMNS, Records, concatenated

LONG_BYTES = 100_000
"""About 4,000 events: below this, decoding the whole history is as fast."""
CACHE_BYTES = 256_000_000


class Loan:
    """The long histories among one call's users."""

    def __init__(self) -> None:
        self.held: dict[str, LongHistory] = {}

    def places(self, users: list[str]) -> dict[int, LongHistory]:
        held = self.held
        return {at: held[user] for at, user in enumerate(users) if user in held} if held else {}

    def absorb(self, users: list[str], stored: list[bytes]) -> None:
        """Moves long histories out of `stored`, which has only the new bytes of those held."""
        if self.held or max(map(len, stored), default=0) > LONG_BYTES:
            for at, user in enumerate(users):
                if user in self.held or len(stored[at]) > LONG_BYTES:
                    self.held.setdefault(user, LongHistory()).extend(user, stored[at])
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
        records = Records.decode(users, stored)
        short = records.histories_after(np.full(len(users), NEVER) if known is None else known)
        parts: list[Histories] = []
        start = 0
        for at, history in self.places(users).items():
            parts += (
                _between(short, start, at),
                history.abridged(history.extend(users[at], stored[at])),
            )
            start = at + 1
        whole = concatenated([*parts, _between(short, start, len(users))]) if parts else short
        return whole, self.revisions(users, records)


class LongCache:
    """Drops the least recently used beyond `CACHE_BYTES`, but never the last call's."""

    def __init__(self) -> None:
        self._kept: dict[str, LongHistory] = {}

    @contextmanager
    def lend(self, users: list[str]) -> Iterator[Loan]:
        """No other thread sees a history while it is lent, and a call that fails returns none."""
        loan, kept = Loan(), self._kept
        if kept:
            loan.held = {user: history for user in users if (history := kept.pop(user, None))}
        yield loan
        if loan.held:
            room = CACHE_BYTES - sum(history.memory for history in loan.held.values())
            for user, history in reversed(kept.copy().items()):
                room -= history.memory
                if room < 0:
                    kept.pop(user, None)
            kept.update(loan.held)


def _between(histories: Histories, first: int, last: int) -> Histories:
    offsets = histories.offsets[first : last + 1]
    rows = slice(offsets[0], offsets[-1])
    columns = {name: getattr(histories, name)[rows] for name in EVENT_COLUMNS}
    return Histories(offsets - offsets[0], **columns)
