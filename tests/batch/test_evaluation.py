from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from batch.logs import ITEMS, START, as_log, clicks_by_taste, orders_by_habit, random_clicks
from headrace import Recommender
from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline
from headrace_batch.evaluation import metrics, protocol
from headrace_batch.evaluation.baselines import (
    PRIORS,
    best_counting,
    covisitation,
    fitted_factors,
    fold_in_run,
    trending,
)
from headrace_batch.evaluation.evaluate import evaluate, next_items, score
from headrace_batch.evaluation.metrics import Bootstrap
from headrace_batch.evaluation.protocol import Run, between_refits, placement_cases, run_engine
from headrace_batch.evaluation.results import Segment
from headrace_batch.evaluation.wording import for_whom

SETTINGS = Settings()


def above_chance(found):
    """The contenders whose hit rate is four standard errors over a random list's."""
    chance = found.k / (ITEMS - 8)  # A user has seen about eight items.
    limit = chance + 4 * np.sqrt(chance * (1 - chance) / found.cases)
    return {name for name, scores in found.contenders.items() if scores.hit_rate.value > limit}


def test_nothing_beats_chance_on_random_clicks():
    found = evaluate(as_log(random_clicks(10_000, days=15)), SETTINGS)
    assert found.refits == 2 and found.cases > 900
    assert above_chance(found) == set()
    assert list(found.placements) == ["next-purchase"]  # Nothing is bought, so there are no orders.


def test_a_glimpse_of_the_predicted_instant_would_beat_chance(monkeypatch):
    advance, at = LocalTimeline.advance, Cases.at

    def cases_a_basket_late(timeline, *arguments):
        cases = at(timeline, *arguments)
        cases.instants[:] = np.minimum(cases.instants + 2, len(timeline))
        return cases

    monkeypatch.setattr(
        LocalTimeline, "advance", lambda self, to: advance(self, min(to + 2, len(self)))
    )
    monkeypatch.setattr(Cases, "at", cases_a_basket_late)
    found = evaluate(as_log(random_clicks(4000)), SETTINGS)
    assert above_chance(found) >= {"Headrace", "trending", "co-visitation"}


@pytest.mark.usefixtures("brief_training")
def test_no_list_changes_when_its_own_instant_and_the_future_do():
    def every_list(events):
        log = as_log(events)
        timeline = log.replay(SETTINGS)
        cases = Cases.at(timeline, np.arange(cut - 100, cut + 1))
        trend, fitted = trending(timeline, cases, 10, 3600), partial(fitted_factors, timeline)
        return [
            run_engine(log, SETTINGS, cases, 10, [slice(0, len(cases))]).lists,
            trend,
            covisitation(timeline, cases, 3600, trend, 10)[0].lists,
            fold_in_run(timeline, fitted, 10, cases, cases.instants[0], 10, 20).lists,
        ]

    events = clicks_by_taste(3000).unique(maintain_order=True)
    cut = events["timestamp"].search_sorted(events["timestamp"][2800], "left")
    future = events[cut:].with_columns(item=(pl.col("item") + 1) % ITEMS)
    np.testing.assert_array_equal(every_list(events), every_list(pl.concat([events[:cut], future])))


@pytest.mark.usefixtures("brief_training")
def test_the_headrace_row_holds_the_lists_of_the_shipped_engine():
    events = clicks_by_taste(3000).with_columns(timestamp=START + pl.int_range(3000))
    events = events.unique(["user", "item"], keep="first", maintain_order=True)
    # Users who come later would shift ALS's random start.
    cut = len(events) - 100
    events = pl.concat([events[:cut], events[cut:].join(events[:cut], "user", "semi")])
    log = as_log(events)
    timeline = log.replay(SETTINGS)
    cases = Cases.at(timeline, np.arange(cut, len(timeline)))
    lists = run_engine(log, SETTINGS, cases, 10, [slice(0, len(cases))]).lists

    recommender = Recommender()
    recommender.learn(events[:cut])
    recommender.refit()
    for rows, event in zip(lists, events[cut:].sort("timestamp").to_dicts(), strict=True):
        served = [entry.item for entry in recommender.recommend(event["user"])]
        assert [timeline.engine.names[row] for row in rows] == served
        recommender.learn([event])


def test_counting_baselines_match_their_formulas():
    events = clicks_by_taste(1500).with_columns(timestamp=START + 7 * pl.int_range(1500))
    timeline = as_log(events).replay(SETTINGS)
    cases, half_life, memory = Cases.at(timeline, np.arange(1400, 1500)), 900, 3
    trend_lists = trending(timeline, cases, 10, half_life)
    pair_lists = covisitation(timeline, cases, half_life, trend_lists, memory)[2].lists

    trend, pairs, seen, weight = Counter(), defaultdict(Counter), defaultdict(list), 0
    for position, (user, item, time) in enumerate(events.iter_rows()):
        if position >= 1400:
            total = trend.total()
            blend = Counter({key: PRIORS[2] * count / total for key, count in trend.items()})
            for age, source in enumerate(seen[user][:-11:-1]):
                share = 0.7**age / (pairs[source].total() + 3 * weight)
                blend.update({key: share * count for key, count in pairs[source].items()})
            for scores, lists in (trend, trend_lists), (blend, pair_lists):
                best = [key for key, _ in scores.most_common() if key not in seen[user]][:10]
                assert [int(timeline.engine.names[row]) for row in lists[position - 1400]] == best
        trend[item] += 2 ** ((time - START) / half_life)
        weight = 2 ** ((time - START) / half_life / memory)
        for steps, earlier in enumerate(seen[user][:-6:-1], 1):
            pairs[earlier][item] += weight / steps
            pairs[item][earlier] += weight / steps / 2
        seen[user].append(item)


def test_shop_baselines_match_their_formulas():
    events = orders_by_habit(400)
    timeline, lines = as_log(events).replay(SETTINGS), events.to_dicts()
    ids = np.array(timeline.engine.names, int)

    def decayed(line, half_life):
        return 2 ** ((line["timestamp"] - past[-1]["timestamp"]) / half_life)

    for placement, cases in placement_cases(timeline, 1150, 100).items():
        _, run = best_counting(timeline, cases, 5, placement)
        chosen, half_life = run.settings, run.settings["half_life_seconds"]
        for case, rows in enumerate(run.lists):
            past, scores = lines[: cases.instants[case]], np.zeros(ITEMS)
            for line in past:
                scores[line["item"]] += decayed(line, chosen["sales_half_life_seconds"])
            scores *= chosen["prior"] / scores.sum()
            if placement == "next-purchase":
                for line in past:
                    if line["user"] == lines[cases.positions[case]]["user"]:
                        weight = SETTINGS.weights["purchase"]
                        scores[line["item"]] += weight * decayed(line, half_life)
            else:
                orders = defaultdict(dict)
                for line in past:
                    orders[line["order"]].setdefault(line["item"], line)
                cart = ids[cases.events.row[cases.starts[case] : cases.stops[case]]]
                for item in cart:
                    held = [order for order in orders.values() if item in order]
                    parts = [
                        decayed(o[item], half_life) / len(o) ** chosen["damping"] for o in held
                    ]
                    for order, part in zip(held, parts, strict=True):
                        scores[list(order)] += part / (sum(parts) + 1)
                scores[cart] = -1
            np.testing.assert_allclose(scores[ids[rows]], np.sort(scores)[:-6:-1], rtol=1e-5)


def test_placements_count_repeats_and_share_the_refits_of_for_you(monkeypatch):
    refits, fit_until = [], protocol.fit_until
    monkeypatch.setattr(protocol, "fit_until", lambda *given: refits.append(fit_until(*given)))
    events = orders_by_habit(800).with_columns(timestamp=START + 600 * pl.int_range(2400))
    found = evaluate(as_log(events), SETTINGS)
    assert len(refits) == found.refits == 2
    again, together = found.placements.values()
    assert (again.baseline, together.baseline) == ("own items", "shared orders")
    assert again.cases > 1.3 * found.cases
    for each in again, together:  # A random list scores 0.02.
        assert min(each.ndcg.low, each.baseline_ndcg.low) > 0.08
        assert each.lift.value == pytest.approx(each.ndcg.value / each.baseline_ndcg.value - 1)


def test_personal_contenders_find_tastes_and_the_splits_add_up():
    found = evaluate(as_log(clicks_by_taste(4000)), SETTINGS)
    assert above_chance(found) == {"Headrace", "co-visitation", "fold-in"}
    for groups in found.splits.values():
        total = sum(group.cases * group.ndcg["Headrace"].value for group in groups)
        assert total / found.cases == pytest.approx(found.contenders["Headrace"].ndcg.value)
    # Nobody buys or repeats here, so a user's own items would be a baseline that flatters.
    again = found.placements["next-purchase"]
    assert again.baseline in ("co-visitation", "fold-in") and again.lift.value < 0.3
    new_users = found.splits["history_length"][0]
    assert new_users.label == "new user"
    assert found.contenders["Headrace"].cold_start.value == new_users.cases / found.cases


def test_a_sentence_says_for_whom_headrace_wins():
    lifts = {"new user": -0.3, "1 event": 0, "2 to 4 events": 0.2, "5 to 19 events": 0.2}
    lifts |= {"20 to 99 events": 0, "100 or more events": 0.2}
    groups = [
        Segment(k, 10, 9, {}, metrics.Interval(v, v - 0.1, v + 0.1)) for k, v in lifts.items()
    ]
    assert for_whom(SimpleNamespace(splits={"history_length": groups}, cases=60)).endswith(
        "Headrace wins for users with 2 to 19 earlier events and users with 100 or more earlier "
        "events (50% of the events); it loses for new users (17% of the events); it shows no "
        "clear difference for users with 1 earlier event and users with 20 to 99 earlier events "
        "(33% of the events)."
    )


def test_every_figure_on_a_worked_example():
    run = Run(np.array([[0, 1, 2], [3, 0, -1]]), np.array([False, True]), {})
    wanted = np.array([[1, 2, 4, 5], [4, 3, -1, -1]])
    scores = score(run, wanted, np.arange(8.0), Bootstrap(np.arange(2)))
    assert scores.ndcg.value == pytest.approx(1 / np.log2(3) / 2)
    assert (scores.recall.value, scores.mrr.value, scores.hit_rate.value) == (0.5, 0.25, 0.5)
    assert (scores.coverage, scores.novelty.value, scores.cold_start.value) == (0.5, 6 / 5, 0.5)
    assert scores.hit_rates == [0, 0.5, 0.5]
    assert scores.ndcg.low == -np.inf


def test_recall_wants_the_users_own_next_new_items():
    clicks = ["ax", "ay", "bw", "ax", "az", "bx"]
    events = [{"user": u, "item": i, "timestamp": START + n} for n, (u, i) in enumerate(clicks)]
    timeline = as_log(events).replay(SETTINGS)
    wanted = next_items(timeline, Cases.at(timeline, np.array([1, 2])))
    assert [[timeline.engine.names[row] for row in rows[rows >= 0]] for rows in wanted] == [
        ["y", "z"],
        ["w", "x"],
    ]


def test_intervals_count_users_and_pair_contenders():
    values = np.random.default_rng(0).random(400)
    once = Bootstrap(np.arange(400)).mean(values)
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    repeated = Bootstrap(np.arange(400).repeat(25)).mean(values.repeat(25))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))
    lift = Bootstrap(np.arange(400)).lift(1.01 * values, values)
    assert (lift.low, lift.high) == pytest.approx((0.01, 0.01))
    assert metrics.ndcg(np.array([0, 9, 10, -1]), 10) == pytest.approx([1, 1 / np.log2(11), 0, 0])


@pytest.mark.parametrize(("days", "refits"), [(0.5, 1), (3.5, 4), (500, 10)])
def test_refits_are_a_day_apart_and_ten_at_most(days, refits):
    timeline = as_log(random_clicks(2000, days)).replay(SETTINGS)
    assert len(between_refits(timeline, Cases.at(timeline, np.arange(len(timeline))))) == refits


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (random_clicks(50), "too little to judge"),
        (random_clicks(8)[:1], "too little to judge"),
        (random_clicks(2000).with_columns(user=1, item=pl.col("item") % 5), "repeats=true"),
        (random_clicks(500).with_columns(timestamp=START), "share one time"),
        (random_clicks(500).with_columns(event=pl.lit("poke")), "name its types in `weights`"),
    ],
)
def test_a_log_that_cannot_be_judged_is_refused_with_the_cause(events, message):
    with pytest.raises(HeadraceError, match=message):
        evaluate(as_log(events), SETTINGS)
