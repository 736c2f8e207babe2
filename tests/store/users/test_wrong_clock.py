"""Only ordering depends on stamps, and a late reading of Redis's clock is not believed."""

import time

import pytest

from headrace.settings import Settings
from headrace.store.histories import long_cache
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.suppression import EventFilter
from headrace.store.redis import clock
from headrace.store.users.purge import expire, purge_events
from store.batches import batch, items_of

SECOND, DAY = 10**6, 86_400 * 10**6
YEAR = 365 * DAY


def now():
    return time.time_ns() // 1000


def row(item, at, **fields):
    return {"user": "ann", "item": item, "time": at, "sent": now(), **fields}


def held(store):
    return items_of(store.histories.read(["ann"]).histories, ["tea", "jam", "rye"])[0]


@pytest.fixture
def ahead(store):
    """A store whose stamps are a year ahead."""
    store.server.call(("HSET", store.server.keys.state, "stamp", now() + YEAR))
    return store


def test_a_forgotten_user_starts_anew_and_the_old_events_stay_out(ahead):
    stored, waiting = row("tea", now()), row("rye", now())
    ahead.histories.append(batch([stored]))
    ahead.histories.forget("ann")
    ahead.histories.append(batch([stored, waiting, row("jam", now())]))
    assert held(ahead) == ["jam"]
    ahead.dead_letters.add([DeadLetter("0", b"?", "bad", None, now() // 1000 + 1, "ann")])
    assert ahead.dead_letters.counts().kept == 1


def test_a_request_to_forget_takes_future_events_and_spares_later_ones(ahead):
    ahead.histories.append(batch([row("tea", now() + DAY)]))
    request = {"user": "ann", "item": "", "kind": "erase", "time": now() + DAY}
    ahead.histories.load(batch([request]))
    ahead.histories.append(batch([row("jam", now())]))
    assert held(ahead) == ["jam"]


def test_a_purge_keeps_out_only_what_was_already_sent(ahead):
    waiting = row("tea", now())
    list(purge_events(ahead.server, Settings(), EventFilter(since=0)))
    ahead.histories.append(batch([waiting, row("jam", now())]))
    assert held(ahead) == ["jam"]


def test_retention_goes_by_the_present(ahead):
    ahead.histories.append(batch([row("tea", now() - 40 * DAY), row("jam", now() - DAY)]))
    assert expire(ahead.server, 30) == 1
    ahead.histories.append(batch([row("rye", now())]))
    assert held(ahead) == ["jam", "rye"]


@pytest.mark.parametrize("long_bytes", [0, long_cache.LONG_BYTES])
def test_the_engine_gets_no_time_in_the_future(ahead, monkeypatch, long_bytes):
    monkeypatch.setattr(long_cache, "LONG_BYTES", long_bytes)
    first = ahead.histories.append(batch([row("tea", now() + DAY)]))
    second = ahead.histories.append(batch([row("jam", now() + DAY)]))
    assert second.stamp > first.stamp > now() + YEAR - DAY
    read, for_refit = ahead.histories.read(["ann"]), ahead.histories.everything(second.stamp)[0]
    assert max(*second.histories.time, *read.histories.time, *for_refit.time, read.now) <= now()


def test_a_late_reading_moves_neither_the_time_nor_the_stamps(store, monkeypatch):
    """The test cannot set Redis's clock ahead, so it sets its own back."""
    monkeypatch.setattr(clock, "own_time", lambda: now() - YEAR)
    snapshot = store.histories.append(batch([row("tea", 0)]))
    assert max(snapshot.now, snapshot.stamp) <= now() - YEAR


def test_a_command_on_a_machine_whose_clock_is_behind_forgets_up_to_now(store, monkeypatch):
    store.histories.append(batch([row("tea", now())]))
    waiting = row("jam", now())
    monkeypatch.setattr(clock, "own_time", lambda: now() - DAY)
    store.histories.forget("ann")
    store.histories.append(batch([waiting]))
    assert held(store) == []
