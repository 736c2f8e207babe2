"""Linking two ids, and changing the site's placements and experiments."""

from collections.abc import Callable

from headrace.placements.definition import SitePlacements
from headrace.store.journal import links, placements
from headrace.store.placements import Change, PlacementSet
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
    return _journalled(journal, lambda: journal.store.placements.replace(read, wanted))


def change_placements(journal: Journal, read: PlacementSet, change: Change) -> PlacementSet | None:
    """As `replace_placements`, for any change of `read`."""
    return _journalled(journal, lambda: journal.store.placements.change(read, change))


def start_control(journal: Journal, share: float) -> PlacementSet | None:
    return _journalled(journal, lambda: journal.store.placements.start_control(share))


def _journalled(journal: Journal, write: Callable[[], PlacementSet | None]) -> PlacementSet | None:
    with journal.changing():
        if after := write():
            journal.append(placements.entries(after))
    return after
