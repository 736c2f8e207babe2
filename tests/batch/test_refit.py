import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
from structlog.testing import capture_logs

from engine.aisles import even_clicks
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.errors import HeadraceError, Outage
from headrace.events.memory import to_events
from headrace.reports.status import status, status_rows
from headrace.store.generations import refit_lock as refits
from headrace.store.serving.answers import fresh_list
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.training import ann as indexing
from headrace.training.timeline import LocalTimeline
from headrace_batch import refit as job
from headrace_batch.gate.candidate import Candidate
from headrace_batch.refit import next_run, refit, refit_nightly, rollback
from store.batches import batch, settle, teach

SHOP = [(f"user {user}", f"item {(user + step) % 8}") for user in range(20) for step in range(3)]
run_candidate = Candidate.run


def while_fitting(monkeypatch, action):
    def slow_fit(*arguments):
        action()
        return run_candidate(*arguments)

    monkeypatch.setattr(Candidate, "run", slow_fit)


def numbers(store):
    return [generation.number for generation in status(store).generations]


def test_running_process_swaps_to_the_new_generation(store, settings):
    with closing(LiveEngine(store, settings)) as live:
        store.histories.load(batch(SHOP))
        generation = refit(store, settings)
        assert (generation.users, generation.items, generation.events) == (20, 8, 60)
        settle(live)
        assert (live.generation, live.promotion, live.engine.fitted_items) == (1, 1, 8)
    now = status(store)
    assert now.last_refit.succeeded and now.last_refit.generation == 1 and not now.refit_running


@pytest.mark.parametrize("clicks", [1, 3])
def test_one_user_stores_are_refitted_and_served(store, settings, clicks):
    store.histories.load(batch(SHOP[:clicks]))
    for number in (1, 2):
        assert refit(store, settings).number == number
    assert fresh_list(store, settings, "user 0", 5)["items"] == []
    answer = fresh_list(store, settings, "new", 5)
    assert (answer["generation"], len(answer["items"])) == (2, clicks)


def events(kind, count, **more):
    rows = [{"user": f"user {at % 9}", "item": f"{kind} {at % 7}"} for at in range(count)]
    return batch([row | {"kind": kind} | more for row in rows])


def test_refit_of_nothing_fails_and_says_why_even_by_force(store, settings):
    with pytest.raises(HeadraceError, match="there are no events"):
        refit(store, settings, force=True)
    store.histories.load(events("wink", 5))
    with pytest.raises(HeadraceError, match=r"no event has a positive weight: wink \(5\)"):
        refit(store, settings, force=True)
    assert numbers(store) == [] and "wink" in status(store).last_refit.error


def test_refit_in_which_most_events_weigh_nothing_is_rejected_until_that_is_meant(store, settings):
    store.histories.load(events("wink", 30))
    store.histories.load(events("click", 10))
    with pytest.raises(job.Rejected, match=r"most events weigh nothing: wink \(30\)"):
        refit(store, settings)
    meant = settings.model_copy(update={"weights": {"click": 1.0, "wink": 0.0}})
    assert refit(store, meant).items == 7


def test_retention_that_would_remove_most_events_needs_force_once(store, settings):
    def days_ago(days):
        return int((time.time() - days * 86_400) * 1e6)

    brief, month = (settings.model_copy(update={"retention_days": days}) for days in (0.001, 30))
    with pytest.raises(HeadraceError, match="there are no events"):
        refit(store, brief)
    assert store.histories.load(events("view", 30, time=days_ago(40))) == 30
    with pytest.raises(HeadraceError, match="would remove 30 of the 30 events"):
        refit(store, brief)
    assert "retention_days" in status(store).last_refit.error
    assert store.histories.load(events("click", 10, time=days_ago(2))) == 10
    with pytest.raises(HeadraceError, match="would remove 30 of the 40 events"):
        refit(store, month)
    assert refit(store, month, force=True).events == 10

    assert store.histories.load(events("cart", 20, time=days_ago(30))) == 20
    assert refit(store, month).events == 10
    with pytest.raises(HeadraceError, match="would remove 10 of the 10 events"):
        refit(store, brief)


def test_slow_refit_keeps_the_trail_after_its_cut(store, settings, monkeypatch):
    eager = settings.model_copy(update={"checkpoint_seconds": 1e-9})
    teach(store, settings, SHOP)
    with closing(LiveEngine(store, eager)) as live:

        def traffic():
            for item in "wxyz":
                teach(store, settings, [("late", item)])
                settle(live)

        while_fitting(monkeypatch, traffic)
        assert refit(store, settings).events == len(SHOP)
        settle(live)
        assert live.generation == 1 and live.engine.names[8:] == list("wxyz")


def test_late_entry_for_refitted_events_is_not_learned_twice(store, settings):
    teach(store, settings, SHOP)
    (entry,) = store.trail.read(0).entries
    refit(store, settings)
    before = LoadedEngine.load(store, settings).engine.state()
    store.trail.add(entry.stamp, entry.updates)
    np.testing.assert_equal(LoadedEngine.load(store, settings).engine.state(), before)


def test_one_refit_at_a_time_however_long_it_takes(store, settings, monkeypatch):
    def intrude():
        time.sleep(1.5)
        assert status(store).refit_running and status(store).last_refit is None
        for rival in (refit, rollback):
            with pytest.raises(HeadraceError, match="another refit"):
                rival(store, settings)

    store.histories.load(batch(SHOP))
    # Compiles before the short lock is taken.
    run_candidate(LocalTimeline(Engine(settings), *store.histories.everything(0)))
    monkeypatch.setattr(refits, "LOCK_SECONDS", 1)
    while_fitting(monkeypatch, intrude)
    assert refit(store, settings).number == 1


def test_refit_that_lost_its_lock_promotes_nothing(store, settings, monkeypatch):
    store.histories.load(batch(SHOP))
    while_fitting(monkeypatch, lambda: store.server.call(("DEL", store.server.keys.refit_lock)))
    with pytest.raises(HeadraceError, match="lock has expired"):
        refit(store, settings)
    assert numbers(store) == []
    assert "before it finished" in status(store).last_refit.error


def test_model_with_nan_is_not_promoted_even_by_force(store, settings, monkeypatch):
    def diverged(*arguments):
        candidate = run_candidate(*arguments)
        candidate.engine.state()["factors"][0, 0] = np.nan
        return candidate

    store.histories.load(batch(SHOP))
    refit(store, settings)
    monkeypatch.setattr(Candidate, "run", diverged)
    with pytest.raises(HeadraceError, match="NaN"):
        refit(store, settings, force=True)
    outcome = status(store).last_refit
    assert numbers(store) == [1] and not outcome.succeeded and "NaN" in outcome.error


def test_old_generations_expire_and_kept_ones_do_not(store, settings):
    store.histories.load(batch(SHOP))
    keys = [store.server.keys.blob + refit(store, settings).blob.id for _ in range(4)]
    assert numbers(store) == [4, 3, 2]
    assert [store.server.call(("TTL", key)) > 0 for key in keys] == [True, False, False, False]


def test_damaged_generation_gives_way_to_the_one_before(store, settings):
    store.histories.load(batch(SHOP))
    refit(store, settings)
    store.server.call(("HSET", store.server.keys.blob + refit(store, settings).blob.id, 0, "junk"))
    with capture_logs() as logs:
        assert LoadedEngine.load(store, settings).generation == 1
    assert [(entry["log_level"], entry["generation"]) for entry in logs] == [("error", 2)]
    now = status(store)
    assert (now.serving, list(now.damaged)) == (1, [2])
    damaged, served = (row for row in status_rows(now) if row[0] in ("Damaged", "Serving"))
    assert damaged[0] == "Damaged" and "generation 2" in damaged[1] and "checksum" in damaged[1]
    assert served[0] == "Serving" and "generation 1" in served[1]
    assert rollback(store, settings).number == 1


def test_refit_replaces_a_damaged_generation(store, settings):
    store.histories.load(batch(SHOP))
    first, second = refit(store, settings), refit(store, settings)
    store.server.call(
        ("DEL", *(store.server.keys.blob + b.id for b in (first.gate_record, second.blob)))
    )
    refit(store, settings)
    assert numbers(store) == [3, 1]


def test_rollback_serves_old_factors_with_todays_counts(store, settings):
    store.histories.load(batch(SHOP))
    refit(store, settings)
    teach(store, settings, [(f"fan {number}", "hit") for number in range(100)])
    refit(store, settings)
    with closing(LiveEngine(store, settings)) as live:
        assert rollback(store, settings).number == 1
        settle(live)
        assert (live.generation, live.promotion, live.engine.fitted_items) == (1, 3, 8)
        nobody = store.histories.read(["nobody"])
        assert (
            live.engine.recommend(nobody.histories, Query(1), nobody.now).entries(0)[0].item
            == "hit"
        )
    with pytest.raises(HeadraceError, match="no earlier generation"):
        rollback(store, settings)
    refit(store, settings)
    assert numbers(store) == [3, 1]


@pytest.mark.parametrize(("hour", "day"), [(2, 31), (3, 1), (23, 1)])
def test_next_run_is_the_first_one_after_now(hour, day):
    due = next_run(datetime(2026, 12, 31, hour, tzinfo=UTC), "3:00")
    assert (due.day, due.hour, due.minute) == (day, 3, 0)


def test_nightly_refit_outlives_failures(store, settings, monkeypatch):
    stop, failures = threading.Event(), [Outage("down"), HeadraceError("bad"), MemoryError()]

    def fail_at_first():
        if failures:
            raise failures.pop()
        stop.set()

    store.histories.load(batch(SHOP))
    while_fitting(monkeypatch, fail_at_first)
    monkeypatch.setattr(job, "next_run", lambda now, _: now)
    monkeypatch.setattr(job, "RETRY_SECONDS", 0)
    refit_nightly(store, settings, stop)
    assert numbers(store) == [1]


@pytest.mark.slow
def test_status_shows_the_recall_of_a_generations_index(store, settings, monkeypatch):
    monkeypatch.setattr(indexing, "DEEP_SCAN", 100)
    by_taste = settings.model_copy(update={"factors": 16, "signals": ["fold_in"]})
    store.histories.load(to_events(even_clicks(), by_taste))
    refit(store, by_taste, force=True)
    recall = LoadedEngine.load(store, by_taste).engine.signals.factors.index.recall
    assert f"indexed, recall@20 {recall:.3f}" in dict(status_rows(status(store)))["Serving"]
