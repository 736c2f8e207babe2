"""Erasing a user, at the operator's command or at an event's.

Each request leaves a receipt, kept for a while beside the links that it ended.

A cluster can lose one bucket's part of an erasure, or the links' part, and keep the rest. When
the request is read again, its receipt names the ids to erase, or by its absence shows that the
links are back. A store of one bucket goes back as a whole, and keeps none.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import shake_256
from typing import NamedTuple

import msgspec
import numpy as np

from headrace.arrays import Keys
from headrace.events.batch import Events
from headrace.store.histories.codec import Records
from headrace.store.histories.dead_letters import DeadLetters
from headrace.store.histories.suppression import (
    ErasureRecord,
    forgotten,
    latest,
    read_erasure_records,
    sent_times,
)
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.session import Session, even_if_full, pages
from headrace.store.users.aliases import find_linked, unlink
from headrace.store.users.rewrite import Decision, rewrite


class Forgotten(NamedTuple):
    events: int
    dead_letters: int
    aliases: tuple[str, ...] = ()
    """The other ids that were erased."""


def ban_stamp(session: Session, user: str) -> int:
    """A ban that stands is used again, so that after a retry the linked ids still share one."""
    erasures = read_erasure_records(session, find_linked(session, [user]).get(user, [user]))
    standing = max(erasure.ban if erasure.is_banned else 0 for erasure in erasures)
    lifted = max(erasure.lifted for erasure in erasures)
    return standing if standing > lifted else new_stamp(session, after=max(standing, lifted))


def forget_now(session: Session, dead_letters: DeadLetters, user: str, ban: int = 0) -> Forgotten:
    """Also erases every id that is linked with `user`. Links go last, so a retry finds them."""

    def everything(users: list[str], records: Records, erasures: list[ErasureRecord]) -> Decision:
        parts = np.split(records.fingerprint, records.offsets[1:-1])
        noted = map(ErasureRecord.with_fingerprints, erasures, users, parts)
        request = ErasureRecord(cutoff=records.now, asked=records.now, ban=ban)
        changed = {at: erasure.joined(request) for at, erasure in enumerate(noted)}
        return Decision(np.ones(len(records.item), np.bool_), changed)

    events, erased, pending = 0, list[str](), [user]
    while pending:  # Until no link was made meanwhile.
        events += sum(rewrite(session, pending, everything).values())
        erased += pending
        pending = [other for other in find_linked(session, [user]) if other not in erased]
    letters = dead_letters.drop_forgotten(session, erased.__contains__)
    if len(erased) > 1:
        unlink(session, erased)
    return Forgotten(events, letters, tuple(erased[1:]))


class ForgetRequests:
    """A batch's requests to forget."""

    def __init__(self, events: Events, rows: Mapping[str, list[int]] | None = None) -> None:
        """With `rows`, these users alone ask, each by those rows of `events.forgets`."""
        if rows is None:
            rows = defaultdict[str, list[int]](list)
            for row, user in enumerate(events.forgets.user.tolist()):
                rows[events.forgets.users[user]].append(row)
        self._events, self._rows, self.users = events, rows, list(rows)

    def carry_out(self, session: Session, dead_letters: DeadLetters) -> list[str]:
        """Before the append: the erasure records then keep out the batch's own earlier events.

        Returns the users whose request was new.
        """
        erased = [u for page in pages(self.users) for u in rewrite(session, page, self.decide)]
        if self.users:  # Also for a request that was seen before: a crash may have come between.
            dead_letters.drop_forgotten(session, self._rows.__contains__)
        return erased

    def is_new(self, user: str, erasure: ErasureRecord, now: int) -> bool:
        return self._updated(user, erasure, now) is not erasure

    def decide(self, users: list[str], records: Records, erasures: list[ErasureRecord]) -> Decision:
        is_future = records.time > records.times()
        gone, changed = np.zeros(len(records.item), np.bool_), {}
        for at, user in enumerate(users):
            own = slice(*records.offsets[at : at + 2])
            erasure = self._updated(user, erasures[at], records.now)
            if erasure is not erasures[at]:
                gone[own] = (records.time[own] <= latest(erasure.cutoff)) | is_future[own]
                changed[at] = erasure.with_fingerprints(user, records.fingerprint[own][gone[own]])
        return Decision(gone, changed)

    def _updated(self, user: str, erasure: ErasureRecord, now: int) -> ErasureRecord:
        """`erasure` after the user's requests; the same object if it has seen them all before."""
        events, forgets, requests = self._events, self._events.forgets, np.array(self._rows[user])
        own = np.array(self._own_rows[user], np.int64)
        time = np.append(forgets.time[requests], events.time[own])
        fingerprint = np.append(forgets.fingerprint[requests], events.fingerprint[own])
        place = np.append(forgets.places()[requests], events.places()[own])
        sent = np.append(sent_times(forgets, requests, now), sent_times(events, own, now))
        sent = np.minimum(sent, now)
        for at in range(len(requests)):
            this = slice(at, at + 1)
            if erasure.holds(user, fingerprint[this])[0]:
                continue
            if forgotten(time[this], sent[this], erasure.cutoff, erasure.asked)[0]:
                continue
            cutoff = max(erasure.cutoff, int(min(time[at], sent[at])))
            earlier = (time <= latest(cutoff)) | ((time > sent) & (sent <= sent[at]))
            earlier[at] = True
            erasure = erasure.with_fingerprints(user, fingerprint[earlier & (place <= place[at])])
            erasure = erasure._replace(cutoff=cutoff, asked=max(erasure.asked, int(sent[at])))
        return erasure

    @cached_property
    def _own_rows(self) -> dict[str, list[int]]:
        """The batch's events of each user who asks."""
        events, found = self._events, defaultdict[str, list[int]](list)
        asking = [at for at, user in enumerate(events.users) if user in self._rows]
        for row in np.flatnonzero(np.isin(events.user, asking)).tolist():
            found[events.users[events.user[row]]].append(row)
        return found


KEPT_SECONDS = 7 * 86_400
RESTORED = b"restored"
"""In the state, the last stamp of the backup that the store came from. Backups have no receipts."""

_NAME_BYTES = 16


class Receipt:
    """Nobody can find or read a receipt without the id of the user who asked."""

    def __init__(self, session: Session, user: str, fingerprint: Keys) -> None:
        self._session, self._keys = session, session.keys
        self._user, self._fingerprint = user, fingerprint
        self._secret = shake_256(fingerprint.tobytes() + user.encode())
        self._is_kept = len(self._keys.buckets) > 1
        self._key = self._keys.receipt + self._secret.hexdigest(_NAME_BYTES)

    def read(self) -> list[str] | None:
        """The other ids that the request erased."""
        found = self._is_kept and self._session.call(("GET", self._key))
        return msgspec.msgpack.decode(self._masked(found), type=list[str]) if found else None

    def write(self, others: Sequence[str]) -> None:
        if self._is_kept:
            content = self._masked(msgspec.msgpack.encode(others))
            self._session.call(even_if_full("SET", self._key, content, "EX", KEPT_SECONDS))

    def is_lost(self, erasure: ErasureRecord, dated: int, now: int) -> bool:
        """Whether an absent receipt should exist, to judge by the user's erasure record."""
        if not (self._is_kept and erasure.holds(self._user, self._fingerprint)[0]):
            return False
        restored = int(self._session.call(("HGET", self._keys.state, RESTORED)) or 0)
        is_recent = min(dated, erasure.asked) > now - KEPT_SECONDS * 1_000_000
        return is_recent and erasure.revision > restored

    def _masked(self, content: bytes) -> bytes:
        stream = self._secret.digest(_NAME_BYTES + len(content))[_NAME_BYTES:]
        return bytes(map(int.__xor__, content, stream))
