"""Linking two ids, and replacing the site's placements."""

from headrace.placements.definition import SitePlacements
from headrace.store.journal import links, placements
from headrace.store.placements import PlacementSet
from headrace_stream.changes.journal import Journal


def link(journal: Journal, alias: str, user: str) -> str:
    """Gives the account that `alias` ends up with."""
    with journal.changing():
        account, entries = links.link(journal.store, alias, user)
        journal.append(entries)
    return account


def read_placements(journal: Journal) -> PlacementSet:
    """The set that a change builds on, with whatever Redis had lost of it."""
    with journal.changing():
        found = journal.store.placements.read()
        journal.confirm()
    return found


def replace_placements(
    journal: Journal, read: PlacementSet, wanted: SitePlacements
) -> PlacementSet | None:
    """None, and writes nothing, if another writer has come since `read`."""
    with journal.changing():
        if after := journal.store.placements.replace(read, wanted):
            journal.append(placements.entries(after))
    return after
