"""The refit on a real Dask cluster, held against the local one."""

import os
import signal
import socket
import sys

import dask
import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from redis import Redis
from structlog.testing import capture_logs
from typer.testing import CliRunner

from batch.logs import ITEMS, orders_by_habit
from engine.stars import rated, star_log
from headrace.data.catalog import Listing
from headrace.engine import Engine
from headrace.errors import HeadraceError, Outage
from headrace.events.memory import to_events
from headrace.placements.built_in import LEARNED
from headrace.reports.status import status
from headrace.settings import Settings
from headrace.store.store import Store
from headrace.training import recipe
from headrace.training.cases import Cases
from headrace.training.matrices import ratings_before
from headrace.training.timeline import LocalTimeline
from headrace_batch.distributed import als, cluster
from headrace_batch.distributed.cluster import connected, on_cluster
from headrace_batch.evaluation.baselines import DecayedCounts
from headrace_batch.gate.counts import store_counts
from headrace_batch.refit import Rejected, refit
from headrace_cli.commands.refit import app
from headrace_cli.demo.shop import simulate
from headrace_cli.servers import LocalRedis

LOG = simulate(events=12_000, users=2_500, end=1_700_000_000)
# No two events share a time, so both refits play them in the same order.
DISTINCT = LOG.with_columns(timestamp=1_690_000_000 + 60 * pl.int_range(pl.len()))
EVERYTHING = 2**62


@pytest.fixture(scope="module")
def scheduler():
    # Without a host, Dask opens a socket towards a public address to learn its own.
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        # Its profiler can deadlock a worker in `sys._current_frames`, as seen on Python 3.11.7.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=None, **loopback) as running,
    ):
        yield running


@pytest.fixture
def shared(settings, scheduler, monkeypatch, brief_training):
    """Settings for Dask, with bounds so small that this log exceeds them all."""
    scheduler.wait_for_workers(2)
    monkeypatch.setattr(recipe, "LONGEST_TAIL", 3_000)
    monkeypatch.setattr("headrace_batch.gate.incumbent.LONGEST_TAIL", 3_000)
    monkeypatch.setattr("headrace.training.timeline.CHUNK", 1_000)
    monkeypatch.setattr(recipe, "WINDOW_SHARE", 0.12)
    return settings.model_copy(update={"dask_address": scheduler.scheduler_address})


def load(store, settings, log):
    store.histories.load(to_events(log, settings))
    return LocalTimeline(Engine(settings), *store.histories.everything(EVERYTHING))


def assert_same_state(ours, theirs):
    """The ring of orders has spare rows, by the size of the chunks that it learned from."""
    for state in ours, theirs:
        state["orders.ring"] = state["orders.ring"][state["orders.ring"].any(axis=1)]
    np.testing.assert_equal(ours, theirs)


def test_shards_teach_what_one_timeline_does_and_stay_where_they_are(store, settings, shared):
    storefront = (pl.int_range(pl.len()) % 3).replace_strict({0: "de", 1: "uk", 2: None})
    local = load(store, settings, DISTINCT.with_columns(storefront=storefront))

    def check(sharded):
        assert len(sharded) == len(local)
        assert store_counts(sharded) == store_counts(local)
        users = [part.users for part in sharded.each(store_counts)]
        assert len(users) == 2 and max(users) < 0.6 * sum(users)
        np.testing.assert_equal(sharded.targets, local.targets)

        positions = np.arange(0, len(sharded), 100)
        ours, theirs = Cases.at(sharded, positions), Cases.at(local, positions)
        np.testing.assert_equal(ours.answers, theirs.answers)
        for case in range(len(positions)):
            (known, _), (expected, _) = ours.ask(sharded, case), theirs.ask(local, case)
            np.testing.assert_equal(known.compact().row, expected.compact().row)
        assert len(sharded.histories) <= len(positions)
        assert_same_state(sharded.engine.state(), local.engine.state())
        assert len(sharded.engine.signals.storefront_sales)

        ours, theirs = DecayedCounts(sharded, 86_400), DecayedCounts(local, 86_400)
        ours.advance(len(sharded))
        theirs.advance(len(local))
        np.testing.assert_allclose(ours.counts - ours.total, theirs.counts - theirs.total)

    on_cluster(check, shared, EVERYTHING)


def test_events_of_one_time_are_each_learned_once_in_bounded_chunks(store, settings, shared):
    local = load(store, settings, LOG.with_columns(timestamp=pl.col("timestamp") // 10**6 * 10**6))
    local.advance(len(local))

    def learn(sharded):
        teach = sharded.engine.signals.learn
        sharded.engine.signals.learn = lambda some: (weights.append(some.weight), teach(some))
        sharded.advance(len(sharded))
        return sharded.engine

    weights = []
    engine = on_cluster(learn, shared, EVERYTHING)
    assert sorted(engine.names) == sorted(local.engine.names)
    # Taken before trust cuts them, since that depends on the order of events of one time.
    expected = local.updates(0, len(local)).weight
    assert sorted(np.concatenate(weights)) == sorted(expected)
    assert max(map(len, weights)) == 1_000


def test_every_rating_is_fitted_and_only_raters_get_a_row(store, settings, shared):
    stars = {"rating_scale": (1, 5), "factors": 8, "challengers": ["item-knn"]}
    log = star_log(6_000)
    store.histories.load(to_events(rated(("a", "flop", 1), ("b", "dud", 1)), settings))
    store.histories.load(to_events([{"user": "looker", "item": "flop"}], settings))
    local = load(store, settings.model_copy(update=stars), log[:5_000])

    def fit(sharded):
        ours, theirs = (ratings_before(each, len(each)).matrix for each in (sharded, local))
        assert ours.nnz == theirs.nnz and ours.shape[0] == theirs.shape[0] - 1
        recipe.fit_until(sharded, len(sharded))
        return sharded.engine

    engine = on_cluster(fit, shared.model_copy(update=stars), EVERYTHING)
    assert engine.names == local.engine.names
    assert engine.scorers["for-you"].ranker.features[-1] == "item-knn"
    assert engine.signals.rating.model.counts.sum() == 5_002
    held = log[5_000:]
    histories = store.histories.read([str(user) for user in held["user"]]).histories
    guesses = [
        engine.predict(histories, at, [str(item)])[0] for at, item in enumerate(held["item"])
    ]
    # Noise alone gives 0.5, and the mean 1.58.
    assert np.sqrt(np.mean((guesses - held["value"].to_numpy()) ** 2)) < 0.62


def test_loss_is_that_of_the_local_fit(store, settings, shared, monkeypatch):
    monkeypatch.setattr(als, "MESSAGE", 64 * 200)

    def fit_twice(sharded):
        trainer = sharded.als_trainer()
        trainer.load(len(sharded) - 2_000)
        cold = trainer.fit(5, None)
        losses = [trainer.loss(cold)]
        new = trainer.load(len(sharded)) - len(cold)
        warm = trainer.fit(2, np.pad(cold, ((0, new), (0, 0))))
        return [*losses, trainer.loss(warm)], warm

    local = load(store, settings, DISTINCT)
    losses, items = on_cluster(fit_twice, shared, EVERYTHING)
    local_losses, local_items = fit_twice(local)
    np.testing.assert_allclose(losses, local_losses, rtol=1e-4)
    assert len(items) > 200
    # Factors are the same up to a rotation, which their products do not show.
    np.testing.assert_allclose(items @ items.T, local_items @ local_items.T, atol=0.01)


@pytest.mark.slow
def test_generation_passes_the_gate_and_is_as_good_as_the_local_one(store, settings, shared):
    load(store, settings, DISTINCT[:11_000])
    refit(store, settings)
    load(store, settings, DISTINCT)
    ours = refit(store, shared)
    theirs = refit(store, settings)
    for name in "users", "items", "events", "newest":
        assert getattr(ours, name) == getattr(theirs, name)
    scores, local = ours.gate.scores, theirs.gate.scores
    assert ours.gate.faults == () and scores.current.events > 500
    assert scores.ndcg == pytest.approx(local.ndcg, rel=0.03)
    assert scores.trending.theirs == pytest.approx(local.trending.theirs)
    assert scores.excess_loss == pytest.approx(local.excess_loss, abs=1e-3)
    assert local.current.events == local.events  # It knew each of the Dask refit's events again.
    with pytest.raises(Rejected, match="check `weights`"):
        refit(store, shared.model_copy(update={"weights": {"purchase": 3.0}}))


def test_placements_are_those_of_a_local_refit(store, settings, shared):
    """Without ALS, whose sums come in another order, the two are the same to the last bit."""
    exact = {"signals": [name for name in settings.signals if name != "fold_in"]}
    settings, shared = settings.model_copy(update=exact), shared.model_copy(update=exact)
    store.catalog.write(
        Listing(str(item), f"thing {item // 2}", (f"aisle {item % 5}",), {"price": 1 + item % 3})
        for item in range(ITEMS + 5)
    )
    histories = load(store, settings, orders_by_habit(2_500)).histories
    assert histories.order.all() and (histories.price > 0).all()
    ours, theirs = refit(store, shared), refit(store, settings)
    state, expected = (store.generations.read(each.blob) for each in (ours, theirs))
    assert {f"ranker:{placement}.linear" for placement in LEARNED[1:]} <= state.keys()
    assert_same_state(state, expected)
    for scores in theirs.gate.scores.placements.values():
        assert scores.current.events == scores.events
        assert scores.current.ours == scores.current.theirs > 0.3


def test_variants_are_merged_as_in_a_local_refit(store, settings, shared):
    exact = {"signals": [name for name in settings.signals if name != "fold_in"]}
    store.catalog.write(Listing(str(item), group=f"g{item // 2}") for item in range(ITEMS))
    load(store, settings, orders_by_habit(600))
    fitted = [
        refit(store, each.model_copy(update=exact), force=True) for each in (shared, settings)
    ]
    state, expected = (store.generations.read(each.blob) for each in fitted)
    assert len(state["keys"]) <= (ITEMS + 1) // 2 and state["variants.sold"].sum() > 0
    assert_same_state(state, expected)


@pytest.mark.parametrize("events", [1, 3])
def test_shards_may_be_empty(store, settings, shared, events):
    with pytest.raises(HeadraceError, match="there are no events"):
        refit(store, shared)
    load(store, settings, LOG[:events])
    assert refit(store, shared).events == events


def test_scheduler_and_logs_never_see_the_password(scheduler, shared, capfd):
    with LocalRedis() as redis:
        with Redis.from_url(redis.url) as admin:
            admin.config_set("requirepass", "open-sesame")
        given = {"redis_url": redis.url, "dask_address": shared.dask_address}
        settings = Settings(**given, redis_password="open-sesame")
        with Store.open(settings) as store:
            load(store, settings, LOG[:50])
            tasks = on_cluster(
                lambda _: [(key, task.run_spec) for key, task in scheduler.scheduler.tasks.items()],
                settings,
                EVERYTHING,
            )
        with pytest.raises(HeadraceError, match="refused the login") as refusal:
            on_cluster(store_counts, Settings(**given, redis_password="open-barley"), EVERYTHING)
    with connected(shared.dask_address) as client:
        logs = client.get_worker_logs(), client.get_scheduler_logs(), client.get_events()
    assert len(tasks) >= 2
    assert "open-" not in repr((tasks, logs, refusal.value, capfd.readouterr()))


def test_refit_survives_a_worker_killed_in_mid_fit(store, settings, shared, scheduler, monkeypatch):
    load(store, settings, DISTINCT)
    solve, calls = als._Items.solve, []
    victim = next(iter(scheduler.workers.values())).pid

    def solve_after_a_kill(*arguments):
        calls.append(1)
        if len(calls) == 12:  # In the second fit, while examples are being collected.
            os.kill(victim, signal.SIGKILL)
        solve(*arguments)

    monkeypatch.setattr(als._Items, "solve", solve_after_a_kill)
    with capture_logs() as logs:
        generation = refit(store, shared)
    assert [line["event"] for line in logs].count("a Dask worker was lost") == 1
    assert generation.events == len(DISTINCT) and status(store).serving == 1
    assert generation.gate.faults == () and generation.gate.scores.trending.low > 0


def test_worker_with_another_version_is_refused(shared, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.0.1")
    with pytest.raises(HeadraceError, match=r"install Headrace 0\.0\.1"):
        on_cluster(store_counts, shared, EVERYTHING)


def test_unreachable_scheduler_is_an_outage_and_is_recorded(store, settings, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(os, "nice", lambda _: 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ["--dask", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"]
        flags += ["--redis-url", settings.redis_url.get_secret_value()]
        monkeypatch.setattr("headrace_cli.logs.configure_logs", lambda: None)
        result = CliRunner().invoke(
            app, ["refit", *flags, "--set", f"key_prefix={settings.key_prefix}"]
        )
    assert isinstance(result.exception, Outage)
    assert "no Dask scheduler answers" in status(store).last_refit.error


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "tcp://127.0.0.1:x"])
def test_malformed_address_is_explained(address):
    with pytest.raises(HeadraceError, match="dask_address"), connected(address):
        pass


def test_missing_extra_is_named(store, settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(HeadraceError, match="needs the `dask` extra"):
        refit(store, settings.model_copy(update={"dask_address": "tcp://127.0.0.1:1"}))
