"""What erasures leave behind, so that a replay brings nothing back."""

import struct
import zlib
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import numpy as np

from headrace.arrays import Bools, Keys, Longs

ALWAYS, NEVER = -(2**63), 2**63 - 1
_HEAD = struct.Struct("<qqq")


def pseudonym(user: str) -> bytes:
    """Starts with the bits that choose a bucket, so that a mark can follow its user to another."""
    text = user.encode()
    return zlib.crc32(text).to_bytes(4, "little")[:2] + blake2b(text, digest_size=14).digest()


def bucket_number(pseudonym: bytes, buckets: int) -> int:
    return int.from_bytes(pseudonym[:2], "little") % buckets


def veil(user: str) -> np.uint64:
    """XORed into a mark's fingerprints, which then say nothing to one who lacks the user's id."""
    return np.uint64(int.from_bytes(blake2b(user.encode(), digest_size=8).digest(), "little"))


class Mark(NamedTuple):
    """Of one user. Times are Unix microseconds."""

    revision: int = 0
    cutoff: int = ALWAYS
    """Events from before this are forgotten."""
    asked: int = ALWAYS
    """When the request to forget was sent."""
    fingerprints: bytes = b""
    """Of the events that were removed, veiled."""

    @classmethod
    def unpack(cls, packed: bytes | None) -> "Mark":
        return cls._make((*_HEAD.unpack_from(packed), packed[_HEAD.size :])) if packed else cls()

    def pack(self) -> bytes:
        return _HEAD.pack(*self[:3]) + self.fingerprints

    def holds(self, user: str, fingerprints: Keys) -> Bools:
        return np.isin(fingerprints ^ veil(user), np.frombuffer(self.fingerprints, np.uint64))

    def noting(self, user: str, fingerprints: Keys) -> "Mark":
        return self._replace(fingerprints=self.fingerprints + (fingerprints ^ veil(user)).tobytes())

    def joined(self, other: "Mark") -> "Mark":
        """What either keeps out, with the fingerprints in order."""
        both = np.unique(np.frombuffer(self.fingerprints + other.fingerprints, np.uint64))
        bounds = max(self.cutoff, other.cutoff), max(self.asked, other.asked)
        return Mark(self.revision, *bounds, both.tobytes())

    def covers(self, other: "Mark") -> bool:
        return self.joined(other) == self.joined(Mark())


class Filter(msgspec.Struct, frozen=True):
    """The events that a purge removes: those that meet every condition that is given."""

    since: int = ALWAYS
    until: int = NEVER
    """Not included."""
    kinds: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    users: frozenset[bytes] = frozenset()
    """Pseudonyms."""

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
