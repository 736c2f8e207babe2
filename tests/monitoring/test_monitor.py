"""The fleet's figures, held against NumPy and SciPy on a real Redis."""

import json
import re
import signal
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from headrace import Listing, Settings
from headrace.data.lists import Lists
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.events.clock import EventClock
from headrace.events.memory import to_events
from headrace.store.samples import Monitoring
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring import health
from headrace_stream.monitoring.coverage import REFERENCE_HALF_LIFE
from headrace_stream.monitoring.fleet import SAMPLES_A_SECOND
from headrace_stream.monitoring.monitor import STALE_SECONDS, WorkerMonitor
from headrace_stream.monitoring.series import COUNTERS, GAUGES, HISTOGRAMS
from headrace_stream.worker.step import Step

HOUR, DAY = 3600, 24 * 3600


class Process:
    """A worker's step and metrics, on a clock that the test moves."""

    def __init__(self, store, settings, time):
        self.store, self.settings, self.time = store, settings, time
        self.metrics = WorkerMonitor(settings, lambda: time.now)
        self.step = Step(
            store, settings, self.metrics.counters, EventClock(), observer=self.metrics
        )

    def append(self, pairs, event="click", **fields):
        self.time.now += 1
        given = {"timestamp": self.time.now, "event": event, **fields}
        records = [{"user": user, "item": item, **given} for user, item in pairs]
        return self.step.append(to_events(records, self.settings), ())

    def click(self, pairs, event="click", **fields):
        self.step.publish(self.step.learn(self.append(pairs, event, **fields)))

    def serve(self, *chosen):
        """Has these very lists count as served."""
        self.step.catch_up(int(self.time.now * 1e6))
        engine, count = self.step.live.engine, len(chosen)
        rows = np.array([engine.items.rows_of(items) for items in chosen])
        columns = np.ones(rows.shape), np.full(count, rows.shape[1]), np.zeros(count, np.uint8)
        lists = Lists(rows, *columns, engine.names)
        self.metrics.record_lists("served", engine, lists, None, range(count))

    def scrape(self, after=11, sync=True):
        self.time.now += after
        if sync:
            self.metrics.sync(self.store)
        return {
            ":".join([sample.name.removeprefix("headrace_"), *sample.labels.values()]): sample.value
            for family in self.metrics.registry.collect()
            for sample in family.samples
        }


@pytest.fixture
def start(settings):
    time = SimpleNamespace(now=1_700_000_000)
    with ExitStack() as stack:

        def start(**changes):
            own = Settings(**dict(settings) | {"list_size": 2, "coverage_window": 4} | changes)
            process = Process(stack.enter_context(Store.open(own)), own, time)
            stack.enter_context(closing(process.step))
            return process

        yield start


def strangers(items):
    return [(f"fan of {item}", item) for item in items]


def test_coverage_is_of_the_union_of_all_processes_lists(start):
    first, second = start(), start()
    first.click(strangers("abcdefgh"))
    first.serve("gh", "ab", "ab")
    second.serve("cd", "ce")
    assert "coverage_drift:served" not in first.scrape()  # The window is not full.
    for figures in second.scrape(), first.scrape():  # Alone, they cover 2 and 3 of the 8.
        assert figures["catalog_coverage_ratio:served"] == 5 / 8
        assert figures["coverage_window_lists:served"] == 4


def test_figures_of_published_lists_are_numpys(start):
    first, second = (start(list_size=3, coverage_window=400) for _ in range(2))
    random, lists, clicks = np.random.default_rng(0), [], []
    for turn in range(12):
        process = (first, second)[turn % 2]
        pairs = [(f"u{turn}-{n}", str(item)) for n, item in enumerate(random.zipf(1.4, 45) % 60)]
        process.click(pairs[:40])
        process.click(pairs[40:], event="wish")
        figures = process.scrape()
        lists += [stored_list(process.store, user) for user, _ in pairs]
        clicks += [item for _, item in pairs[:40]]

    items = sorted(set(clicks))
    entries = Counter(entry["item"] for each in lists[-400:] for entry in each["items"])
    places = np.array([entries[item] for item in items])
    clicked = [clicks[-400:].count(item) for item in items]
    gini = np.abs(places[:, None] - places).mean() / (2 * places.mean())
    assert figures["catalog_coverage_ratio:published"] == pytest.approx(np.mean(places > 0))
    assert figures["coverage_gini:published"] == pytest.approx(gini)
    assert figures["list_click_divergence:published"] == pytest.approx(
        jensenshannon(places, clicked, base=2) ** 2
    )
    assert figures["cold_start_ratio:published"] == np.mean(
        [each["source"] == "trending" for each in lists[-400:]]
    )
    assert figures["fallback_lists_total:published:no_liked_item"] == 6 * 5
    assert figures["lists_total:published:personal"] == 6 * 40
    assert figures["monitoring_errors_total"] == 0


def test_a_low_rating_is_no_click(start):
    process = start(rating_scale=(1, 5))
    process.click(strangers("abc"))
    process.click([("fan of a", "b"), ("critic", "c")], event="rating", value=1)
    figures = process.scrape()
    assert figures["live_clicks_total"] == 0
    assert figures["fallback_lists_total:published:no_liked_item"] == 1
    assert len(Monitoring(process.store.server, 4, 2).window("published").clicked) == 3


def test_long_tail_is_what_lies_beyond_four_fifths_of_the_events(start):
    process = start()
    process.click([(f"u{n}", item) for n, item in enumerate("a" * 12 + "b" * 5 + "ccd")])
    process.serve("ab", "ac", "ad", "bc")
    assert process.scrape()["long_tail_ratio:served"] == 3 / 8


def test_reference_outlasts_a_refit_and_a_restart_and_then_follows(start):
    process = start()
    process.click([(f"u{n // 3}", "abcdefgh"[n % 8]) for n in range(60)])
    counts, seconds = [8] * 8 + [2], [1] + [6 * HOUR] * 7 + [HOUR]
    for _ in range(8):
        process.serve("ab", "cd", "ef", "gh")
        assert process.scrape(6 * HOUR)["coverage_drift:served"] == pytest.approx(0)
    refit(process.store, process.settings, force=True)

    process = start()
    process.serve(*["ab"] * 4)
    ages = np.sum(seconds) - np.cumsum(seconds)
    weights = 0.5 ** (ages / REFERENCE_HALF_LIFE) - 0.5 ** ((ages + seconds) / REFERENCE_HALF_LIFE)
    drift = process.scrape(HOUR)["coverage_drift:served"]
    assert drift == pytest.approx(2 / np.average(counts, weights=weights) - 1)
    process.serve(*["ab"] * 4)
    assert process.scrape(90 * DAY)["coverage_drift:served"] < -0.7  # A long stop is no excuse.
    for _ in range(150):
        process.serve(*["ab"] * 4)
        drift = process.scrape(6 * HOUR)["coverage_drift:served"]
    assert -0.05 < drift < 0


def test_catalogue_that_only_grows_is_no_narrowing(start):
    process, coverage = start(), []
    for day in range(20):
        news = [f"{day}-{number}" for number in range(10)]
        process.click(strangers(news))
        process.serve(news[:2], news[2:4], news[4:6], news[6:8])
        figures = process.scrape(DAY)
        assert figures["coverage_drift:served"] == pytest.approx(0)
        coverage.append(figures["catalog_coverage_ratio:served"])
    assert coverage[6:] == [8 / 70] * 14 and figures["listable_items:served"] == 200


def test_lists_that_starve_the_other_items_do_not_pass_for_full_coverage(start):
    process = start()
    process.click(strangers("abcdefgh"))
    for day in range(10):
        process.click([(f"u{day}", "a"), (f"u{day}", "b")])
        process.serve(*["ab"] * 4)
        assert process.scrape(DAY)["catalog_coverage_ratio:served"] == 2 / 8


def test_hidden_items_are_not_missed(start):
    process = start()
    process.click(strangers("abcdefgh"))
    process.serve("ab", "cd", "ef", "gh")
    process.scrape()
    process.store.catalog.write(Listing(item, hidden=True) for item in "efgh")
    process.serve("ab", "cd", "ab", "cd")
    figures = process.scrape()
    assert (figures["catalog_coverage_ratio:served"], figures["coverage_drift:served"]) == (1, 0)


def test_busy_process_leaves_room_in_the_window_for_the_others(start):
    busy, quiet = (start(coverage_window=2 * SAMPLES_A_SECOND) for _ in range(2))
    busy.click(strangers("abcd"))
    busy.serve(*["ab"] * 5000)
    busy.scrape(0)
    quiet.serve("cd")
    quiet.scrape(1)
    busy.serve(*["ab"] * 5000)
    figures = busy.scrape()
    assert figures["listed_items:served"] == 4
    assert figures["lists_total:served:personal"] == 10_000


def test_click_is_judged_by_the_list_before_it_beside_trending(start):
    process, random = start(list_size=3), np.random.default_rng(1)
    store, users, expected = process.store, [f"u{n}" for n in range(12)], Counter()
    process.click((f"crowd{n}", f"i{item}") for n, item in enumerate(random.zipf(1.5, 200) % 15))
    seen = {user: [] for user in users}

    def next_clicks():
        for own in seen.values():
            own.append(random.choice([f"i{n}" for n in range(15) if f"i{n}" not in own]))
        return process.append([(user, own[-1]) for user, own in seen.items()])

    for turn in range(6):
        appended = next_clicks()
        engine, nobody = process.step.live.engine, store.histories.read(["nobody"]).histories
        popular = [
            entry.item for entry in engine.recommend(nobody, Query(15), appended.now).entries(0)
        ]
        for user, (*before, item) in seen.items() if turn else ():
            listed = [entry["item"] for entry in stored_list(store, user)["items"]]
            expected["personal"] += item in listed
            expected["trending"] += item in [each for each in popular if each not in before][:3]
        process.step.publish(process.step.learn(appended))
    # A list that was made after a click cannot hold it, so that click is not judged.
    overtaken = process.append([("u0", "late")])
    process.click([("u0", "later")], event="wish")
    process.step.publish(process.step.learn(overtaken))

    figures = process.scrape()
    assert figures["live_clicks_total"] == 5 * 12
    assert {name: figures[f"live_hits_total:{name}"] for name in expected} == expected
    assert all(expected.values())


def test_trending_may_repeat_an_item_where_the_stored_placement_may(start):
    process = start(list_placement="recently-viewed")
    for _ in range(2):
        process.click((f"u{n}", "tea") for n in range(5))
    figures = process.scrape()
    assert (figures["live_hits_total:personal"], figures["live_hits_total:trending"]) == (5, 5)


def test_refit_and_its_generation_show_in_any_process(start, monkeypatch):
    process = start(alpha=20.0)
    store, settings = process.store, process.settings
    for step in range(4):
        process.click([(f"u{n}", f"i{(n * n + step) % 23}") for n in range(60)])
    before = process.scrape()
    assert not {"refit_success", "regularized_items_ratio"} & before.keys()
    assert (before["unknown_item_events_total"], before["new_user_events_total"]) == (240, 60)

    generation, process = refit(store, settings, force=True), start(alpha=20.0)
    process.click([("u1", "i7"), ("u2", "new"), ("newcomer", "i1"), ("newcomer", "newer")])
    figures, outcome = process.scrape(), store.refits.last_outcome()
    norms = np.linalg.norm(store.generations.read(generation.blob)["factors"], axis=1)
    expected = {
        "unknown_item_events_total": 2,
        "new_user_events_total": 1,
        "generation": 1,
        "generation_created_timestamp_seconds": generation.created,
        "refit_success": 1,
        "refit_duration_seconds": outcome.seconds,
        "refit_gate_score:refit": generation.gate.scores.ndcg,
        "item_factor_norm:50": np.median(norms),
        "item_factor_norm:100": norms.max(),
        "regularized_items_ratio": np.mean(20 * norms**2 < settings.regularization),
        "trail_lag_seconds": 11,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)

    def fail(*_):
        raise HeadraceError("no room")

    monkeypatch.setattr(store.generations, "write", fail)
    with pytest.raises(HeadraceError):
        refit(store, settings, force=True)
    assert process.scrape()["refit_success"] == 0


def test_scrape_keeps_its_own_series_while_redis_hangs(start):
    with LocalRedis() as redis:
        process = start(redis_url=redis.url)
        process.click(strangers("ab"))
        assert "cold_start_ratio:published" in process.scrape()
        redis.send_signal(signal.SIGSTOP)
        try:
            figures = process.scrape(STALE_SECONDS, sync=False)
        finally:
            redis.send_signal(signal.SIGCONT)
    assert figures["events_total:stored"] == 2 and "cold_start_ratio:published" not in figures
    assert process.scrape()["monitoring_errors_total"] == 1


def test_fault_in_monitoring_costs_no_list(start, monkeypatch):
    process = start()
    monkeypatch.setattr(process.metrics, "fleet", None)
    process.click(strangers("ab"))
    assert json.loads(process.store.lists.read(["fan of a"])[0])["items"][0]["item"] == "b"
    assert process.scrape(sync=False)["monitoring_errors_total"] == 2


def test_every_series_is_defined_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/operate/monitoring.md").read_text()
    named = {name.removesuffix("_total") for name in re.findall(r"`(\w+)[`{]", page)}
    assert {heading.split()[0] for heading in GAUGES | COUNTERS | HISTOGRAMS} <= named


def test_stalled_worker_is_neither_alive_nor_ready(monkeypatch):
    state = health.Health()
    state.clear("worker")
    assert state.stalls() == state.not_ready_reasons() == []
    monkeypatch.setattr(health, "STALL_SECONDS", -1)
    assert state.stalls() == state.not_ready_reasons() == ["worker: no progress for 0 s"]
