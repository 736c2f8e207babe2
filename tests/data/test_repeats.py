"""`repeat_after_days`."""

import numpy as np
import pytest

from headrace import Recommender, Settings
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline

START, DAY = 1_700_000_000, 86_400


def event(item, kind, day, user="ann"):
    return {"user": user, "item": item, "event": kind, "timestamp": START + round(day * DAY)}


def listed(recommender, day):
    recommender.learn([event("clock", "view", day, "bo")])
    return {entry.item for entry in recommender.recommend("ann", 50)} - {"clock"}


def ann(**settings):
    recommender = Recommender(Settings(**settings))
    recommender.learn(
        [
            event("seen", "view", 0),
            *(event("bought", kind, 0) for kind in ("view", "purchase")),
            *(event("twice", "purchase", day) for day in (0, 5)),
            *(event("loathed", kind, 0) for kind in ("purchase", "dislike")),
        ]
    )
    return recommender


def test_a_bought_item_returns_after_its_last_purchase_though_it_was_viewed():
    recommender = ann(repeat_after_days={"Purchase": 30, "dislike": 1})
    by_day = [listed(recommender, day) for day in (29.9, 30, 35)]
    assert by_day == [set(), {"bought"}, {"bought", "twice"}]


def test_a_rule_for_views_brings_no_purchase_back():
    assert listed(ann(repeat_after_days={"view": 1}), 99) == {"seen"}


def test_with_repeats_a_rule_holds_an_item_back():
    assert listed(ann(repeats=True, repeat_after_days={"purchase": 30}), 31) == {"seen", "bought"}


def test_rules_hold_in_a_history_so_long_that_it_is_abridged():
    recommender = ann(repeat_after_days={"purchase": 30})
    recommender.learn([event("seen", "view", 20 + step / 10_000) for step in range(9000)])
    assert recommender._histories.read(["ann"]).omitted()[0] > 0
    assert [listed(recommender, day) for day in (29, 31)] == [set(), {"bought"}]


@pytest.mark.parametrize("repeats", [False, True])
def test_the_ranker_learns_from_just_the_events_that_a_list_could_have_held(repeats):
    settings = Settings(repeat_after_days={"purchase": 3}, repeats=repeats)
    random, store = np.random.default_rng(0), MemoryHistories()
    draws = enumerate(random.integers((3, 8, 2), size=(120, 3)).tolist())
    events = [event(i, ("view", "purchase")[k], at * 0.37, u) for at, (u, i, k) in draws]
    store.append(to_events(events, settings), 2 * START * 10**6)
    replay = LocalTimeline(Engine(settings), *store.everything())
    free, cases = [], Cases.at(replay, np.arange(len(replay)))
    for case, row in enumerate(cases.answers):
        known, _ = cases.ask(replay, case)
        shown, _ = replay.engine.rank(known, Query(), int(replay.times[case]) - 1).columns(0)
        free.append(row in shown or row not in known.compact().row)
    assert replay.listable().tolist() == free
    assert 24 < sum(free) < 120
