"""Prices in events, as ranking sees them."""

from headrace import Recommender, Settings


def scores(abroad):
    """Every item sells for euros, and then once more at the price and currency `abroad`."""
    shop = Recommender(Settings(currency="EUR"))
    shop.update_catalog({"item": f"i{item}", "category": "tools"} for item in range(9))
    sales = [(f"u{n}", (n + step) % 9, {"currency": "EUR"}) for n in range(30) for step in (0, 1)]
    sales += [(f"far{item}", item, abroad | {"order": f"é{item}"}) for item in range(0, 9, 2)]
    sale = {"event": "purchase"}
    shop.learn(
        sale | {"user": user, "item": f"i{item}", "timestamp": at, "price": 5 + item} | more
        for at, (user, item, more) in enumerate(sales, 1_700_000_000)
    )
    return shop.recommend_after(["i1"], 8, placement="similar")


def test_a_price_in_another_currency_changes_no_list():
    unpriced = scores({"price": None})
    assert scores({"price": 1500, "currency": "JPY"}) == unpriced
    assert scores({"price": 1500, "currency": "EUR"}) == scores({"price": 1500}) != unpriced
