"""Entries for aliases. They alone hold ids, so an erasure withdraws them."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import msgspec

from headrace.store.histories.suppression import ErasureRecord, pseudonym, read_erasure_records
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.redis.clock import erasure_stamp
from headrace.store.redis.connection import Session
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import STEP
from headrace.store.store import Store
from headrace.store.users.aliases import dissolve
from headrace.store.users.links import find_linked, link_command
from headrace.store.users.revisions import renew

LINK = "link/"


class LinkEntry(NamedTuple):
    alias: str
    account: str
    stamp: int


def link(store: Store, alias: str, user: str) -> tuple[str, list[JournalEntry]]:
    """As `Aliases.link`. The stamp comes first, so an erasure of this link has a later one."""
    stamp = store.server.call(erasure_stamp(store.server.keys))
    account = store.aliases.link(alias, user)
    return account, [_entry(LinkEntry(alias, account, stamp))] if account != alias else []


def withdrawals(users: Iterable[str]) -> list[JournalEntry]:
    return [(_key(user), None) for user in users]


def redo(recovery: Recovery, values: list[bytes]) -> None:
    keys = recovery.store.server.keys
    with recovery.store.server.session() as session:
        for start in range(0, len(values), STEP):
            links = [
                msgspec.msgpack.decode(v, type=LinkEntry) for v in values[start : start + STEP]
            ]
            erased = _erased(session, keys, links)
            linked = find_linked(session, keys, [link.alias for link in links])
            due = [
                link
                for link in links
                if link not in erased and linked.get(link.alias, link)[0] == link.alias
            ]
            if due:
                session.pipeline(*(link_command(keys, link.alias, link.account) for link in due))
                renewed, _ = renew(session, keys, [link.alias for link in due], drop_lists=True)
                recovery.relisted += renewed
                # An end may have been forgotten between the check and the link.
                for late in _erased(session, keys, due):
                    dissolve(session, keys, [late.alias])
                    renew(session, keys, [late.account], drop_lists=True)
            recovery.corrections += withdrawals(
                link.alias for link in erased if link.alias not in linked
            )


def unlisted(store: Store, keys: Container[str]) -> Iterator[JournalEntry]:
    stamp = store.server.call(erasure_stamp(store.server.keys))
    for alias, account in store.aliases.everything().items():
        if _key(alias) not in keys:
            yield _entry(LinkEntry(alias, account, stamp))


def _erased(session: Session, keys: KeyNames, links: list[LinkEntry]) -> set[LinkEntry]:
    """Those with an end that was forgotten after them."""
    ends = [user for link in links for user in link[:2]]
    erasure_records = map(ErasureRecord.unpack, read_erasure_records(session, keys.groups(ends)))
    asked = {user: erasure.asked for user, erasure in zip(ends, erasure_records, strict=True)}
    return {link for link in links if max(asked[link.alias], asked[link.account]) > link.stamp}


def _key(alias: str) -> str:
    return LINK + pseudonym(alias).hex()


def _entry(link: LinkEntry) -> JournalEntry:
    return _key(link.alias), msgspec.msgpack.encode(link)
