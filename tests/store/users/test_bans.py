"""Forgetting for good, and lifting it."""

import time
from itertools import permutations

import pytest

from headrace.errors import HeadraceError
from headrace.events.cells.values import LINK
from headrace.store import journal
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.journal import erasures, links
from headrace.store.journal.entries import Recovery
from headrace.store.redis.session import scan_keys
from store.batches import batch
from store.users.test_erasures import YEAR_2099, held, now, publish, row


def ban(store, user="ann"):
    return erasures.user_entries(store, [user, *store.histories.forget(user, True).aliases])


def wipe(store):
    with store.server.session() as session:
        for page in scan_keys(session, *session.keys.stems):
            for key in set(page) - {session.keys.format.encode()}:
                session.call(("DEL", key))


def test_a_ban_keeps_out_the_events_links_and_letters_of_all_linked_ids_until_it_is_lifted(store):
    store.aliases.link("phone", "ann")
    store.histories.append(batch([row("tea")]))
    entries = ban(store) + ban(store) + ban(store, "cy")
    store.histories.forget("ann")
    assert not any(name in value for _, value in entries for name in (b"ann", b"phone"))
    time.sleep(0.002)
    sent = now()
    meanwhile = batch(
        [
            row("mug", sent, sent=sent),
            row("saw", YEAR_2099, "phone", sent=sent),
            row("ann", sent, "bo", kind=LINK, sent=sent),
        ]
    )
    assert len(meanwhile.links) == 1
    letters = [DeadLetter("events:0:1", b"?", "no item", record_time=sent // 1000, user="phone")]

    def assert_kept_out():
        assert not any(publish(store, store.histories.append(meanwhile, dead_letters=letters)))
        assert store.histories.load(meanwhile) == 0
        assert held(store) == held(store, "phone") == store.dead_letters.read() == []
        assert store.aliases.everything() == {}

    assert_kept_out()
    with pytest.raises(HeadraceError, match="forgotten for good"):
        links.link(store, "tablet", "ann")
    assert erasures.lift_ban(store, "ann")[0] == 2
    assert_kept_out()
    store.histories.append(batch([row("pot", now(), user) for user in ("ann", "phone", "cy")]))
    assert [erasures.lift_ban(store, user)[0] for user in ("ann", "bo")] == [0, 0]
    assert (held(store), held(store, "phone"), held(store, "cy")) == (["pot"], ["pot"], [])


@pytest.mark.parametrize("writes", [2, 3])
def test_the_last_ban_or_lift_stands_in_whatever_order_the_entries_are_read(
    store, settings, writes
):
    entries = [ban(store), erasures.lift_ban(store, "ann")[1], ban(store)][:writes]
    for order in permutations(entries):
        wipe(store)
        for some in order:
            journal.redo(Recovery(store, settings), dict(some))
        store.histories.append(batch([row("tea", now())]))
        journal.redo(Recovery(store, settings, torn=True), dict(entries[0]))
        assert held(store) == (["tea"] if writes == 2 else [])


def test_what_was_imported_while_redis_lacked_a_ban_goes_with_the_catch_up(store, settings):
    entries = ban(store)
    wipe(store)
    assert store.histories.load(batch([row("tea", now())])) == 1
    journal.redo(Recovery(store, settings), dict(entries))
    assert held(store) == []


def test_a_ban_that_overtakes_a_link_leaves_the_account_its_next_list(store, monkeypatch):
    link = store.aliases.link

    def overtaken(alias, user):
        ban(store, alias)
        return link(alias, user)

    monkeypatch.setattr(store.aliases, "link", overtaken)
    with pytest.raises(HeadraceError, match="forgotten for good"):
        links.link(store, "phone", "ann")
    assert store.aliases.everything() == {}
    assert all(publish(store, store.histories.append(batch([row("tea", now())]))))


def test_a_ban_reaches_an_alias_whose_link_redis_lacked(store, settings):
    _, entries = links.link(store, "phone", "ann")
    wipe(store)
    ban(store)
    journal.redo(Recovery(store, settings), dict(entries))
    assert store.histories.load(batch([row("tea", now(), "phone")])) == 0
    assert erasures.lift_ban(store, "ann")[0] == 2
