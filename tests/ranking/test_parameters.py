"""Conditions that read a request's parameters."""

import pytest

from headrace import HeadraceError, Listing, Recommender
from headrace.data.query import Query
from headrace.ranking.cost import estimated_seconds
from ranking.test_conditions import index

LOCAL = "stores = param.store AND price < param.budget"


@pytest.fixture(params=["plain", "variants"])
def shop(request):
    """With variants, each pair of items is a product that is sold in two stores."""
    shop, grouped = Recommender(), request.param == "variants"
    shop.update_catalog(
        Listing(
            str(at),
            attributes={"price": at, "stores": (f"s{at % 20}", "web")},
            group=f"g{at // 2}" if grouped else "",
        )
        for at in range(100)
    )
    shop.set_placement("local", {"filter": LOCAL})
    return shop


def listed(shop, k=100, **options):
    return sorted(int(entry.item) for entry in shop.recommend("ann", k, **options))


def test_each_request_gets_the_items_of_its_own_parameters(shop):
    for store, budget, expected in ("s3", 50, [3, 23, 43]), ("s4", 50, [4, 24, 44]), ("s3", 4, [3]):
        params = {"store": store, "budget": budget}
        assert listed(shop, placement="local", params=params) == expected
        assert listed(shop, filter=LOCAL, params=params) == expected


def test_a_parameter_follows_changes_to_the_catalogue(shop):
    options = {"placement": "local", "params": {"store": "s3", "budget": 30}}
    assert listed(shop, **options) == [3, 23]
    shop.update_catalog([Listing("7", attributes={"price": 1, "stores": "s3"})], removed=["23"])
    assert listed(shop, **options) == [3, 7]


def test_a_parameter_that_is_given_twice_is_a_list(shop):
    params = {"store": ["s3", "s6"], "budget": 25}
    assert listed(shop, placement="local", params=params) == [3, 6, 23]
    assert listed(shop, filter="item IN param.ids", params={"ids": [5, 9]}) == [5, 9]


def test_a_parameter_is_never_read_as_sql(shop):
    for store in "s3' OR true OR stores = 's3", "s3 OR true", "stores", "%":
        assert listed(shop, placement="local", params={"store": store, "budget": 99}) == []


def test_a_boost_reads_a_parameter(shop):
    shop.set_placement("near", {"boosts": [{"where": "price = param.price", "by": 1e6}]})
    for price in 10, 70:
        assert listed(shop, 1, placement="near", params={"price": price}) == [price]


@pytest.mark.parametrize("params", [{}, {"store": ""}, {"store": None}, {"store": []}])
def test_a_missing_parameter_is_refused_by_name(shop, params):
    shop.set_placement("others", {"filter": "stores != param.store"})
    boost = {"where": "stores = param.store", "by": 2, "start": "2999-01-01"}
    shop.set_placement("later", {"boosts": [boost]})
    for placement in "others", "later":
        with pytest.raises(HeadraceError, match=r"param\.store; give it"):
            listed(shop, placement=placement, params=params)


@pytest.mark.parametrize("budget", ["cheap", "nan", [1, 2]])
def test_a_parameter_that_is_compared_as_a_number_must_be_one(shop, budget):
    with pytest.raises(HeadraceError, match=r"param\.budget is .*; give one number"):
        listed(shop, placement="local", params={"store": "s3", "budget": budget})


def test_the_cost_of_a_condition_counts_once_for_each_value_of_its_parameter():
    def cost(values):
        text = "title LIKE '%a%' OR brand = param.brand"
        queries = [Query(filters=(text,), params=(("brand", value),)) for value in values]
        return estimated_seconds(index(), queries, 1)

    assert cost("aaaa") == cost("a") == pytest.approx(cost("abcd") / 4)


@pytest.mark.parametrize(
    "rest",
    [
        "price > item.price / 2",
        "NOT price < param.budget",
        "coalesce(brand, 'b1') != item.brand",
        "param.budget > 10",
        "(brand LIKE '%1' OR price = item.price)",
        "(brand = shelf OR brand IN cart.brand)",
        "price < 300",
    ],
)
def test_testing_only_the_rows_that_a_look_up_leaves_gives_the_same_items(rest):
    def listing(at):
        brand = {"brand": f"b{at % 3}", "shelf": f"b{at % 7}"} if at % 9 else {}
        attributes = {"price": float(at), "store": f"s{at % 20}"} | brand
        return Listing(str(at), attributes=attributes, hidden=at == 223)

    catalog, params = index(list(map(listing, range(400)))), (("store", "s3"), ("budget", "99"))
    few, whole = (
        catalog.eligible(Query(filters=(f"{first} AND {rest}",), params=params), 0, (103,))
        for first in ("store = param.store", "store = 's3'")
    )
    assert len(few.rows) and [each.tolist() for each in few] == [each.tolist() for each in whole]
