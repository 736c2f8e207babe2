"""The users with the newest events."""

import time

from headrace.events.memory import to_events
from headrace.store.histories import append
from headrace.store.serving import recent
from headrace.store.users.purge import expire


def test_the_newest_users_are_found_beyond_the_sample_and_leave_with_their_history(
    store, settings, monkeypatch
):
    monkeypatch.setattr(recent, "SAMPLED_USERS", 0)
    monkeypatch.setattr(append, "ACTIVE_USERS", 3 * len(buckets := store.server.keys.buckets))

    def clicks(times):
        return to_events([{"user": u, "item": "a", "timestamp": t} for u, t in times], settings)

    def users(part, count):
        return [user for user, _ in recent.recent_users(store, part, count)[0]]

    def remembered():
        replies = store.server.pipeline(*(("ZRANGE", b.active, 0, -1) for b in buckets))
        return {user.decode() for reply in replies for user in reply}

    now = time.time()
    store.histories.append(clicks([("Zoë/1042", now - 2), ("bob", now - 1)]))
    store.histories.load(clicks((f"old-{n}", 1e9 + n) for n in range(1000)))
    store.histories.append(clicks([("Zoë/1042", 5e8)]))  # A late event.
    assert users("", 3) == ["bob", "Zoë/1042", "old-999"]
    assert users("zoë/10", 1) == ["Zoë/1042"]
    assert len(remembered()) == append.ACTIVE_USERS

    store.histories.forget("bob")
    expire(store.server, days=30)
    assert remembered() == {"Zoë/1042"}
