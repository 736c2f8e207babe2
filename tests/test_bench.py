"""Every benchmark at a tiny size. Commands that end run in this process, to share its kernels."""

import json
import logging
import os
import re
import subprocess
import sys
from contextlib import chdir, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import polars as pl
import pytest
import structlog
from typer.testing import CliRunner

from headrace.settings import Settings
from headrace.settings.loading import as_environment
from headrace_cli.demo.shop import catalogue, simulate
from headrace_cli.main import app

ROOT = Path(__file__).parents[1]
EXAMPLES = "headrace.training.recipe.EXAMPLES"
SHOP = {"USERS": 150, "VISITORS": 60, "OLD_ITEMS": 100, "ROUNDS": 4, "ROUNDS_A_REFIT": 4}


@pytest.fixture
def commands(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("bench.harness.commands")


@pytest.fixture
def bench(commands, monkeypatch, capsys, tmp_path, request):
    """Runs a benchmark with smaller constants. Gives its tables' rows, and keeps its output."""
    entry = import_module("bench.__main__")

    def in_process(settings, *arguments, code=()):
        with chdir(tmp_path), patch.dict(os.environ), patch.object(logging, "basicConfig"):
            done, seconds = import_module("bench.harness.measure").timed(
                lambda: CliRunner().invoke(
                    app, list(map(str, arguments)), env=as_environment(settings)
                )
            )
        assert done.exit_code == 0, (done.output, done.exception)
        return commands.Cost(seconds, 0)

    def shrink(name, **constants):
        for constant, value in constants.items():
            monkeypatch.setattr(import_module(entry.MODULES[name]), constant, value)

    def run(name, *arguments, **constants):
        shrink(name, **constants)
        entry.main(name, *map(str, arguments))
        run.output = capsys.readouterr().out
        return [line[2:-2].split(" | ") for line in run.output.splitlines() if line[:2] == "| "]

    monkeypatch.setattr(commands, "run", in_process)
    monkeypatch.setattr(commands, "kafka", lambda: nullcontext(request.getfixturevalue("kafka")))
    monkeypatch.setattr(EXAMPLES, 200)  # Too few to fit the ranker, which is most of a tiny refit.
    run.shrink, logs = shrink, structlog.get_config()
    yield run
    structlog.configure(**logs)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Three days of clicks."""
    log, path = simulate(3000, 200), tmp_path_factory.mktemp("bench") / "shop.csv"
    time = pl.col("timestamp")
    log.with_columns(time.max() - (time.max() - time) // 10).write_csv(path)
    return path


@pytest.fixture(scope="module")
def ratings(shop):
    """With a catalogue. An item's rating goes by its brand."""
    path, items = shop.with_name("ratings.csv"), shop.with_name("items") / "ratings.csv"
    stars = (
        pl.when(pl.col("item").str.starts_with("A")).then(2).otherwise(5) - pl.col("timestamp") % 2
    )
    pl.read_csv(shop).drop("event").with_columns(value=stars).write_csv(path)
    items.parent.mkdir()
    listings = [(each.item, each.title, each.categories[0]) for each in catalogue()]
    pl.DataFrame(listings, ["item", "title", "genres"], orient="row").write_csv(items)
    return path


def number(cell):
    return float(re.search(r"[-+]?\d[\d,.]*", cell)[0].replace(",", ""))


def column(rows, place, key=0):
    return {row[key]: number(row[place]) for row in rows[1:] if re.search(r"\d", row[place])}


def test_daily_looks_at_an_experiment_seldom_give_a_false_win_and_find_a_true_one(bench):
    cases = [(0.1, 0, 1.2, True), (0.5, 1, 2.5, True)]
    rows = bench("experiments", "--users", 2000, "--runs", 100, CASES=cases)[1:]
    (win, loss, *_, ordinary), (found, *_) = ([float(cell[:-1]) for cell in r[4:]] for r in rows)
    assert win + loss <= 5 < ordinary and found > 90


def test_papers_predicts_each_last_item_without_learning_it(bench, tmp_path):
    walks = [[(user + step) % 40 for step in range(6)] for user in range(200)]
    unlearned = [[*walk[:-1], "last"] for walk in walks]
    for name, sequences in ("Toys_and_Games", walks), ("other", unlearned):
        lines = (" ".join(map(str, [user, *items])) for user, items in enumerate(sequences))
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
    _, known, other = bench("papers", tmp_path / "Toys_and_Games.txt", tmp_path / "other.txt")
    assert number(known[2]) > 0.9 and known[3] == "0.0805"
    assert other[1:3] == ["200", "0.0000"]


def test_the_list_names_what_the_docs_name_and_each_has_a_test_here():
    listed = subprocess.check_output([sys.executable, "-m", "bench"], cwd=ROOT, text=True)
    names = {line.split()[0] for line in listed.splitlines()}
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert set(re.findall(r"-m bench ([a-z_]+)", page)) <= names
    assert [name for name in names if not re.search(f"(`|bench ){name}\\b", page)] == []
    assert set(re.findall(r'\bbench\(\s*"(\w+)"', Path(__file__).read_text())) == names


def test_a_command_is_measured_in_a_process_of_its_own_and_its_failure_is_told(commands, settings):
    assert 5 < commands.run(settings, "--help").megabytes < 100
    with pytest.raises(SystemExit, match="No such command"):
        commands.run(settings, "fly")


@pytest.mark.slow
def test_quality_scores_headrace_above_trending_and_leaves_out_each_signal(bench, shop):
    [_, (name, ours, _, trending, *_)] = bench("quality", shop)
    assert name == "shop" and number(ours) > number(trending) > 0
    names, (_, _, *changes) = bench("quality", "--signals", shop)
    assert "without covisitation" in names and len(set(changes)) > 2


@pytest.mark.slow
def test_signals_shows_what_ratings_and_a_challenger_change(bench, ratings):
    scores = column(bench("signals", ratings, "--scale=1-5", "--challengers=ease"), 1)
    assert list(scores) == ["nothing", "predicted rating", "ease"]
    assert len(set(scores.values())) > 1 and min(scores.values()) > 0


@pytest.mark.slow
def test_models_gives_ndcg_and_rmse(bench, ratings):
    rows = bench("models", ratings, "--models=ease,biased-mf", SCALES={"ratings": "1-5"})
    assert column(rows, 2, key=1)["ease"] > 0 and 0 < min(column(rows, 3, key=1).values()) < 1


def test_ratings_are_predicted_by_every_model_and_peer(bench, ratings):
    errors = column(bench("ratings", "--slow-peer", ratings), 2, key=1)
    assert len(errors) == 6 and all(0.4 < error < 1.2 for error in errors.values())


@pytest.mark.slow
def test_challengers_agree_with_their_peers(bench, shop, ratings):
    rows = bench(
        "challengers", shop, "--ratings", ratings, MOST_RUNS=1, CASES=20, MOST_STEPS=20_000
    )
    same = re.findall(r"same neighbours for (\d+) of (\d+)", bench.output)
    assert len(same) == 4 and all(int(some) > 0.95 * int(all_) for some, all_ in same)
    assert [row[1] for row in rows].count("BPR") == 2
    assert float(re.search(r"at most (\S+)", bench.output)[1]) < 1e-3


def test_cold_start_ranks_withheld_items_better_than_chance(bench, shop, ratings):
    recalls = column(bench("cold_start", shop, ratings.parent / "items" / ratings.name, K=5), 1)
    assert min(recalls["Headrace"], recalls["TF-IDF, 5 nearest"]) > recalls["random"]


def test_exploration_shows_more_new_items(bench):
    new = column(bench("exploration", "--seeds=2", SHARES=(0, 0.2), **SHOP), 4)
    assert new["0.2"] > new["0"]


@pytest.mark.slow
def test_thirty_days_draws_a_wider_coverage_with_exploration(bench, tmp_path):
    bench.shrink("exploration", **SHOP)
    variants = {"much": {"explore_share": 0.2}, "neither": {"explore_share": 0}}
    rows = bench("thirty_days", tmp_path / "days.svg", "--seeds=1", DAYS=2, VARIANTS=variants)
    assert column(rows, 1)["much"] > column(rows, 1)["neither"]
    assert ElementTree.parse(tmp_path / "days.svg").getroot().tag.endswith("svg")


@pytest.mark.slow
def test_speed_has_both_sides_do_the_job(bench, tmp_path, monkeypatch):
    smaller = {
        "api.PROCESSES": 1,
        "api.SETTLE_SECONDS": 0,
        "api_load.WARM_SECONDS": 0,
        "fold_in.USERS": 20,
        "fold_in.SINGLES": 2,
        "latency.WARM_TICKS": 10,
        "peer_worker.cores": lambda: 1,
    }
    for name, value in smaller.items():
        monkeypatch.setattr(f"bench.speed.{name}", value)
    names = ["worker", "kafka", "als-log-32", "als-dense-32", "fold-in", "latency", "import"]
    sizes = "--log=4000", "--dense-events=10000", "--latency-seconds=0.2", "--api-seconds=0.2"
    sizes += ("--no-release",)  # Its kernels take a minute to compile.
    rows = bench("speed", *names, "api", *sizes, "--repeats=1", f"--out={tmp_path}")
    saved = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert list(saved) == [*names, "api"]
    assert [row[0] for row in rows[1:]] == [each["label"] for own in saved.values() for each in own]
    assert all(saved[name][0]["theirs"][0] > 0 for name in names[:5])

    [_, alone] = bench("speed", "worker:2", *sizes, "--no-peers", f"--out={tmp_path}")
    assert (alone[2], alone[-1]) == ("", "2") and number(alone[1]) > 0


def test_the_release_is_run_from_its_own_code(commands, monkeypatch, tmp_path):
    release = import_module("bench.harness.release")
    if subprocess.run(["git", "cat-file", "-e", release.COMMIT], cwd=ROOT).returncode:
        pytest.skip("this clone lacks the release's commit")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = release.folders()
    asked = [sys.executable, "-c", "import headrace_cli; print(headrace_cli.__file__)"]
    found = subprocess.check_output(asked, env=commands.environment(Settings(), code), text=True)
    assert Path(found).is_relative_to(code[3]) and release.folders() == code


@pytest.mark.slow
def test_width_times_every_command(bench, shop):
    timed = {row[0].strip("`") for row in bench("width", shop)}
    assert {*import_module("bench.scale.width").ROWS} <= timed


def test_predict_asks_the_api_for_few_items_and_for_many(bench):
    rows = bench("predict", "--ratings=1000", CALLS=2)
    assert [row[1] for row in rows[1:]] == ["10", "1,000"] and 50 < number(rows[1][0]) <= 100


@pytest.mark.slow
def test_growth_multiplies_one_size_at_a_time(bench):
    sizes = {"events": 300, "users": 20, "items": 48}
    rows = bench("growth", USUAL=sizes, STREAMED=100, HISTORIES=(100, 2000), CLICKS=3)
    events, users, items = (column(rows[:5], place) for place in (1, 2, 3))
    assert events["10x events"] == 10 * events["usual"] == 10 * events["10x users"]
    assert users["10x users"] > users["usual"] and items["10x items"] > items["usual"]
    assert [row[0] for row in rows[6:]] == ["100", "2,000", "batch", "1000", "10"]


@pytest.mark.slow
def test_cluster_measures_one_server_and_three(bench, cluster):
    servers = {"cluster": lambda: nullcontext(cluster)}
    servers = import_module("bench.scale.cluster").SERVERS | servers
    rows = bench("cluster", 4000, IMPORTED=1000, READS=20, SERVERS=servers)
    assert [row[0] for row in rows[::4]] == ["single", "cluster"]
    assert number(rows[2][2]) > 0 < number(rows[6][2])


@pytest.mark.slow
def test_large_catalogue_compares_the_index_with_the_exact_scan(bench, monkeypatch):
    for name, value in {"DEEP_SCAN": 200, "_SEARCHES": 100, "LEAST_RECALL": 0.3}.items():
        monkeypatch.setattr(f"headrace.training.ann.{name}", value)
    sizes = {"AISLE": 100, "EVENTS_PER_ITEM": 4, "BATCH": 50, "ROUNDS": 1}
    shared = column(bench("large_catalogue", "--items=1000", LEAST_RATE=0, **sizes), 3)
    assert "1,000 items" in bench.output and 0.5 < shared["index"] <= shared["exact"] == 1


@pytest.mark.slow
def test_merchandising_serves_each_placement_while_stock_changes(bench, monkeypatch):
    monkeypatch.setattr("bench.scale.large_catalogue.EVENTS_PER_ITEM", 2)
    monkeypatch.setattr("bench.speed.api_load.WARM_SECONDS", 0)
    rates = column(bench("merchandising", "--items=5000", "--seconds=0.1", "--repeats=1"), 1)
    assert len(rates) == 12 and min(rates.values()) > 0


@pytest.mark.slow
def test_large_site_imports_and_refits_beside_a_worker(bench):
    _, first, imported, refit, worker = bench("large_site", "--scale=0.0002", PARTS=2, RATE=200)
    assert first[0] == "refit" and number(imported[3]) > 0
    assert number(refit[3]) >= 20_000 and number(worker[3]) < 60


def test_generation_load_gets_every_item_back(bench):
    rows = bench("generation_load", "--items=1000", IDLE_SECONDS=0)
    assert [row[0] for row in rows[1:]] == ["idle", "write", "load", "expire"]
    assert number(rows[-1][2]) > 0 and "1,000 items, " in bench.output


@pytest.mark.slow
def test_monitoring_cost_finds_time_in_the_hooks_of_both_services(bench):
    _, worker, api = bench(
        "monitoring_cost", 3000, FITTED_BATCHES=1, WARM_BATCHES=1, API_SECONDS=0.1
    )
    assert "arrived" in worker[3] and "answered" in api[3]
    assert 0 < number(worker[1]) < 100 and 0 < number(api[1]) < 100


@pytest.fixture
def dask_threads(commands, monkeypatch):
    from distributed import LocalCluster

    def threads(env, **options):
        cluster = LocalCluster(processes=False, protocol="tcp", **options)
        for worker in cluster.workers.values():
            worker.pid = os.getpid()
        return cluster

    monkeypatch.setattr("bench.scale.dask_refit.LocalCluster", threads)


@pytest.mark.slow
def test_dask_refit_matches_the_local_one(bench, dask_threads, shop):
    _, local, shared, *_ = bench("dask_refit", "refit", shop, "--workers=1")
    assert number(shared[3]) == pytest.approx(number(local[3]), abs=0.02) and number(local[3]) > 0
    assert abs(column(bench("dask_refit", "als", shop, "--workers=1"), 2)["Dask"]) < 0.5


@pytest.mark.skipif(not find_spec("pyspark"), reason="the peer, pyspark, is not installed")
def test_spark_fits_the_same_matrix(bench, dask_threads, shop):
    rows = bench(
        "dask_refit", "als", shop, "--spark", sys.executable, "--blocks=2", LEAST_SPEEDUP=0
    )
    assert abs(column(rows, 2)["Spark"]) < 100


@pytest.mark.slow
def test_whole_loop_loses_and_doubles_nothing(bench, shop):
    rows = bench("whole_loop", shop, WORKERS=1)
    assert rows[3][:2] == ["workers", "300"]
    assert column(rows[4:], 1)["events lost"] == 0 == sum(column(rows[4:], 1).values())


def test_fake_users_reach_far_only_in_a_crowd(bench, shop):
    rows = bench("fake_users", shop, CROWDS=(100,))
    reach = column(rows, 1)
    assert reach["invented, once"] == 0 < reach["rare, with a past"]


@pytest.mark.slow
def test_gate_passes_a_healthy_refit_and_rejects_spoilt_ones(bench, monkeypatch):
    monkeypatch.setattr(EXAMPLES, 1800)
    bench("gate", 8000, "--refits=1", "--trials=1", FIRST_CUT=0.9, LOSS=0.5)
    assert bench.output.count(": 1 of 1") == 3


@pytest.mark.slow
def test_drills_raise_the_alert_of_a_fault_and_none_without(bench, shop, monkeypatch):
    drills = import_module("bench.faults.drills")
    monkeypatch.setattr(drills, "replayed_span", lambda events, days: last_hours(events, 2))
    _, normal, stalled = bench("drills", shop, DRILLS=drills.DRILLS[-1:])
    assert normal == ["normal", "no alert"] and "HeadraceWorkerStalled after" in stalled[1]


def last_hours(events, hours):
    end = int(events.time[-1]) // 10**6 // 3600 * 3600
    return end - hours * 3600, end


@pytest.mark.slow
def test_stored_lists_are_judged_on_returning_users(bench, shop):
    rows = bench("stored_lists", "replay", shop, "--days=1", "--hours=48", "--one-in=1", STEP=3600)
    _, returns, *gains, _ = rows[1]
    assert number(returns) > 0 and min(map(number, gains)) > 0
