"""Writing all that cannot be rebuilt to a file, which names no key prefix and no bucket."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.store.archive import Archive, write_archive
from headrace.store.bars import merged, read_erasures
from headrace.store.scanning import scan_hash, scan_users
from headrace.store.server import Session
from headrace.store.store import Store

Section = tuple[str, Sequence[object]]


def back_up(store: Store, path: Path, force: bool = False) -> Counter[str]:
    """Writes nothing to Redis, and is safe beside workers. Returns the rows of each kind."""
    counts: Counter[str] = Counter()

    def checked(sections: Iterator[Section]) -> Iterator[Section]:
        size = 0
        for kind, rows in sections:
            counts[kind] += len(rows)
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


def _doubt(size: int, path: Path) -> str | None:
    """A typing error or a flush must not cost the last backup. `size` is the histories' bytes."""
    if not size:
        return "the store has no events; check redis_url and key_prefix"
    if not path.exists() or not path.stat().st_size:
        return None
    with path.open("rb") as file:
        try:
            before = sum(map(_size, Archive(file).sections("histories", list[tuple[str, bytes]])))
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
    replay moves them to. Names, marks and the clock come after what they apply to.
    """
    keys = store.server.keys
    session.masters()  # From here on, no node restarts unnoticed.
    if positions := store.watermarks.fields():
        yield "positions", [(field, b"%d" % offset) for field, offset in positions.items()]
    yield from (("dead-letters", rows) for rows in store.dead_letters.scan(session))
    for users in scan_users(session, keys):
        stored = session.call(("MGET", *map(keys.of(users[0]).history.__add__, users)))
        yield "histories", [row for row in zip(users, stored, strict=True) if row[1]]
    seconds, micros = map(int, session.call(("TIME",)))
    for rows in scan_hash(session, keys.accounts):
        read = seconds * 1_000_000 + micros
        yield "aliases", [(alias.decode(), account.decode(), read) for alias, account in rows]
    yield from (("catalog", listings) for listings in store.catalog.scan())
    named: set[bytes] = set()  # Many buckets hold the same name.
    for rows in scan_hash(session, *(bucket.names for bucket in keys.buckets)):
        if new := [row for row in rows if row[0] not in named]:
            named.update(dict(new) if len(keys.buckets) > 1 else ())
            yield "names", new
    yield from (("marks", rows) for rows in scan_hash(session, *(b.marks for b in keys.buckets)))
    if erasures := merged(read_erasures(session, keys.buckets)):
        yield "erasures", list(erasures.items())
    yield from (("outcomes", rows) for rows in scan_hash(session, keys.outcomes))
    if stamp := session.call(("HGET", keys.state, "stamp")):
        yield "clock", [(b"stamp", stamp)]
