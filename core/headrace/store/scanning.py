"""Walking keys and fields a step at a time, in flat memory.

What exists throughout is found at least once, and seldom twice.
"""

from collections.abc import Iterator

from headrace.store.server import Argument, Session

STEP = 1000
"""How many keys or fields a bulk command takes, so that others never wait long for Redis."""


def scan_keys(session: Session, prefix: str) -> Iterator[list[bytes]]:
    return _scan(session, ("SCAN",), ("MATCH", prefix + "*"))


def scan_users(session: Session, prefix: str) -> Iterator[list[str]]:
    """The ids that follow `prefix` in keys."""
    for keys in scan_keys(session, prefix):
        yield [key[len(prefix) :].decode() for key in dict.fromkeys(keys)]


def scan_hash(session: Session, key: str) -> Iterator[list[tuple[bytes, bytes]]]:
    for flat in _scan(session, ("HSCAN", key), ()):
        yield list(zip(flat[::2], flat[1::2], strict=True))


def _scan(
    session: Session, command: tuple[Argument, ...], options: tuple[Argument, ...]
) -> Iterator[list[bytes]]:
    cursor = None
    while cursor != b"0":
        cursor, found = session.call((*command, cursor or 0, *options, "COUNT", STEP))
        if found:
            yield found
