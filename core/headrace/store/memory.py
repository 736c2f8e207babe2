"""Histories in a dictionary, in the same bytes as in Redis."""

from operator import add

import numpy as np

from headrace.events.batch import Events
from headrace.model.histories import Histories
from headrace.store.records import Arrivals, Records


class MemoryHistories:
    def __init__(self) -> None:
        self._stored: dict[str, bytes] = {}
        self._names: dict[int, str] = {}

    def append(self, events: Events, now: int) -> Histories:
        """Adds the events not yet known, as arriving at `now`. Row `u` is `events.users[u]`."""
        before = self._bytes_of(events.users)
        known = Records.decode(events.users, before)
        blocks, _ = Arrivals(events).blocks(np.arange(len(before)), known, now)
        after = list(map(add, before, blocks))
        self._stored.update(zip(events.users, after, strict=True))
        self._names.update(events.names)
        return Records.decode(events.users, after).histories_after(np.diff(known.offsets))

    def read(self, users: list[str]) -> Histories:
        return Records.decode(users, self._bytes_of(users)).histories()

    def everything(self) -> tuple[Histories, dict[int, str]]:
        """Every history, with users sorted by id, and the text behind every key."""
        return self.read(sorted(self._stored)), self._names

    def _bytes_of(self, users: list[str]) -> list[bytes]:
        return [self._stored.get(user, b"") for user in users]
