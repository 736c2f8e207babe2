"""Walking keys and fields a step at a time, in flat memory.

What exists throughout is found at least once, and seldom twice, also while slots move.
"""

from collections.abc import Iterator

from headrace.store.keys import KeyNames
from headrace.store.session import Argument, Session, script

STEP = 1000
"""How many keys or fields a bulk command takes, so that others never wait long for Redis."""

# A cluster runs a script only on a node that holds the whole of its slot.
_WHOLE_SLOT = "#!lua flags=no-writes\nreturn redis.call(unpack(ARGV))"


def scan_keys(session: Session, *prefixes: str) -> Iterator[list[bytes]]:
    """Each prefix includes its tag."""
    for prefix in prefixes:
        yield from _scan(session, prefix, ("SCAN",), ("MATCH", prefix + "*"), 1)


def scan_users(session: Session, keys: KeyNames, listed: bool = False) -> Iterator[list[str]]:
    """Those who have a history, or else a list. Each page is of one bucket."""
    for bucket in keys.buckets:
        prefix = bucket.list if listed else bucket.history
        for page in scan_keys(session, prefix):
            yield [key[len(prefix) :].decode() for key in dict.fromkeys(page)]


def scan_hash(session: Session, *keys: str) -> Iterator[list[tuple[bytes, bytes]]]:
    for key in keys:
        for flat in _scan(session, key, ("HSCAN", key), (), 2):
            yield list(zip(flat[::2], flat[1::2], strict=True))


def _scan(
    session: Session, key: str, head: tuple[Argument, ...], tail: tuple[Argument, ...], width: int
) -> Iterator[list[bytes]]:
    """A cursor means nothing on another node, so each node that the slot visits has its own."""
    cursors: dict[str | None, bytes] = {}
    given: set[bytes] = set()  # Of one bucket, and only on a cluster.
    while True:
        node = session.node(key)
        command = (*head, cursors.get(node, 0), *tail, "COUNT", STEP)
        cursor, found = session.call(script(_WHOLE_SLOT, [key], *command) if node else command)
        if session.node(key) != node:
            continue
        cursors[node] = cursor
        if node:
            new = [at for at in range(0, len(found), width) if found[at] not in given]
            given.update(found[::width])
            found = [part for at in new for part in found[at : at + width]]
        if found:
            yield found
        if cursor == b"0":
            return
