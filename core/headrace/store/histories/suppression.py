"""Which arriving events an earlier forget, purge or retention keeps out."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple, Self

import msgspec
import numpy as np

from headrace.arrays import Bools, Keys, Longs
from headrace.events.batch import Events, InputRows
from headrace.store.redis.keys import Bucket, BucketUsers, gathered
from headrace.store.redis.session import Argument, Command, Session, as_dict, even_if_full

ALWAYS, NEVER = -(2**63), 2**63 - 1
_HEAD = struct.Struct("<qqq")
_BAN = struct.Struct("<qqx")
"""Ends the record of a user who was ever banned. Its odd length shows that it is there."""


def pseudonym(user: str) -> bytes:
    """Starts with the bits that choose a bucket, so that a record can move with its user."""
    text = user.encode()
    return zlib.crc32(text).to_bytes(4, "little")[:2] + blake2b(text, digest_size=14).digest()


def bucket_of(session: Session, pseudonym: bytes) -> Bucket:
    return session.keys.buckets[int.from_bytes(pseudonym[:2], "little") % len(session.keys.buckets)]


def mask(user: str) -> np.uint64:
    """XORed into erased fingerprints, so that nobody can read them without the user's id."""
    return np.uint64(int.from_bytes(blake2b(user.encode(), digest_size=8).digest(), "little"))


class ErasureRecord(NamedTuple):
    """Of one user. `cutoff` and `asked` are times in Unix microseconds."""

    revision: int = 0
    cutoff: int = ALWAYS
    """Events from before this are forgotten."""
    asked: int = ALWAYS
    """When the request to forget was sent."""
    fingerprints: bytes = b""
    """Of the events that were removed, masked."""
    ban: int = 0
    """The stamp of the last request to forget for good. Ids that were linked then share it."""
    lifted: int = 0
    """The last ban that was lifted. Both only rise, so records may be joined in any order."""

    @classmethod
    def unpack(cls, packed: bytes | None) -> "ErasureRecord":
        if not packed:
            return cls()
        if len(packed) % 8:
            ban, lifted = _BAN.unpack(packed[-_BAN.size :])
            return cls.unpack(packed[: -_BAN.size])._replace(ban=ban, lifted=lifted)
        return cls._make((*_HEAD.unpack_from(packed), packed[_HEAD.size :], 0, 0))

    def pack(self) -> bytes:
        ban = _BAN.pack(self.ban, self.lifted) if self.ban else b""
        return _HEAD.pack(*self[:3]) + self.fingerprints + ban

    @property
    def is_banned(self) -> bool:
        return self.ban > self.lifted

    def bounds(self) -> tuple[int, int]:
        """The `cutoff` and `asked` for what arrives now. A ban keeps everything out."""
        return (NEVER, NEVER) if self.is_banned else (self.cutoff, self.asked)

    def holds(self, user: str, fingerprints: Keys) -> Bools:
        return np.isin(fingerprints ^ mask(user), np.frombuffer(self.fingerprints, np.uint64))

    def with_fingerprints(self, user: str, fingerprints: Keys) -> "ErasureRecord":
        return self._replace(fingerprints=self.fingerprints + (fingerprints ^ mask(user)).tobytes())

    def joined(self, other: "ErasureRecord") -> "ErasureRecord":
        """What either keeps out, with the fingerprints in order."""
        both = np.unique(np.frombuffer(self.fingerprints + other.fingerprints, np.uint64))
        bounds = max(self.cutoff, other.cutoff), max(self.asked, other.asked)
        bans = max(self.ban, other.ban), max(self.lifted, other.lifted)
        return ErasureRecord(self.revision, *bounds, both.tobytes(), *bans)

    def covers(self, other: "ErasureRecord") -> bool:
        return self.joined(other) == self.joined(ErasureRecord())


class EventFilter(msgspec.Struct, frozen=True):
    """The events that a purge removes: those that meet every condition that is given."""

    since: int = ALWAYS
    until: int = NEVER
    """Not included."""
    kinds: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    users: frozenset[bytes] = frozenset()
    """Pseudonyms."""
    asked: int = NEVER
    """When the purge began. If an older purge lacks this, its stamp is used."""

    def matches(
        self, users: Sequence[str], user: Longs, item: Keys, kind: Keys, time: Longs
    ) -> Bools:
        found = (time >= self.since) & (time < self.until)
        for wanted, column in ((self.kinds, kind), (self.items, item)):
            if wanted:
                found &= np.isin(column, np.array(wanted, np.uint64))
        if self.users:
            found &= np.array([pseudonym(name) in self.users for name in users], np.bool_)[user]
        return found


# Fields of the hash of erasures. A purge's field ends with its stamp.
LAST, HORIZON, PURGE = b"last", b"horizon", b"purge:"

Erasures = dict[Bucket, list[bytes]]
"""The fields and values of some buckets' erasures."""


def set_erasure_field(
    session: Session, buckets: Iterable[Bucket], field: bytes, value: Argument
) -> None:
    session.pipeline(*(even_if_full("HSET", bucket.erasures, field, value) for bucket in buckets))


def read_purge(field: bytes, packed: bytes) -> tuple[int, EventFilter]:
    """Its stamp and its filter."""
    return int(field.removeprefix(PURGE)), msgspec.msgpack.decode(packed, type=EventFilter)


def erasures_commands(buckets: Iterable[Bucket]) -> list[Command]:
    return [("HGETALL", bucket.erasures) for bucket in buckets]


def read_erasures(session: Session, buckets: Sequence[Bucket]) -> dict[bytes, bytes]:
    return _merged(session.pipeline(*erasures_commands(buckets)))


def _merged(replies: Iterable[list[bytes]]) -> dict[bytes, bytes]:
    """Every purge, and the latest horizon and erasure, of any of the buckets."""
    found: dict[bytes, bytes] = {}
    for flat in filter(None, replies):
        for field, value in as_dict(flat).items():
            if field not in found or (field in (LAST, HORIZON) and int(value) > int(found[field])):
                found[field] = value
    return found


def erasure_record_commands(groups: Sequence[BucketUsers]) -> list[Command]:
    return [
        ("HMGET", group.bucket.erasure_records, *map(pseudonym, group.users)) for group in groups
    ]


def _read_packed(session: Session, users: Sequence[str]) -> list[bytes | None]:
    groups = session.keys.groups(users)
    return gathered(groups, session.pipeline(*erasure_record_commands(groups)))


def read_erasure_records(session: Session, users: Sequence[str]) -> list[ErasureRecord]:
    return list(map(ErasureRecord.unpack, _read_packed(session, users)))


class Suppressions:
    """For some users. Read it after their histories: a write checks that neither has changed."""

    def __init__(
        self, users: Sequence[str], erasures: Erasures, records: Sequence[bytes | None] = ()
    ) -> None:
        self._users, self._by_bucket, self._erasures = users, erasures, _merged(erasures.values())
        self.records = {
            at: ErasureRecord.unpack(packed) for at, packed in enumerate(records) if packed
        }
        """By place in `users`."""

    @classmethod
    def read(cls, session: Session, users: Sequence[str], erasures: Erasures) -> Self:
        """In a store where nothing was ever erased, this asks Redis nothing."""
        return cls(users, erasures, _read_packed(session, users) if any(erasures.values()) else ())

    def version(self, bucket: Bucket) -> tuple[int, bytes]:
        """The first changes with every purge, and the second with every erased history."""
        flat = self._by_bucket.get(bucket, [])
        return len(flat) // 2, as_dict(flat).get(LAST, b"")

    def __bool__(self) -> bool:
        return bool(self._erasures or self.records)

    def suppressed(self, events: Events, rows: Longs, user: Longs) -> Bools:
        """Of the events at `rows`, whose users are at the places `user`."""
        item, kind, time = events.item[rows], events.kind[rows], events.time[rows]
        sent = sent_times(events, rows, NEVER)
        horizon = int(self._erasures.get(HORIZON, ALWAYS))
        found: Bools = np.minimum(time, sent) < horizon
        earliest = sent.min(initial=NEVER)
        for field, packed in self._erasures.items():
            # A filter keeps out only what was already in Kafka, so a mended file can be imported.
            if field.startswith(PURGE) and (stamp := int(field[len(PURGE) :])) > earliest:
                _, purged = read_purge(field, packed)
                was_waiting = sent < min(stamp, purged.asked)
                found |= was_waiting & purged.matches(self._users, user, item, kind, time)
        if self.records:
            bounds = np.full((len(self._users), 2), ALWAYS)
            bounds[list(self.records)] = [erasure.bounds() for erasure in self.records.values()]
            found |= forgotten(time, sent, *bounds[user].T)
            if events.undated is not None:  # A row with no date may be from before the erasure.
                found |= events.undated[rows] & (bounds[user, 0] != ALWAYS)
            found |= self.removed(events.fingerprint[rows], user)
        return found

    def removed(self, fingerprint: Keys, user: Longs) -> Bools:
        """Which of these events the erasure records name."""
        masks = np.zeros(len(self._users), np.uint64)
        masks[list(self.records)] = [mask(self._users[at]) for at in self.records]
        noted = b"".join(erasure.fingerprints for erasure in self.records.values())
        return np.isin(fingerprint ^ masks[user], np.frombuffer(noted, np.uint64))


def sent_times(events: InputRows, rows: Longs, otherwise: int) -> Longs:
    """When Kafka took each event; `otherwise` for a file's."""
    return np.full(len(rows), otherwise) if events.sent is None else events.sent[rows]


def latest(time: Longs | int) -> Longs:
    """A time in whole seconds may mean any moment of that second."""
    return np.where(time % 1_000_000 == 0, time + 999_999, time)


def forgotten(time: Longs, sent: Longs, cutoff: Longs | int, asked: Longs | int) -> Bools:
    """An event that is dated after it was sent has a wrong date, so its sending decides."""
    found: Bools = (np.minimum(latest(time), sent) < cutoff) | ((time > sent) & (sent < asked))
    return found
