"""Entries for the catalogue: an item's whole listing, or its absence, with the change's stamp."""

from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from headrace.store.catalog import Change, Stamped, apply
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.store import Store

ITEM = "item/"

_decode = msgspec.msgpack.Decoder(Stamped).decode


def change(store: Store, changes: Sequence[Change], whole: bool) -> tuple[int, list[JournalEntry]]:
    """As `apply`."""
    stamped: list[Stamped] = []
    return apply(store.catalog, changes, whole, stamped=stamped), _entries(stamped)


def _entries(changes: Iterable[Stamped]) -> list[JournalEntry]:
    """A removal has a value too: Kafka drops tombstones, and an old snapshot has the item."""
    return [(ITEM + change.item, msgspec.msgpack.encode(change)) for change in changes]


def redo(recovery: Recovery, values: list[bytes]) -> None:
    recovery.corrections += _entries(recovery.store.catalog.redo(list(map(_decode, values))))


def unlisted(store: Store, keys: Container[str]) -> Iterator[JournalEntry]:
    for page in store.catalog.scan():
        stamped: list[Stamped] = []
        items = [listing.item for listing in page if ITEM + listing.item not in keys]
        store.catalog.edit(items, lambda found: found, stamped)
        yield from _entries(stamped)
