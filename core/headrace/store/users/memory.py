"""Histories in a dictionary, in the same bytes as in Redis."""

from collections import defaultdict
from operator import add
from typing import Self

import msgspec
import numpy as np

from headrace.data.histories import Histories
from headrace.events.batch import Events
from headrace.store.histories.append import PendingBlocks
from headrace.store.histories.codec import Records
from headrace.store.histories.long_cache import CacheLease, LongCache
from headrace.store.histories.suppression import ErasureRecord, Suppressions, pseudonym
from headrace.store.users.forget import ForgetRequests

_Packed = tuple[dict[str, bytearray], dict[int, str], dict[bytes, bytes]]


class MemoryHistories:
    def __init__(self) -> None:
        self._stored: dict[str, bytearray] = defaultdict(bytearray)
        self._names: dict[int, str] = {}
        self._erasures: dict[bytes, bytes] = {}
        """By pseudonym, so that a saved copy does not name those who were forgotten."""
        self._long = LongCache()

    def append(self, events: Events, now: int) -> Histories:
        """Adds the events not yet known, as arriving at `now`. Row `u` is `events.users[u]`.

        Only a store in Redis keeps links.
        """
        users = events.users
        self._forget(ForgetRequests(events), now)
        erasures = [self._erasures.get(pseudonym(user)) for user in users if self._erasures]
        suppressions = Suppressions(users, {}, erasures)
        with self._long.lend(users) as lease:
            before = self._read_short(users, lease)
            known = Records.decode(users, before)
            rows, long = np.arange(len(users)), lease.fingerprints(users)
            blocks, _ = PendingBlocks(events).blocks(rows, known, now, long, suppressions)
            for user, block in zip(users, blocks, strict=True):
                self._stored[user] += block
            self._names.update(events.names)
            return lease.histories(users, list(map(add, before, blocks)), np.diff(known.offsets))[0]

    def read(self, users: list[str]) -> Histories:
        with self._long.lend(users) as lease:
            return lease.histories(users, self._read_short(users, lease))[0]

    def everything(self) -> tuple[Histories, dict[int, str]]:
        """Every history in full, with users sorted by id, and the text behind every key."""
        users = self.users()
        stored = list(map(self._stored.__getitem__, users))
        return Records.decode(users, stored).histories(), self._names

    def users(self) -> list[str]:
        """Those who have a history, sorted by id."""
        return sorted(user for user, history in self._stored.items() if history)

    def pack(self) -> bytes:
        stored = {user: self._stored[user] for user in self.users()}
        return msgspec.msgpack.encode((stored, self._names, self._erasures))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        histories = cls()
        stored, histories._names, histories._erasures = msgspec.msgpack.decode(packed, type=_Packed)
        histories._stored.update(stored)
        return histories

    def _forget(self, requests: ForgetRequests, now: int) -> None:
        for user in requests.users:
            records = Records.decode([user], [self._stored[user]], now)
            earlier = ErasureRecord.unpack(self._erasures.get(pseudonym(user)))
            gone, erasures = requests.decide([user], records, [earlier])
            if erasures:
                self._stored[user] = bytearray(records.without(gone, now)[0])
                self._erasures[pseudonym(user)], self._long = erasures[0].pack(), LongCache()

    def _read_short(self, users: list[str], lease: CacheLease) -> list[bytes]:
        stored = [
            b"" if user in lease.held else bytes(self._stored.get(user, b"")) for user in users
        ]
        for at, history in lease.places(users).items():
            stored[at] = bytes(self._stored[users[at]][history.size :])
        lease.absorb(users, stored)
        return stored
