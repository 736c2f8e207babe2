"""Entries for aliases. They alone hold ids, so an erasure withdraws them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from headrace.errors import HeadraceError
from headrace.events.cells.values import is_placeholder
from headrace.store.histories.suppression import pseudonym, read_erasure_records
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.journal.erasures import user_entries
from headrace.store.redis.clock import read_time
from headrace.store.redis.session import Session, pages
from headrace.store.store import Store
from headrace.store.users.aliases import add_links, find_linked, renew, unlink
from headrace.store.users.forget import forget_now

LINK = "link/"


class LinkEntry(NamedTuple):
    alias: str
    account: str
    time: int
    """When the link was known to exist, in Unix microseconds."""


def link(store: Store, alias: str, user: str) -> tuple[str, list[JournalEntry]]:
    """As `Aliases.link`. The time is read first, so an erasure of this link has a later one."""
    time = read_time(store.server)
    with store.server.session() as session:
        if not _ban(session, (alias, user)):
            account = store.aliases.link(alias, user)
            if not _ban(session, (alias, account)):  # One may have come since the check.
                return account, [entry(LinkEntry(alias, account, time))] if account != alias else []
            unlink(session, [alias], account)
    raise HeadraceError(
        f"{alias!r} or {user!r} is forgotten for good, so they are not linked; "
        "if the person agrees, lift that with `headrace forget --lift`"
    )


def _ban(session: Session, ends: Sequence[str]) -> int:
    """The ban that stands on either end of a link, or 0."""
    return max(each.ban if each.is_banned else 0 for each in read_erasure_records(session, ends))


def unlink_placeholders(store: Store, users: Iterable[str]) -> tuple[list[str], list[JournalEntry]]:
    """Parts the strangers whom those of `users` that are placeholders join. Gives them all."""
    parted, entries = list[str](), list[JournalEntry]()
    for user in filter(is_placeholder, users):
        account, *aliases = store.aliases.linked_ids(user)
        leaving = aliases if user == account else [user]
        if leaving:
            with store.server.session() as session:
                unlink(session, leaving, account)
            parted += [account, *aliases]
            entries += withdrawals(leaving)
    return parted, entries


def withdrawals(users: Iterable[str]) -> list[JournalEntry]:
    return [(_key(user), None) for user in users]


def redo(recovery: Recovery, values: list[bytes]) -> None:
    with recovery.store.server.session() as session:
        for links in pages(list(map(msgspec.msgpack.Decoder(LinkEntry).decode, values))):
            erased = _erased(session, links)
            linked = find_linked(session, [link.alias for link in links])
            due = [
                link
                for link in links
                if link not in erased
                and linked.get(link.alias, link)[0] == link.alias
                and not any(map(is_placeholder, link[:2]))
            ]
            if due:
                add_links(session, (link[:2] for link in due))
                renewed, _ = renew(session, [link.alias for link in due], drop_lists=True)
                recovery.relisted += renewed
                # An end may have been forgotten between the check and the link.
                for late in _erased(session, due):
                    unlink(session, [late.alias], late.account)
            for link in erased:
                if link.alias not in linked:
                    _finish_erasure(recovery, session, link)


def _finish_erasure(recovery: Recovery, session: Session, link: LinkEntry) -> None:
    """One end may have been forgotten while Redis lacked the link, which spared the other."""
    ends, store = link[:2], recovery.store
    for user, erasure in zip(ends, read_erasure_records(session, ends), strict=True):
        if erasure.asked <= link.time and not any(map(is_placeholder, ends)):
            forgotten = forget_now(session, store.dead_letters, user, _ban(session, ends))
            users = [user, *forgotten.aliases]
            recovery.corrections += user_entries(store, users) + withdrawals(users)
            recovery.relisted += users
    recovery.corrections += withdrawals([link.alias])


def stored(store: Store) -> Iterator[JournalEntry]:
    time = read_time(store.server)
    return (entry(LinkEntry(*pair, time)) for pair in store.aliases.everything().items())


def _erased(session: Session, links: list[LinkEntry]) -> set[LinkEntry]:
    """Those with an end that was forgotten after them."""
    ends = [user for link in links for user in link[:2]]
    asked = dict(zip(ends, (e.asked for e in read_erasure_records(session, ends)), strict=True))
    return {link for link in links if max(asked[link.alias], asked[link.account]) > link.time}


def _key(alias: str) -> str:
    return LINK + pseudonym(alias).hex()


def entry(link: LinkEntry) -> JournalEntry:
    return _key(link.alias), msgspec.msgpack.encode(link)
