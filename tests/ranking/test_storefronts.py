"""Lists that are not personal follow the people of a storefront."""

import copy
from collections import Counter

import numpy as np
import pytest

from headrace import Recommender, Settings
from headrace.data.histories import text_key
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.signals.shared.storefronts import StorefrontLog
from headrace.store.users.memory import MemoryHistories

NOW, DAY = 1_700_000_000, 86_400
each_placement = pytest.mark.parametrize("placement", ["bestsellers", "trending", "for-you"])


def bought(storefront, at=NOW, **buyers):
    """Each item's buyers come evenly over a day."""
    event = {"event": "purchase", "storefront": storefront}
    return [
        event | {"user": f"{storefront}{item}{n}", "item": item, "timestamp": at - DAY * n // count}
        for item, count in buyers.items()
        for n in range(count)
    ]


def shop():
    return bought("uk", tea=60, scone=45, mug=10) + bought("de", beer=25, mug=15, wurst=8)


@pytest.fixture
def site():
    site = Recommender()
    site.learn(shop())
    return site


def items(site, placement, storefront, k=2, user="stranger", **more):
    entries = site.recommend(user, k, placement=placement, storefront=storefront, **more)
    return [entry.item for entry in entries]


@each_placement
def test_a_storefront_follows_its_own_people_live_when_saved_and_after_a_refit(site, placement):
    saved, refitted = copy.copy(site), copy.copy(site)
    refitted.refit()
    for each in site, saved, refitted:
        assert items(each, placement, "de") == ["beer", "mug"]
        assert items(each, placement, "uk") == ["tea", "scone"]
    site.learn(bought("de", NOW + DAY, pretzel=40))
    assert items(site, placement, "de") == ["pretzel", "beer"]


@each_placement
def test_a_storefront_leans_on_the_whole_site_while_it_has_few_people(site, placement):
    site.learn(bought("fr", wine=1))
    assert items(site, placement, "fr") == ["tea", "scone"]
    site.learn(bought("fr", NOW + DAY, cheese=12))
    assert items(site, placement, "fr", 1) == ["cheese"]
    assert "tea" in items(site, placement, "fr", 10)


@each_placement
def test_an_unknown_storefront_gets_the_whole_sites_list(site, placement):
    whole = site.recommend("stranger", placement=placement)
    assert site.recommend("stranger", placement=placement, storefront="mars") == whole


def test_a_personal_list_is_the_same_in_every_storefront(site):
    assert site.recommend("uktea1", storefront="de") == site.recommend("uktea1")
    assert items(site, "bestsellers", "de", user="uktea1") == ["beer", "mug"]


def test_best_sellers_count_the_window_and_each_buyer_once(site):
    site.learn(bought("de", NOW - 10 * DAY, pretzel=40))
    again = {"user": "fan", "item": "wurst", "event": "purchase", "storefront": "de"}
    site.learn([again | {"order_id": n, "timestamp": NOW - n} for n in range(50)])
    assert items(site, "bestsellers", "de") == ["pretzel", "beer"]
    assert items(site, "bestsellers", "de", window=7) == ["beer", "mug"]


@each_placement
def test_filters_and_boosts_apply_to_a_storefronts_list(site, placement):
    names = ["tea", "scone", "mug", "beer", "wurst"]
    site.update_catalog([{"item": name, "alcohol": int(name == "beer")} for name in names])
    assert items(site, placement, "de", filter="alcohol = 0") == ["mug", "wurst"]
    assert items(site, placement, "de", exclude="mug") == ["beer", "wurst"]
    site.set_placement("own", {"base": placement, "boosts": [{"where": "alcohol = 1", "by": 0.1}]})
    assert items(site, "own", "de") == ["mug", "wurst"]


@each_placement
def test_variants_count_as_their_product(placement):
    site = Recommender()
    site.update_catalog([{"item": size, "group": "shirt"} for size in "sml"])
    site.learn(shop() + bought("de", s=14, m=12, l=12))
    assert items(site, placement, "de") == ["s", "beer"]


@each_placement
def test_reasons_add_up_to_the_score_and_name_the_storefront(site, placement):
    options = {"placement": placement, "storefront": "de"}
    for item, score in site.recommend("stranger", **options):
        reasons = site.explain("stranger", item, **options)
        assert sum(reasons.signals.values()) == pytest.approx(score, abs=1e-4)
        assert ("storefront" in reasons.text) == (item in ("beer", "mug", "wurst"))


def test_a_rush_of_new_ids_does_not_take_over_a_storefront(site):
    site.learn([{"user": f"fake{n}", "item": "x", "storefront": "de"} for n in range(500)])
    assert items(site, "trending", "de") == ["beer", "mug"]


def test_invented_storefronts_leave_room_for_a_real_one(site):
    site.learn([event for n in range(300) for event in bought(f"made-up-{n}", NOW - n, tea=1)])
    for n in range(300):
        items(site, "bestsellers", f"made-up-{n}")
    site.learn(bought("fr", NOW + DAY, cheese=12))
    assert items(site, "bestsellers", "fr", 1) == ["cheese"]


def test_the_log_keeps_only_its_newest_events():
    log, numbers = StorefrontLog("sales", 5), np.arange(8)
    log.add(numbers % 2, numbers, numbers)
    assert [each.tolist() for each in log.of(1)] == [[4, 2, 0], [3, 5, 7], [3, 5, 7]]


def test_a_site_with_no_storefront_stores_nothing_for_them():
    events, engine = to_events(bought(None, tea=5), Settings()), Engine(Settings())
    updates = engine.updates_from(MemoryHistories().append(events, 2**60), events.names)
    engine.learn(updates)
    assert b"storefront" not in updates.pack()
    assert not any("storefront" in name for name in engine.state())


def test_storefronts_travel_on_the_trail_and_outlive_a_rollback():
    details = {"price": 2.5, "currency": "EUR", "order_id": "7", "progress": 1}
    log = shop() + [event | details for event in bought("österreich", strudel=3)]
    events, engine, older = to_events(log, Settings()), Engine(Settings()), Engine(Settings())
    updates = engine.updates_from(MemoryHistories().append(events, 2**60), events.names)
    engine.learn(Updates.unpack(updates.pack()))
    older.add_items(np.array([1], np.uint64), {1: "other"})
    older.keep_counts(engine)
    for name, sales in ("österreich", {"strudel": 3}), ("de", {"beer": 25, "mug": 15, "wurst": 8}):
        _, rows, _ = older.signals.storefront_sales.of(text_key(name))
        assert Counter(older.names[row] for row in rows) == sales


def test_lists_that_are_made_together_are_those_that_are_made_alone(site):
    asked = [(user, own) for user in ("uktea1", "debeer1", "stranger") for own in ("de", "uk", "")]
    histories = site._histories.read([user for user, _ in asked])
    queries = [Query(storefront=own) for _, own in asked]
    lists = site._engine.recommend(histories, queries, site._clock.now)
    for at, (user, own) in enumerate(asked):
        assert lists.entries(at) == site.recommend(user, storefront=own)


def test_a_storefront_with_the_whole_sites_taste_keeps_its_trends():
    site = Recommender()
    site.learn([event for own in ("de", "uk") for event in bought(own, NOW - DAY, old=30)])
    site.learn([event for own in ("de", "uk") for event in bought(own, new=15)])
    own, whole = (dict(site.recommend("stranger", storefront=each)) for each in ("de", ""))
    assert own == pytest.approx(whole, abs=0.01)
