import pytest

from headrace import Listing
from headrace.data.catalog import number_of


@pytest.mark.parametrize(
    ("attributes", "price"),
    [({"Price": "9.5"}, 9.5), ({"PRICE": 1.0, "price": 2.0}, 2), ({"Price": "free"}, 0), ({}, 0)],
)
def test_a_price_is_found_in_any_letter_case(attributes, price):
    assert number_of(Listing("mug", attributes=attributes), "price") == price
