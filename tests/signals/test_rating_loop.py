"""Ratings from the events to the lists, with no servers."""

import numpy as np
import pytest

from engine.stars import START, rated, star_log
from headrace import HeadraceError, Settings
from headrace.arrays import owners
from headrace.data.histories import RECENT
from headrace.data.lists import PERSONAL, TRENDING
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.data.weights import are_likes, observed, standing, weighed
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.store.histories import long_cache
from headrace.store.users.memory import MemoryHistories
from headrace.training.matrices import likes_before, ratings_before
from headrace.training.recipe import fit
from headrace.training.timeline import LocalTimeline

STARS, UNSTATED = Settings(factors=8, rating_scale="1-5"), Settings(factors=8)
NOW = 2 * START * 10**6


class Site:
    def __init__(self, *logs, settings=STARS, state=None):
        self.store, self.settings = MemoryHistories(), settings
        self.engine = Engine.from_state(state, settings) if state else Engine(settings)
        for log in logs:
            self.learn(log)

    def learn(self, records):
        events = to_events(records, self.settings)
        updates = Updates.of(self.store.append(events, NOW), events.names, self.settings)
        self.engine.learn(Updates.unpack(updates.pack()))
        return updates

    def replay(self):
        return LocalTimeline(Engine(self.settings), *self.store.everything())

    def predict(self, user, *items):
        return np.array(
            self.engine.predict(self.store.read([user]), 0, list(map(str, items))), np.float32
        )

    def lists(self, *users):
        return self.engine.recommend(self.store.read(list(users)), Query(), NOW)


@pytest.fixture(scope="module")
def state():
    return fit(*Site(star_log()).store.everything(), STARS).state()


@pytest.mark.parametrize(
    ("settings", "event", "value", "rating", "weight"),
    [
        (UNSTATED, "rating", 0, 0, 1),
        (UNSTATED, "rating", None, np.nan, 1),
        (UNSTATED, "rating", 1e30, np.nan, 1),
        (UNSTATED, "purchase", 2, np.nan, 3),
        (STARS, "purchase", 4, np.nan, 3),
        (STARS, "purchase", 1, np.nan, 3),
        (STARS, "AddToCart", 1, np.nan, 2),
        (STARS, "like", 1, np.nan, 2),
        (STARS, "refund", -1, np.nan, 0),
        (STARS, "impression", 1, np.nan, 0),
        (STARS, "scroll", 1, np.nan, 0),
        (Settings(rating_scale=(1, 5), weights={"stars": 1}), "stars", 1, 1, -1),
        (UNSTATED, "Product Reviewed", 4, 4, 1),
        (STARS, "rating", 3, 3, 1),
        (STARS, "rating", 2.5, 2.5, -1),
        (STARS, "rating", 0, np.nan, -1),
        (STARS, "purchase", 12, np.nan, 3),
        (STARS, "dislike", 5, 5, -1),
        (Settings(rating_scale=(0, 10)), "click", 0, 0, -1),
    ],
)
def test_what_is_a_rating_and_what_a_like(settings, event, value, rating, weight):
    histories = MemoryHistories().append(to_events(rated((1, 2, value), event=event), STARS), NOW)
    np.testing.assert_equal(observed(histories, settings), [rating])
    assert weighed(histories, settings).weights == [weight]
    assert are_likes(histories, [0], settings) == [weight > 0]


@pytest.mark.parametrize("text", ["-10..10", "-10,10", "-10-10", " -10.0 - 10 "])
def test_a_scale_may_be_text(text):
    assert Settings(rating_scale=text).rating_scale == (-10, 10)


@pytest.mark.parametrize("scale", ["5", "5-1", (1, 1), (0, 1e40), "one-five"])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="lowest"):
        Settings(rating_scale=scale)


def test_only_each_users_last_rating_of_an_item_stands():
    draws = np.random.default_rng(0).integers(0, (30, 40, 6), (2000, 3)).tolist()
    histories = MemoryHistories().append(to_events(rated(*draws), STARS), NOW)
    given, pairs = (
        observed(histories, STARS),
        zip(owners(histories.offsets), histories.item, strict=True),
    )
    last = {pair: event for event, pair in enumerate(pairs) if not np.isnan(given[event])}
    assert np.flatnonzero(~np.isnan(standing(histories, given))).tolist() == sorted(last.values())


def test_a_changed_rating_replaces_the_earlier_in_the_fit_and_as_a_like():
    changes = ("a", "x", 5), ("a", "y", 1), ("a", "z", 5), ("a", "x", 1), ("a", "y", 4)
    replay = Site(rated(*changes, ("a", "z", 4))).replay()
    assert replay.engine.names == ["y", "z", "x"] and len(replay) == 2
    assert ratings_before(replay, 2).matrix.toarray().tolist() == [[4, 4, 1]]
    assert ratings_before(replay, 0).matrix.toarray().tolist() == [[1, 5, 1]]
    assert likes_before(replay, 2).matrix.toarray().tolist() == [[1, 1]]


def test_a_rating_of_zero_is_fitted():
    site = Site(rated(("a", "x", 0), ("b", "x", 0), ("a", "y", 9)), settings=UNSTATED)
    site.engine = fit(*site.store.everything(), UNSTATED)
    assert site.engine.signals.rating.model.counts[:2].tolist() == [2, 1]
    assert 0 <= site.predict("new", "x")[0] < 3 < site.predict("new", "y")[0] <= 9
    assert site.lists("b").sources[0] == PERSONAL


def test_a_new_user_is_folded_in_from_their_latest_ratings(state):
    loves_even = [("new", item, 1 if item % 2 else 5) for item in range(20)]
    site = Site(rated(*loves_even), state=state)
    even, odd, unknown = site.predict("new", 40, 41, "unknown")
    assert 1 <= odd < 2.2 < unknown < 3.8 < even <= 5
    assert sum(int(entry.item) % 2 == 0 for entry in site.lists("new").entries(0)) >= 9
    site.learn(rated(*((user, item, 6 - value) for user, item, value in loves_even), after=100))
    even, odd = site.predict("new", 40, 41)
    assert even < 2.2 and odd > 3.8


def test_low_ratings_alone_give_the_fallback_without_their_items(state):
    site = Site(rated(*(("sour", item, 1) for item in range(0, 20, 2))), state=state)
    lists = site.lists("sour", "stranger")
    assert lists.sources.tolist() == [TRENDING] * 2
    theirs, anyones = dict(lists.entries(0)), dict(lists.entries(1))
    assert all(int(item) % 2 or int(item) >= 20 for item in theirs)
    assert len(theirs.items() & anyones.items()) == len(theirs.keys() & anyones.keys()) > 3


def test_items_learn_between_refits_and_alike_in_every_process(state):
    site, other = Site(state=state), Engine.from_state(state, STARS)
    votes = [(f"u{user}", *vote) for user in range(40) for vote in (("hit", 5), ("flop", 1))]
    other.learn(site.learn(rated(*votes)))
    hit, flop = site.predict("stranger", "hit", "flop")
    assert flop < 2 and hit > 4
    site.engine = Engine.from_state(site.engine.state(), STARS)
    other.learn(site.learn(rated(("u1", 3, 1), ("u2", "hit", 2), after=100)))
    np.testing.assert_equal(site.engine.state(), other.state())


def test_one_user_who_rates_again_and_again_moves_an_item_little(state):
    site = Site(state=state)
    for second in range(50):
        site.learn(rated(("bot", "own", 5), after=second))
    assert site.engine.signals.rating.model.counts[site.engine.items.rows_of(["own"])] < 2


def test_a_replay_teaches_what_the_trail_does(state):
    site = Site(state=state)
    site.learn(star_log(500))
    replay = LocalTimeline(Engine.from_state(state, STARS), *site.store.everything())
    for stop in (10, 11, 200, len(replay)):
        replay.advance(stop)
    np.testing.assert_equal(replay.engine.signals.rating.model, site.engine.signals.rating.model)


def test_an_abridged_history_keeps_the_latest_ratings(state, monkeypatch):
    monkeypatch.setattr(long_cache, "LONG_BYTES", 1000)
    settings = STARS.model_copy(update={"repeats": True})
    site = Site(settings=settings, state=state)
    site.learn(rated(("bot", 0, 5), ("bot", 2, 1), ("bot", 0, 1), ("bot", 2, 5), ("bot", 0, None)))
    site.learn(rated(*(("bot", 4 + n % 20, 5 - n % 2) for n in range(2 * RECENT)), after=10))
    abridged, whole = site.store.read(["bot"]), site.store.everything()[0]
    assert abridged.left_out[0] > 0
    ours, theirs = (
        site.engine.recommend(each, Query(60), NOW).entries(0) for each in (abridged, whole)
    )
    assert ours == theirs and {"0", "2"} & {entry.item for entry in ours} == {"2"}


def test_predicting_needs_a_refit_that_saw_ratings():
    with pytest.raises(HeadraceError, match="no model of ratings"):
        Site(rated(("a", "x", 5))).predict("a", "x")
