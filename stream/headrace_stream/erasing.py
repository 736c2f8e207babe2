"""`forget` and `purge`: the store's erasures, with tombstones for the lists that they drop."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.names import name_key
from headrace.settings import Settings
from headrace.store import purging
from headrace.store.forgetting import Forgotten
from headrace.store.marks import ALWAYS, NEVER, Filter, pseudonym
from headrace.store.store import Store
from headrace_stream.list_topic import open_list_topic


class Purged(NamedTuple):
    events: int
    users: int


def forget(store: Store, settings: Settings, user: str) -> Forgotten:
    """Safe to run again. Redis comes first, so an outage of Kafka does not hold the erasure up."""
    forgotten = store.histories.forget(user)
    send_tombstones(store, settings, [user, *forgotten.aliases], forgotten.aliases)
    return forgotten


def send_tombstones(
    store: Store, settings: Settings, users: list[str], unlinked: Sequence[str] = ()
) -> None:
    """For users who were forgotten outside a worker. One who has a list again gets that.

    A second try would no longer find those who are `unlinked`, so an error names them.
    """
    try:
        with open_list_topic(store, settings, wanted=bool(users)) as topic:
            if topic:
                topic.mirror(users, {})
    except HeadraceError as error:
        rest = f", and `headrace forget` for {', '.join(map(repr, unlinked))}" if unlinked else ""
        raise HeadraceError(
            f"the erasure is done in Redis, but the list topic has no tombstone yet: {error}; "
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
) -> Purged:
    """Removes the events that meet every condition. Times are Unix microseconds."""
    kinds, keys = tuple(map(name_key, types)), tuple(map(name_key, items))
    wanted = Filter(since, until, kinds, keys, frozenset(map(pseudonym, users)))
    if wanted == Filter():
        raise HeadraceError(
            "a purge with no filter would remove every event; "
            "give --since, --until, --type, --item or --user"
        )
    if since >= until:
        raise HeadraceError("no event can match, since --since is not before --until; swap them")
    events = losers = 0
    with open_list_topic(store, settings, wanted=not dry_run) as topic:
        for removed in purging.purge(store.server, wanted, users, dry_run):
            events += sum(removed.values())
            losers += sum(map(bool, removed.values()))
            if topic:
                topic.mirror(list(removed), {})
    return Purged(events, losers)
