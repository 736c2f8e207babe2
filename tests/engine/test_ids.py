"""The library reads an id by one rule, wherever it is given."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from headrace import HeadraceError, Recommender
from headrace.data.catalog import Listing

CALLS = {
    "recommend": lambda shop, one: shop.recommend(one),
    "similar": lambda shop, one: shop.similar(one),
    "explain's user": lambda shop, one: shop.explain(one, 2),
    "explain's item": lambda shop, one: shop.explain(1, one),
    "predict's user": lambda shop, one: shop.predict(one, [2]),
    "predict's items": lambda shop, one: shop.predict(1, [one]),
    "recommend_after": lambda shop, one: shop.recommend_after([one]),
    "exclude": lambda shop, one: shop.recommend(1, exclude=[one]),
    "candidates": lambda shop, one: shop.recommend(1, candidates=[one]),
}


def ratings():
    rows = [(5182, 1, 5), (5182, 5182, 5), (1, 1, 1), (2, 2, 2), (2, 5182, 4), (2, 3, 3)]
    recommender = Recommender()
    frame = pd.DataFrame(rows, columns=["user", "item", "value"], dtype=float)
    recommender.learn(frame.assign(event="rating"))
    return recommender


@pytest.fixture(scope="module")
def shop():
    recommender = ratings()
    recommender.refit()
    return recommender


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_whole_number_of_any_type_is_its_digits(shop, call):
    expected = call(shop, "5182")
    assert expected != call(shop, "5182.0")
    for one in 5182, 5182.0, np.int64(5182), np.float32(5182), Decimal("5182.0"), b"5182":
        assert call(shop, one) == expected


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("many", [[1], (1, 2), {1}, np.array([1, 2]), pd.Series([1])])
def test_a_list_where_one_id_belongs_is_an_error(shop, call, many):
    with pytest.raises(HeadraceError, match="give one id"):
        call(shop, many)


@pytest.mark.parametrize("bad", [1.5, 2.0**53, True])
def test_what_no_event_could_name_is_an_error(shop, bad):
    with pytest.raises(HeadraceError, match="neither text nor an exact whole number"):
        shop.recommend(bad)


def test_the_catalogue_and_its_filters_read_ids_as_events_do():
    shop = ratings()

    def listed(**filters):
        return {entry.item for entry in shop.recommend("stranger", **filters)}

    shop.update_catalog(pd.DataFrame({"item": [2.0, 3.0], "category": [7, None], "new": True}))
    assert listed(categories=7) == listed(categories=np.float64(7)) == {"2"}
    assert listed(attributes={"new": np.True_}) == {"2", "3"}
    shop.update_catalog(Listing(5182.0, hidden=True))
    assert "5182" not in listed()
    shop.update_catalog(removed=pd.Series([2.0]))
    assert listed(categories=7) == set()
