"""What every rule in the registry must do. A new rule needs one line in `QUERIES`."""

import pkgutil

import numpy as np
import pytest

from engine.shelves import ITEMS, NOW, Shop, listing
from headrace.data.histories import text_key
from headrace.data.query import Query
from headrace.placements.definition import Boost, Pin, SitePlacement
from headrace.ranking import rules
from headrace.ranking.rules.registry import RULES

HIDDEN, EXCLUDED = range(0, ITEMS, 5), range(1, ITEMS, 5)
USERS = ["0", "1", "stranger"]
QUERIES = {
    "filters": Query(filters=("price < 300",)),
    "verification": Query(),
    "storefronts": Query(storefront="de"),
    "pins": Query(rules=SitePlacement(pins=tuple(Pin(str(n), n + 1) for n in range(8)))),
    "boosts": Query(rules=SitePlacement(boosts=(Boost("price < 50", 1e6),))),
    "fatigue": Query(),
    "exploration": Query(explore=True),
    "diversity": Query(per_category=3),
    "variants": Query(),
    "similar": Query(placement="similar"),
}
"""By the name of a rule's file: a query that the rule applies to."""


@pytest.fixture
def shop():
    shop = Shop(explore_share=0.5)
    shop.put(listing(i, hidden=i in HIDDEN, attributes={"price": float(i)}) for i in range(ITEMS))
    shop.put(listing(i, group="pair", attributes={"price": float(i)}) for i in (397, 398))
    rows = np.arange(ITEMS)
    shop.engine.signals.storefront_people.add(text_key("de") * (rows % 3 == 0), rows, rows + 1)
    return shop


@pytest.fixture(params=RULES, ids=lambda rule: rule.__name__)
def query(request, shop):
    query = QUERIES[request.param.__module__.rpartition(".")[2]]
    assert request.param.applies(shop.engine.site, query)
    return query._replace(exclude=tuple(map(str, EXCLUDED)))


def test_each_file_holds_one_rule_of_the_registry():
    files = {each.name for each in pkgutil.iter_modules(rules.__path__)} - {"base", "registry"}
    assert sorted(rule.__module__.rpartition(".")[2] for rule in RULES) == sorted(files)


def test_a_list_is_full_sorted_and_holds_nothing_hidden_excluded_seen_or_twice(shop, query):
    lists = shop.engine.recommend(shop.store.read(USERS), query, NOW)
    for at, user in enumerate(USERS):
        items = {int(entry.item) for entry in lists.entries(at)}
        scores = [entry.score for entry in lists.entries(at)]
        is_empty = query.placement == "similar" and user == "stranger"
        assert len(items) == len(scores) == (0 if is_empty else query.k)
        assert not items & {*HIDDEN, *EXCLUDED, *shop.seen(user)}
        assert np.isfinite(scores).all() and scores == sorted(scores, reverse=True)


def test_a_rule_leaves_nothing_behind_for_other_queries(shop, query):
    plain = shop.entries(k=50)
    shop.engine.recommend(shop.store.read(USERS), query, NOW)
    assert shop.entries(k=50) == plain


def test_a_rule_goes_on_working_when_the_catalogue_grows(shop, query):
    shop.engine.recommend(shop.store.read(USERS), query, NOW)
    shop.put(listing(i, attributes={"price": 1.0}) for i in range(ITEMS, 5 * ITEMS))
    assert shop.engine.recommend(shop.store.read(["0"]), query, NOW).lengths[0] == query.k


def test_every_entry_is_explained(shop, query):
    history = shop.store.read(["0"])
    items = [entry.item for entry in shop.engine.recommend(history, query, NOW).entries(0)]
    assert all(reasons.signals for reasons in shop.engine.explain(history, 0, items, NOW, query))
