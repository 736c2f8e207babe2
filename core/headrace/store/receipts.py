"""A receipt for each request to forget, kept for a while beside the links that it ended.

A cluster can lose one bucket's share of an erasure, or the links' share, and keep the rest. When
the request is read again, its receipt names the ids to erase, or by its absence shows that the
links are back. A store of one bucket goes back as a whole, and keeps none.
"""

from collections.abc import Sequence
from hashlib import shake_256

import msgspec

from headrace.arrays import Keys
from headrace.store.keys import KeyNames
from headrace.store.marks import Mark
from headrace.store.server import Session, script

KEPT_SECONDS = 7 * 86_400
RESTORED = b"restored"
"""In the state, the last stamp of the backup that the store came from. Backups have no receipts."""

_KEEP = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])"
_NAME_BYTES = 16


class Receipt:
    """Its key and its content say nothing to one who lacks the id of the user who asked."""

    def __init__(self, session: Session, keys: KeyNames, user: str, fingerprint: Keys) -> None:
        self._session, self._keys = session, keys
        self._user, self._fingerprint = user, fingerprint
        self._secret = shake_256(fingerprint.tobytes() + user.encode())
        self._key = keys.receipt + self._secret.hexdigest(_NAME_BYTES)

    def read(self) -> list[str] | None:
        """The other ids that the request erased."""
        found = self._session.call(("GET", self._key))
        return msgspec.msgpack.decode(self._veiled(found), type=list[str]) if found else None

    def write(self, others: Sequence[str]) -> None:
        content = self._veiled(msgspec.msgpack.encode(others))
        self._session.call(script(_KEEP, [self._key], content, KEPT_SECONDS))

    def is_lost(self, mark: Mark, dated: int, now: int) -> bool:
        """For one that is absent: whether the asker's mark shows that it should be there."""
        if not mark.holds(self._user, self._fingerprint)[0]:
            return False
        restored = int(self._session.call(("HGET", self._keys.state, RESTORED)) or 0)
        is_recent = min(dated, mark.asked) > now - KEPT_SECONDS * 1_000_000
        return is_recent and mark.revision > restored

    def _veiled(self, content: bytes) -> bytes:
        stream = self._secret.digest(_NAME_BYTES + len(content))[_NAME_BYTES:]
        return bytes(map(int.__xor__, content, stream))
