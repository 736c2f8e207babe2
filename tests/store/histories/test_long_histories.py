"""A long history is kept decoded and abridged. Nothing that the engine makes of it may change."""

import numpy as np
import pytest

from headrace.data.histories import RECENT
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.store.histories import long_cache
from headrace.store.histories.codec import Records
from headrace.store.redis.session import Session
from headrace.store.store import Store
from headrace.store.users.memory import MemoryHistories
from store.batches import batch

START, MINUTE = 1_700_000_000_000_000, 60_000_000
USERS = ["ann", "bot", "cy"]
KINDS = ["click"] * 20 + ["purchase", "dislike", "wave"]


def clicks(minutes, user="bot"):
    """Early items never come again, so only the old part of a history hides them."""
    return [
        {
            "user": user,
            "item": f"item {minute // 100 + minute * 7 % 13}",
            "kind": KINDS[minute % len(KINDS)],
            "time": START + minute // 2 * MINUTE,
            "fingerprint": minute,
        }
        for minute in minutes
    ]


def among_others(minutes):
    first = [minutes[0] + 90_000]
    return batch(clicks(first, "ann") + clicks(minutes) + clicks(first, "cy"))


class Audit:
    """Holds what a store gave against the whole of the same bytes."""

    def __init__(self, settings, read):
        self.settings, self.read, self.engine = settings, read, Engine(settings)
        others = batch([row for at in range(0, 30_000, 9) for row in clicks([at], f"u{at % 50}")])
        self.engine.learn(
            Updates.of(MemoryHistories().append(others, 2**60), others.names, settings)
        )

    def append(self, append, minutes, new):
        events, known = among_others(minutes), np.diff(self.records().offsets)
        given = append(events)
        whole = self.records().histories_after(known)
        assert np.diff(whole.offsets)[1] - known[1] == new
        updates = [Updates.of(each, events.names, self.settings) for each in (given, whole)]
        np.testing.assert_equal(*(tuple(each.columns) for each in updates))
        self.same_lists(given)
        return given

    def records(self):
        return Records.decode(USERS, self.read())

    def same_lists(self, given):
        whole = self.records().histories()
        assert list(np.diff(given.offsets) + given.omitted()) == list(np.diff(whole.offsets))
        ours, theirs = (self.engine.recommend(each, Query(50), START) for each in (given, whole))
        assert ours.entries(1)
        assert [ours.entries(at) for at in range(3)] == [theirs.entries(at) for at in range(3)]


def run_through(audit, append):
    audit.append(append, range(0, 16_000, 2), new=8_000)
    given = audit.append(append, [16_000, 16_001], new=2)
    assert RECENT < len(given.item) < 2 * RECENT
    audit.append(append, [16_002, 4, 16_000, 16_002], new=1)
    audit.append(append, [6], new=0)
    audit.append(append, [16_003, 12_001, 15_001], new=3)
    audit.append(append, [3], new=1)
    audit.append(append, range(16_000, 21_000), new=4_996)
    audit.append(append, [20_999, 21_000, 3], new=1)


@pytest.fixture
def audit(store, settings):
    reads = [("GET", store.server.keys.of(user).history + user) for user in USERS]
    return Audit(settings, lambda: [each or b"" for each in store.server.pipeline(*reads)])


def appending_to(store):
    return lambda events: store.histories.append(events).histories


@pytest.mark.parametrize("repeats", [False, True])
def test_abridged_history_gives_the_same_lessons_and_lists_in_memory(settings, repeats):
    memory = MemoryHistories()
    settings = settings.model_copy(update={"repeats": repeats})
    audit = Audit(settings, lambda: [memory._stored.get(user, b"") for user in USERS])
    run_through(audit, lambda events: memory.append(events, 2**60))
    audit.same_lists(memory.read(USERS))


def test_abridged_history_gives_the_same_lessons_and_lists_in_redis(store, audit):
    run_through(audit, appending_to(store))
    snapshot = store.histories.read(USERS)
    audit.same_lists(snapshot.histories)
    assert list(snapshot.revisions) == list(audit.records().revisions())


def test_cache_follows_other_writers_a_rewind_and_a_deletion(store, settings, audit):
    ours, key = appending_to(store), store.server.keys.of("bot").history + "bot"
    audit.append(ours, range(1_000, 9_000), new=8_000)
    audit.append(ours, [9_000], new=1)
    backup = store.server.call(("GET", key))
    with Store.open(settings) as other:
        other.histories.append(batch(clicks([9_001])))
        other.histories.load(batch(clicks(range(500))))
        audit.append(ours, [9_001, 7, 9_002], new=1)

        store.server.call(("SET", key, backup))
        other.histories.load(batch(clicks(range(10_000, 11_000))))  # Longer than it was before.
        audit.append(ours, [9_001, 7, 10_000], new=2)
    store.server.call(("SET", key, backup))
    audit.append(ours, [9_001], new=1)
    store.server.call(("DEL", key))
    audit.append(ours, [9_000], new=1)


def test_click_reads_only_the_end_of_a_cached_history(store, monkeypatch):
    receive, sizes = Session.receive, []

    def counted(session):
        sizes.append(len(repr(reply := receive(session))))
        return reply

    def bytes_sent(user, minute):
        sizes.clear()
        store.histories.append(batch(clicks([minute], user)))
        return sum(sizes)

    monkeypatch.setattr(Session, "receive", counted)
    monkeypatch.setattr(long_cache, "CACHE_BYTES", 1_000_000)
    for user in "abc":
        store.histories.load(batch(clicks(range(8_000), user)))
        assert bytes_sent(user, 8_000) > 100_000
    assert bytes_sent("b", 8_001) < 10_000 and bytes_sent("c", 8_001) < 10_000
    assert bytes_sent("a", 8_001) > 100_000  # There is room for two.
