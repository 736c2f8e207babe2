"""Entries for the catalogue: an item's whole listing, or its absence, with the change's stamp."""

from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from headrace.store.catalog import StoredItem, pack
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.redis.session import pages
from headrace.store.store import Store

log = structlog.get_logger()

ITEM = "item/"
MOST_BYTES = 900_000
"""Of a listing. Its entry must fit in a Kafka message, which by default has up to 1 MB."""

_decode = msgspec.msgpack.Decoder(StoredItem).decode


def entries(items: Iterable[StoredItem]) -> list[JournalEntry]:
    """A removal has a value too: Kafka drops tombstones, and an old snapshot has the item."""
    return [(ITEM + each.item, msgspec.msgpack.encode(each)) for each in items]


def stored(store: Store) -> Iterator[JournalEntry]:
    for page in store.catalog.scan():
        yield from entries(store.catalog.read([listing.item for listing in page]))


def fitted(entry: JournalEntry) -> JournalEntry:
    """An item that was stored before there was a limit keeps only what decides if it is shown."""
    key, value = entry
    if not (value and len(value) > MOST_BYTES and key.startswith(ITEM)):
        return entry
    whole = _decode(value)
    if len(whole.packed) <= MOST_BYTES or not (listing := whole.listing):
        return entry
    log.warning("An item is too large for the journal; store it again, shorter", item=whole.item)
    short = replace(listing, categories=(), attributes={}, embedding=b"")
    return entries([whole._replace(packed=pack(short))])[0]


def redo(recovery: Recovery, values: list[bytes]) -> None:
    for page in pages(map(_decode, values)):
        missing = partial(_missing, recovery, page)
        # A recall must get past this on a full Redis.
        recovery.store.catalog.edit([each.item for each in page], missing, even_if_full=True)


def _missing(
    recovery: Recovery, journalled: list[StoredItem], found: dict[str, StoredItem]
) -> Iterator[StoredItem]:
    for each in journalled:
        own = found[each.item]
        if own.stamp > each.stamp:
            recovery.corrections += entries([own])
        # A write with no journal leaves the stamp as it was, and the journal's item then wins,
        # unless that is only its `fitted` form.
        elif own.stamp < each.stamp or len(own.packed) <= MOST_BYTES:
            yield each
