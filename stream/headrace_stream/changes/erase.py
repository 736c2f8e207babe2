"""`forget` and `purge`: the store's erasures, and what Kafka must be told of them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from headrace.arrays import name_key
from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.histories.suppression import ALWAYS, NEVER, EventFilter, pseudonym
from headrace.store.journal import erasures, links
from headrace.store.journal.entries import JournalEntry
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store
from headrace.store.users.aliases import find_linked
from headrace.store.users.forget import Forgotten
from headrace.store.users.purge import purge_events
from headrace_stream.changes.journal import Journal
from headrace_stream.kafka.list_topic import open_list_topic


class PurgeCounts(NamedTuple):
    events: int
    users: int


def forget(journal: Journal, user: str, for_good: bool = False) -> Forgotten:
    """Safe to run again. An outage of Kafka does not keep the erasure from Redis."""
    with journal.changing(urgent=True):
        forgotten = journal.store.histories.forget(user, for_good)
        _announce(journal, [user, *forgotten.aliases], forgotten.aliases)
    return forgotten


def lift(journal: Journal, user: str) -> int:
    """Ends a `forget` that was for good, and returns for how many ids. Safe to run again."""
    with journal.changing():
        count, entries = erasures.lift_ban(journal.store, user)
        journal.append(entries)
    return count


def send_tombstones(store: Store, settings: Settings, users: list[str]) -> None:
    """For users whom a file's events have erased."""
    if users:
        with Journal(store, settings) as journal, journal.changing(urgent=True):
            _announce(journal, users)


def forget_entries(store: Store, users: Sequence[str]) -> list[JournalEntry]:
    with store.server.session() as session:
        linked_anew = find_linked(session, users)
    parted = (user for user in users if user not in linked_anew)
    return erasures.user_entries(store, users) + links.withdrawals(parted)


def _announce(journal: Journal, users: list[str], unlinked: Sequence[str] = ()) -> None:
    """Tells the journal and the list topic of an erasure.

    A second try would no longer find those who are `unlinked`, so an error names them.
    """
    try:
        journal.append(forget_entries(journal.store, users))
        with open_list_topic(journal.store, journal.settings()) as topic:
            if topic:
                topic.mirror(users, {})
    except HeadraceError as error:
        rest = f", and `headrace forget` for {', '.join(map(repr, unlinked))}" if unlinked else ""
        raise HeadraceError(
            f"the erasure has reached Redis, but is not yet safe in Kafka: {error}; "
            f"then run the command again{rest}"
        ) from None


def purge(
    store: Store,
    settings: Settings,
    *,
    since: int = ALWAYS,
    until: int = NEVER,
    types: Sequence[str] = (),
    items: Sequence[str] = (),
    users: Sequence[str] = (),
    dry_run: bool = False,
) -> PurgeCounts:
    """Removes the events that meet every condition. Times are Unix microseconds."""
    kinds, keys = tuple(map(name_key, types)), tuple(map(name_key, items))
    wanted = EventFilter(since, until, kinds, keys, frozenset(map(pseudonym, users)))
    if wanted == EventFilter():
        raise HeadraceError(
            "a purge with no filter would remove every event; "
            "give --since, --until, --type, --item or --user"
        )
    if since >= until:
        raise HeadraceError("no event can match, since --since is not before --until; swap them")
    if dry_run:
        found = purge_events(store.server, settings, wanted, users, dry_run)
        counts = [count for page in found for count in page.values()]
        return PurgeCounts(sum(counts), len(counts))
    with (
        Journal(store, settings) as journal,
        journal.changing(),
        open_list_topic(store, settings) as topic,
    ):

        def announce(entries: Iterable[JournalEntry], relisted: list[str]) -> None:
            journal.append(entries)
            if topic:
                topic.mirror(relisted, {})

        events = losers = 0
        with closing(purge_events(store.server, settings, wanted, users)) as steps:
            for removed in steps:
                some = [user for user, count in removed.items() if count]
                announce(erasures.user_entries(store, some), list(removed))
                events, losers = events + sum(removed.values()), losers + len(some)
        parted, withdrawals = links.unlink_placeholders(store, users)
        announce(withdrawals + erasures.stored_purges(store), parted)
        for relisted in store.lists.remove_items([*wanted.items, *_abandoned(store, settings)]):
            announce([], relisted)
    return PurgeCounts(events, losers)


def _abandoned(store: Store, settings: Settings) -> list[int]:
    """The ids that nobody has met any more, and that the catalogue lacks."""
    engine = LoadedEngine.load(store, settings).engine
    rows = np.flatnonzero(engine.signals.counts.people[: len(engine.items)] == 0).tolist()
    return [int(engine.items.keys[row]) for row in rows if row not in engine.catalog.listings]
