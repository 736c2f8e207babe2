"""Items with no events, and exploration."""

import numpy as np
import pytest
import scipy.sparse as sp

from engine.shelves import AISLES, ITEMS, NOW, Shop, listing
from headrace.data.counts import count_event, empty_counts
from headrace.data.histories import visit
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.models.content import _ridge
from headrace.ranking.ranker import Ranker
from headrace.ranking.rules.exploration import Bandit

NEW = range(1000, 1040)


def stocked(**settings):
    shop = Shop(**settings)
    shop.put(listing(item, categories=("new",)) for item in NEW)
    return shop


def explored(shop, rounds, **query):
    users = [str(user) for user in range(800)] * rounds
    lists = shop.engine.recommend(shop.store.read(users), [Query(**query)] * len(users), NOW)
    return np.array(lists.names)[lists.rows].astype(int)


def test_the_map_is_the_ridge_solution():
    random = np.random.default_rng(0)
    features = (random.random((50, 12)) < 0.3).astype(np.float32)
    targets = random.standard_normal((50, 4), np.float32)
    exact = np.linalg.solve(features.T @ features + 2 * np.eye(12), features.T @ targets)
    assert _ridge(sp.csr_array(features), targets, 2) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("user", range(len(AISLES)))
def test_items_added_after_the_refit_are_ranked_by_their_titles(user):
    assert [item % 4 for item in stocked().items(str(user), categories=("new",))] == [user] * 10


def test_a_new_item_has_similar_items_and_is_one():
    engine = stocked().engine
    like_new = [int(entry.item) for entry in engine.similar("1001", Query(), NOW).entries(0)]
    assert {item % 4 for item in like_new} == {1}
    like_old = [int(entry.item) for entry in engine.similar("1", Query(100), NOW).entries(0)]
    assert [item % 4 for item in like_old if item in NEW][:10] == [1] * 10


def test_a_new_item_enters_a_plain_list_where_its_rivals_are_weak():
    shop = stocked()
    shop.put(listing(item, hidden=True) for item in range(0, ITEMS, 4))
    new = [item for item in shop.items() if item in NEW]
    assert {item % 4 for item in new} == {0}


def test_a_new_sequel_ranks_high_for_a_fan_of_its_series():
    shop, series = stocked(), ["0", "4", "8"]
    shop.put(listing(item, title=f"Moon Garden {item}") for item in (0, 4, 8, 2000))
    assert "2000" in dict(shop.engine.recommend(visit(series, NOW), Query(3), NOW).entries(0))


@pytest.mark.parametrize("item", NEW[:4])
def test_a_visitor_whose_only_item_is_new_gets_items_like_it(item):
    shop, like_it = stocked(), 300 + item % 4
    shop.put(listing(each, title="Moon Garden") for each in (item, like_it))
    entries = shop.engine.recommend(visit([str(item)], NOW), Query(), NOW).entries(0)
    assert entries[0].item == str(like_it)
    assert {int(entry.item) % 4 for entry in entries} == {item % 4}


def test_a_batch_of_new_items_takes_little_of_plain_lists():
    shop = Shop()
    shop.put(map(listing, range(1000, 1200)))
    assert (explored(shop, 1) >= ITEMS).mean() < 0.05


def test_an_item_with_no_events_goes_when_its_listing_does():
    shop = stocked()
    shop.put([listing(1004, hidden=True)], removed=["1000"])
    assert set(NEW) - set(shop.items(k=1000)) == {1000, 1004}
    saved = Engine.from_state(shop.engine.state(), shop.engine.settings)
    assert saved.recommend(shop.store.read(["stranger"]), Query(1000), NOW).lengths[0] == ITEMS


def test_exploration_takes_its_share_and_only_when_asked():
    shop = stocked(explore_share=0.1)
    shop.put([listing(1000, hidden=True)])
    plain, tried = explored(shop, 1), explored(shop, 1, explore=True)
    assert (plain == explored(shop, 1)).all()
    others = np.array([~np.isin(row, own) for row, own in zip(tried, plain, strict=True)])
    assert others.mean() == pytest.approx(0.1, abs=0.02)
    assert all(own[0] in row and len(set(row)) == 10 for row, own in zip(tried, plain, strict=True))
    assert len(set(NEW) & set(tried.flat)) > len(NEW) / 2
    assert 1000 not in tried
    assert not any(shop.seen(str(user)) & set(tried[user]) for user in range(800))


def test_explored_items_end_the_list_even_if_they_score_best():
    shop = stocked(explore_share=0.2)
    # It is offered the popular items, and prefers any other.
    shop.engine.scorers.use("for-you", Ranker.linear({"trend_3": -1}))
    plain, tried = explored(shop, 1), explored(shop, 1, explore=True)
    others = np.array([~np.isin(row, own) for row, own in zip(tried, plain, strict=True)])
    assert others.any() and (np.sort(others) == others).all()


def test_exploration_obeys_filters_and_groups():
    shop = stocked(explore_share=0.5)
    shop.put(listing(item, group=f"g{item // 8}") for item in range(ITEMS))
    tried = explored(shop, 1, explore=True, categories=("wool",))
    assert (tried % 4 == 3).all()
    assert all(len(set(row // 8)) == 10 for row in tried)


def test_the_bandit_turns_to_the_items_whose_showings_bring_events():
    trend, bandit = empty_counts(100), Bandit(0)
    flags = np.zeros(100, np.uint8)
    bandit.grow(100)
    for row in range(100):
        count_event(trend, row, 1.0, 0.0, True, True)
    bandit.arms(trend, flags, 100)
    bandit.shown[:] = 30
    for row in [7] * 6 + [8] * 60:
        count_event(trend, row, 1.0, 0.0, True, True)
    draws = np.bincount(np.concatenate([bandit.arms(trend, flags, 100) for _ in range(100)]))
    assert draws[7] > 90 > 3 * np.median(draws)
    assert draws[8] == 0
