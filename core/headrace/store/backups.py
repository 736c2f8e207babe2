"""Writing all that cannot be rebuilt to a file, which names no key prefix and no bucket."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from headrace.errors import HeadraceError
from headrace.store.archive import write_archive
from headrace.store.bars import merged, read_erasures
from headrace.store.scanning import scan_hash, scan_users
from headrace.store.server import Session
from headrace.store.store import Store

Section = tuple[str, Sequence[object]]


def back_up(store: Store, path: Path) -> Counter[str]:
    """Writes nothing to Redis, and is safe beside workers. Returns the rows of each kind."""
    counts: Counter[str] = Counter()

    def counted(sections: Iterator[Section]) -> Iterator[Section]:
        for kind, rows in sections:
            counts[kind] += len(rows)
            yield kind, rows
        if not counts.total():  # As after a typing error, which must not cost the last backup.
            raise HeadraceError(
                f"the store in Redis at {store.server.address} is empty, so there is nothing to "
                "back up; check redis_url and key_prefix"
            )

    try:
        with store.server.session() as session:
            write_archive(path, counted(_sections(store, session)))
    except OSError as error:
        raise HeadraceError(f"{path} cannot be written: {error.strerror}") from None
    return counts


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
