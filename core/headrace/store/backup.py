"""Writing all that cannot be rebuilt to a file, which names no key prefix and no bucket."""

import fcntl
import os
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp
from typing import Any, BinaryIO

import msgspec
from cramjam import zstd
from xxhash import xxh3_128

from headrace.errors import HeadraceError
from headrace.store.histories.suppression import HORIZON, read_erasures
from headrace.store.journal import stored_entries
from headrace.store.lists.counts import saved_keys
from headrace.store.redis.session import Session, pages, scan_hash, scan_users
from headrace.store.store import Store
from headrace.store.users.credits import closed_tables

_NAME = b"headrace backup "
_MAGIC = _NAME + b"1\n"
_HEAD = struct.Struct("<16sQ")
"""A section's kind and length."""
_END = "end"
_READ_BYTES = 1 << 20
_PARTIAL = ".headrace-partial-"


def write_archive(path: Path, sections: Iterable[tuple[str, object]]) -> None:
    """`path` holds what it held, or the whole archive. Only its owner can read it."""
    if path.exists() and not _is_replaceable(path):
        raise HeadraceError(f"{path} exists and is not a backup; name another file")
    _remove_abandoned(path.parent)
    digest, (descriptor, partial) = xxh3_128(_MAGIC), mkstemp(prefix=_PARTIAL, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_MAGIC)
            for kind, content in sections:
                section = _section(kind, bytes(zstd.compress(msgspec.msgpack.encode(content), 1)))
                digest.update(section)
                file.write(section)
            file.write(_section(_END, digest.digest()))
            file.flush()
            os.fsync(file.fileno())
            Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """A partial file is locked for as long as its writer lives."""
    for partial in folder.glob(_PARTIAL + "*"):
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


class Archive:
    """Checks the whole file as it opens."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        """By kind, each section's start and length."""
        if (magic := file.read(len(_MAGIC))) != _MAGIC:
            if magic.startswith(_NAME) and len(magic) == len(_MAGIC):
                raise HeadraceError(f"{file.name} is from a later Headrace; restore it with that")
            raise HeadraceError(f"{file.name} is not a backup; `headrace backup` writes one")
        if not self._is_whole():
            raise HeadraceError(f"{file.name} is cut short or damaged; use another copy")

    def sections(self, kind: str, row_type: Any) -> Iterator[list[Any]]:
        for start, length in self.places.get(kind, ()):
            self._file.seek(start)
            packed = bytes(zstd.decompress(self._file.read(length)))
            yield msgspec.msgpack.decode(packed, type=list[row_type])

    def _is_whole(self) -> bool:
        file, digest = self._file, xxh3_128(_MAGIC)
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            name, length = _HEAD.unpack(head)
            if (kind := name.rstrip(b"\0").decode(errors="replace")) == _END:
                return head + file.read(_READ_BYTES) == _section(_END, digest.digest())
            self.places[kind].append((file.tell(), length))
            digest.update(head)
            while length and (content := file.read(min(length, _READ_BYTES))):
                digest.update(content)
                length -= len(content)
        return False


def _section(kind: str, content: bytes) -> bytes:
    return _HEAD.pack(kind.encode(), len(content)) + content


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_NAME)) in (_NAME, b"")


Section = tuple[str, Sequence[object]]


def back_up(store: Store, path: Path, force: bool = False) -> Counter[str]:
    """Writes nothing to Redis, and is safe beside workers. Returns the rows of each kind."""
    counts: Counter[str] = Counter()

    def checked(sections: Iterator[Section]) -> Iterator[Section]:
        size = 0
        for kind, rows in sections:
            counts.update(counted(kind, rows))
            size += _size(rows) if kind == "histories" else 0
            yield kind, rows
        if not force and (doubt := _doubt(size, path)):
            raise HeadraceError(
                f"nothing was saved from Redis at {store.server.address}: {doubt}. "
                "`backup --force` saves it anyway"
            )

    try:
        with store.server.session() as session:
            write_archive(path, checked(_sections(store, session)))
    except OSError as error:
        raise HeadraceError(f"{path} cannot be written: {error.strerror}") from None
    return counts


def counted(kind: str, rows: Sequence[Any]) -> Counter[str]:
    """A section's rows by their kind. Journal entries count under the start of their keys."""
    if kind == "journal":
        return Counter(key.partition("/")[0] for key, _ in rows)
    return Counter({kind: len(rows)})


def _doubt(size: int, path: Path) -> str | None:
    """A typing error or a flush must not cost the last backup. `size` is the histories' bytes."""
    if not size:
        return "the store has no events; check redis_url and key_prefix"
    if not path.exists() or not path.stat().st_size:
        return None
    with path.open("rb") as file:
        try:
            before = sum(map(_size, Archive(file).sections("histories", tuple[str, bytes])))
        except HeadraceError:
            return f"{path} is damaged or from a later Headrace; name another file"
    if size < before / 2:
        return (
            f"the store has {size:,} bytes of events, and {path} has {before:,}; "
            "check redis_url and key_prefix, or name another file"
        )
    return None


def _size(histories: Sequence[Any]) -> int:
    return sum(len(history) for _, history in histories)


def _sections(store: Store, session: Session) -> Iterator[Section]:
    """The order makes the file consistent while others write.

    Positions come before the data that they cover, and dead letters before the histories that a
    replay moves them to. Names, journal entries and the clock come after what they apply to.
    """
    keys = store.server.keys
    session.masters()  # From here on, no node restarts unnoticed.
    if positions := store.watermarks.fields():
        yield "positions", [(field, b"%d" % offset) for field, offset in positions.items()]
    yield from (("dead-letters", rows) for rows in store.dead_letters.scan(session))
    for users in scan_users(session):
        stored = session.call(("MGET", *map(keys.of(users[0]).history.__add__, users)))
        yield "histories", [row for row in zip(users, stored, strict=True) if row[1]]
    named: set[bytes] = set()  # Many buckets hold the same name.
    for rows in scan_hash(session, *(bucket.names for bucket in keys.buckets)):
        if new := [row for row in rows if row[0] not in named]:
            named.update(dict(new) if len(keys.buckets) > 1 else ())
            yield "names", new
    yield from (("journal", entries) for entries in pages(stored_entries(store)))
    if horizon := read_erasures(session, keys.buckets).get(HORIZON):
        yield "erasures", [(HORIZON, horizon)]
    yield from (("outcomes", rows) for rows in scan_hash(session, keys.outcomes))
    yield from (("outcome-keys", rows) for rows in saved_keys(session))
    yield from (("closed-outcomes", rows) for rows in closed_tables(session))
    if stamp := session.call(("HGET", keys.state, "stamp")):
        yield "clock", [(b"stamp", stamp)]
