"""Filters, and the catalogue's rules for a list."""

from collections import Counter

import pytest

from engine.shelves import ITEMS, NOW, START, Shop, clicks, listing
from headrace import HeadraceError, Recommender, Settings
from headrace.arrays import name_key
from headrace.data.catalog import Catalog
from headrace.data.histories import visit
from headrace.data.query import Query


@pytest.fixture
def shop():
    return Shop()


def test_a_catalogue_with_no_rules_takes_nothing_out_of_a_list(shop):
    before = set(shop.items(k=ITEMS))
    shop.engine.use_catalog(Catalog())
    assert set(shop.items(k=ITEMS)) == before


@pytest.mark.parametrize("user", ["0", "stranger"])
def test_a_hidden_item_leaves_every_kind_of_list_and_can_return(shop, user):
    before = shop.items(user)
    best = str(before[0])
    shop.put([listing(before[0], hidden=True)])
    lists = [
        shop.engine.recommend(shop.store.read([user]), Query(ITEMS), NOW).entries(0),
        shop.engine.similar("8", Query(ITEMS), NOW).entries(0),
        shop.entries(user, candidates=(best, "399")),
        shop.entries(user, k=ITEMS, categories=listing(before[0]).categories),
    ]
    assert all(entries and best not in dict(entries) for entries in lists)
    shop.put([listing(before[0])])
    assert shop.items(user) == before


@pytest.mark.parametrize("query", [{}, {"categories": ("tea",)}])
def test_an_item_leaves_at_the_instant_it_expires(shop, query):
    best = shop.items()[0]
    shop.put([listing(best, expires=NOW / 1e6 + 1)])
    shown = [best in shop.items(now=NOW + later, **query) for later in (999_999, 10**6, 0)]
    assert shown == [True, False, True]


@pytest.mark.parametrize("user", ["0", "stranger"])
@pytest.mark.parametrize("one_in", [1000, 10])
def test_a_narrow_filter_fills_the_list(shop, user, one_in):
    shop.put(listing(i, attributes={"lot": float(i % one_in)}) for i in range(12_000))
    items = shop.items(user, attributes=(("lot", "7"),))
    assert [item % one_in for item in items] == [7] * 10


def test_filters_take_any_value_of_a_name_and_every_name(shop):
    shop.put(
        listing(i, attributes={"sale": i % 3 == 0, "sizes": ("S", str(i % 5))})
        for i in range(ITEMS)
    )
    attributes = ("sale", "true"), ("sizes", "1"), ("sizes", "2")
    found = shop.items(k=ITEMS, categories=("soap", "wool"), attributes=attributes)
    assert sorted(found) == [i for i in range(ITEMS) if i % 2 and i % 3 == 0 and i % 5 in (1, 2)]
    assert shop.items(categories=("none such",)) == []


def test_a_filter_follows_changes_to_the_catalogue(shop):
    shop.put([listing(1, categories=("sale",)), listing(5, categories=("sale",))])
    assert set(shop.items(categories=("sale",))) == {1, 5}
    shop.put([listing(1), listing(9, categories=("sale",))], removed=["5"])
    assert shop.items(categories=("sale",)) == [9]


def test_one_querys_exclusions_reach_no_other(shop):
    before = shop.items(k=12)
    assert shop.items(exclude=(str(before[0]), str(before[1]), "unknown")) == before[2:]
    assert shop.items(k=12) == before


def test_pages_hold_every_group_once(shop):
    shop.put(listing(i, group=f"g{i // 8}") for i in range(ITEMS))
    pages, unseen = [], set(range(50)) - {item // 8 for item in shop.seen()}
    while page := shop.items(k=7, shown=tuple(name_key(str(item)) for item in pages)):
        assert len(page) == min(7, len(unseen) - len(pages))
        pages += page
    assert sorted(item // 8 for item in pages) == sorted(unseen)


def test_a_list_is_filled_though_its_best_items_share_a_group(shop):
    shop.put(listing(i, group="all tea") for i in range(0, ITEMS, 4))
    entries = shop.entries(seen="keep")
    assert len(entries) == 10 and sum(int(entry.item) % 4 == 0 for entry in entries) == 1
    assert entries == sorted(entries, key=lambda entry: -entry.score)


def test_a_cap_fills_the_list_from_other_categories_until_all_are_full():
    shop = Shop(per_category=2)
    assert Counter(item % 4 for item in shop.items()) == dict.fromkeys(range(4), 2)
    aisles = Counter(item % 4 for item in shop.items(per_category=3))
    assert (aisles.total(), aisles[0], max(aisles.values())) == (10, 3, 3)


def test_own_candidates_are_ranked_and_unknown_ones_come_last(shop):
    best, seen = shop.entries()[0], str(shop.seen().pop())
    entries = shop.entries(candidates=("new", "399", best.item, seen, "new", "x"), exclude=("x",))
    assert [entry.item for entry in entries] == [best.item, "399", "new"]
    assert entries[0] == best
    assert shop.entries(candidates=()) == []


def test_a_batch_gives_each_user_what_their_own_query_would(shop):
    asked = [{}, {"k": 3, "categories": ("wool",)}, {"candidates": ("new", "7")}] * 30
    users = [str(user) for user in range(len(asked))]
    lists = shop.engine.recommend(shop.store.read(users), [Query(**each) for each in asked], NOW)
    alone = [shop.entries(user, **each) for user, each in zip(users, asked, strict=True)]
    assert [lists.entries(user) for user in range(len(users))] == alone


def test_a_visit_gets_its_aisle_and_never_its_own_items():
    engine = Shop(repeats=True, weights={"view": 0}).engine
    items = [
        int(e.item) for e in engine.recommend(visit(["1", "5"], NOW), Query(10), NOW).entries(0)
    ]
    assert {item % 4 for item in items} == {1}
    assert not {1, 5} & set(items)


def test_similar_items_share_the_aisle_but_not_the_group(shop):
    shop.put(listing(i, group="twins") for i in (2, 6))
    items = [int(entry.item) for entry in shop.engine.similar("2", Query(), NOW).entries(0)]
    assert [item % 4 for item in items] == [2] * 10
    assert not {2, 6} & set(items)


def test_the_recommender_keeps_its_catalogue_over_a_refit():
    recommender = Recommender(Settings(factors=8))
    recommender.learn(clicks().head(500))
    recommender.update_catalog(
        [
            {"item": 1, "category": "sale", "organic": True},
            {"item": 5, "category": "sale", "expires": START},
            {"item": 9, "category": "sale", "organic": False},
        ]
    )
    recommender.refit()
    assert {entry.item for entry in recommender.recommend(0, categories="sale")} == {"1", "9"}
    assert [entry.item for entry in recommender.similar(9, attributes={"organic": True})] == ["1"]
    assert recommender.recommend_after([1], candidates=[1, 5, 9], exclude=9) == []
    best = recommender.recommend(0)[0]
    assert sum(recommender.explain(0, best.item).signals.values()) == pytest.approx(
        best.score, abs=1e-4
    )
    with pytest.raises(HeadraceError, match="no filter named category"):
        recommender.recommend(0, category="sale")


def test_a_kept_plan_gives_the_same_list_and_lets_an_item_expire():
    shop, plans = Shop(explore_share=0), {}
    best = shop.items()[0]
    shop.put([listing(best, expires=NOW / 1e6 + 0.05)])

    def items(now):
        lists = shop.engine.recommend(shop.store.read(["0"]), Query(), now, plans)
        return [int(entry.item) for entry in lists.entries(0)]

    assert items(NOW) == items(NOW + 1) == shop.items() and best in items(NOW)
    assert [plan.made_at for plan in plans.values()] == [NOW]
    assert best not in items(NOW + 150_000)
