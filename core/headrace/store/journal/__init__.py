"""Changes other than events, as the entries that the journal and backups keep.

An entry says how something stood after a write, so it may be applied any number of times, and only
the last of a key need be kept. A new kind of write needs its two functions in `KINDS`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from headrace.store.journal import erasures, links, listings, placements
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.store import Store


class Kind(NamedTuple):
    redo: Callable[[Recovery, list[bytes]], None]
    """Is given values in the journal's order, and writes what the store lacks of them."""
    stored: Callable[[Store], Iterable[JournalEntry]]
    """Gives entries for all that the store holds."""


# By the start of their keys. Erasures come first, since they keep out some of the others.
KINDS = {
    erasures.PURGE: Kind(erasures.redo_purges, erasures.stored_purges),
    erasures.USER: Kind(erasures.redo_users, erasures.stored_users),
    links.LINK: Kind(links.redo, links.stored),
    listings.ITEM: Kind(listings.redo, listings.stored),
    placements.PLACEMENTS: Kind(placements.redo, placements.stored),
}


def redo(recovery: Recovery, entries: Mapping[str, bytes | None]) -> None:
    for prefix, kind in KINDS.items():
        if values := [value for key, value in entries.items() if value and key.startswith(prefix)]:
            kind.redo(recovery, values)


def stored_entries(store: Store) -> Iterator[JournalEntry]:
    """Erasures are read last, so none is missed that applies to something that was read."""
    for kind in reversed(KINDS.values()):
        yield from kind.stored(store)
