"""Which arriving events an earlier forget, purge or retention keeps out."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from headrace.arrays import Bools, Keys, Longs
from headrace.events.batch import FORGET, Events
from headrace.store.keys import Bucket, Group, gathered
from headrace.store.marks import ALWAYS, NEVER, Filter, Mark, pseudonym, veil
from headrace.store.server import Argument, Command, Session, script

# Fields of the hash of erasures. A purge's field ends with its stamp.
LAST, HORIZON, PURGE = b"last", b"horizon", b"purge:"

_NOTE = "#!lua flags=allow-oom\nredis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"

Erasures = dict[Bucket, list[bytes]]
"""The fields and values of some buckets' erasures."""


def note_command(bucket: Bucket, field: bytes, value: Argument) -> Command:
    return script(_NOTE, [bucket.erasures], field, value)


def erasures_commands(buckets: Iterable[Bucket]) -> list[Command]:
    return [("HGETALL", bucket.erasures) for bucket in buckets]


def read_erasures(session: Session, buckets: Sequence[Bucket]) -> Erasures:
    return dict(zip(buckets, session.pipeline(*erasures_commands(buckets)), strict=True))


def merged(erasures: Erasures) -> dict[bytes, bytes]:
    """Every purge, and the latest horizon and erasure, of any of the buckets."""
    found: dict[bytes, bytes] = {}
    for flat in filter(None, erasures.values()):
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            if field not in found or (field in (LAST, HORIZON) and int(value) > int(found[field])):
                found[field] = value
    return found


def marks_commands(groups: Sequence[Group]) -> list[Command]:
    return [("HMGET", group.bucket.marks, *map(pseudonym, group.users)) for group in groups]


def read_marks(session: Session, groups: Sequence[Group]) -> list[bytes | None]:
    return gathered(groups, session.pipeline(*marks_commands(groups)))


class Bars:
    """For some users. Read it after their histories: a write checks that neither has changed."""

    def __init__(
        self, users: Sequence[str], erasures: Erasures, marks: Sequence[bytes | None] = ()
    ) -> None:
        self._users, self._by_bucket, self._erasures = users, erasures, merged(erasures)
        self.marks = {at: Mark.unpack(packed) for at, packed in enumerate(marks) if packed}
        """By place in `users`."""

    @classmethod
    def read(
        cls, session: Session, users: Sequence[str], groups: Sequence[Group], erasures: Erasures
    ) -> "Bars":
        """In a store where nothing was ever erased, this asks Redis nothing."""
        return cls(users, erasures, read_marks(session, groups) if any(erasures.values()) else ())

    def version(self, bucket: Bucket) -> tuple[int, bytes]:
        """The first changes with every purge, and the second with every erased history."""
        flat = self._by_bucket.get(bucket, [])
        return len(flat) // 2, dict(zip(flat[::2], flat[1::2], strict=True)).get(LAST, b"")

    def last_erasure(self) -> int:
        return int(self._erasures[LAST])

    def __bool__(self) -> bool:
        return bool(self._erasures or self.marks)

    def barred(self, events: Events, rows: Longs, user: Longs) -> Bools:
        """Of the events at `rows`, whose users are at the places `user`."""
        item, kind, time = events.item[rows], events.kind[rows], events.time[rows]
        sent = sent_times(events, rows, NEVER)
        horizon = int(self._erasures.get(HORIZON, ALWAYS))
        found: Bools = (item == FORGET) | (np.minimum(time, sent) < horizon)
        earliest = sent.min(initial=NEVER)
        for field, packed in self._erasures.items():
            # A filter bars only what was already in Kafka, so a mended file can be imported.
            if field.startswith(PURGE) and (stamp := int(field[len(PURGE) :])) > earliest:
                purged = msgspec.msgpack.decode(packed, type=Filter)
                found |= (sent < stamp) & purged.matches(self._users, user, item, kind, time)
        if self.marks:
            bounds = np.full((len(self._users), 2), ALWAYS)
            bounds[list(self.marks)] = [(mark.cutoff, mark.asked) for mark in self.marks.values()]
            found |= forgotten(time, sent, *bounds[user].T)
            if events.undated is not None:  # Nothing shows such a row to be later.
                found |= events.undated[rows] & (bounds[user, 0] != ALWAYS)
            found |= self.removed(events.fingerprint[rows], user)
        return found

    def removed(self, fingerprint: Keys, user: Longs) -> Bools:
        """Which of these events the marks name."""
        veils = np.zeros(len(self._users), np.uint64)
        veils[list(self.marks)] = [veil(self._users[at]) for at in self.marks]
        noted = b"".join(mark.fingerprints for mark in self.marks.values())
        return np.isin(fingerprint ^ veils[user], np.frombuffer(noted, np.uint64))


def sent_times(events: Events, rows: Longs, otherwise: int) -> Longs:
    """When Kafka took each event; `otherwise` for a file's."""
    return np.full(len(rows), otherwise) if events.sent is None else events.sent[rows]


def latest(time: Longs | int) -> Longs:
    """A time in whole seconds may mean any moment of that second."""
    return np.where(time % 1_000_000 == 0, time + 999_999, time)


def forgotten(time: Longs, sent: Longs, cutoff: Longs | int, asked: Longs | int) -> Bools:
    """A time that was in the future when the event was sent says nothing."""
    found: Bools = (np.minimum(latest(time), sent) < cutoff) | ((time > sent) & (sent < asked))
    return found
