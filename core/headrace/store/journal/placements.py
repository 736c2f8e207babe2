"""The entry for a site's placements: the whole set, with the stamp of its last change."""

from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.placements import PlacementSet, decode, encode
from headrace.store.store import Store

PLACEMENTS = "placements/"


def entries(placements: PlacementSet) -> list[JournalEntry]:
    return [(PLACEMENTS, encode(placements))] if placements.stamp else []


def redo(recovery: Recovery, values: list[bytes]) -> None:
    journalled = decode(values[-1])
    if (latest := recovery.store.placements.redo(journalled)).stamp > journalled.stamp:
        recovery.corrections += entries(latest)


def stored(store: Store) -> list[JournalEntry]:
    return entries(store.placements.read())
