"""A clothes shop, whose events name sizes and colours."""

import copy
import random

import pytest

from headrace import Recommender

SIZES = "XS", "S", "M", "L", "XL", "XXL"
START = 1_700_000_000


def sized(product, **fields):
    return [
        {"item": f"{product}-{size}", "group": product, "size": size, "stock": 5, **fields}
        for size in SIZES
    ]


CATALOG = [
    *sized("shirt", title="Shirt", price=30),
    *sized("jeans", title="Jeans", price=60),
    *({"item": item, "title": item, "stock": 5} for item in ("mug", "belt", "pen")),
]


def events(*rows):
    rows = [(*row, "purchase")[:3] for row in rows]
    return [
        {"user": user, "item": item, "event": kind, "timestamp": START + next(events.clock)}
        for user, item, kind in rows
    ]


events.clock = iter(range(10**6))


def crowd():
    """60 buy a shirt and 50 of them a belt with it, 15 buy a mug, and jeans sell best in L."""
    rows = []
    for user in range(60):
        rows.append((f"shirt-{user}", f"shirt-{SIZES[1 + user % 5]}"))
        rows += [(f"shirt-{user}", "belt")] * (user < 50)
    rows += [(f"mug-{user}", "mug") for user in range(15)]
    rows += [(f"jeans-{user}", "jeans-L" if user > 2 else "jeans-S") for user in range(12)]
    return events(*rows, *((f"pen-{user}", "pen") for user in range(8)))


@pytest.fixture(scope="module", params=["live", "refitted", "grouped after the refit"])
def fitted(request):
    recommender = Recommender()
    if request.param != "grouped after the refit":
        recommender.update_catalog(CATALOG)
    recommender.learn(crowd())
    if request.param != "live":
        recommender.refit()
    recommender.update_catalog(CATALOG)
    recommender.is_late = request.param == "grouped after the refit"
    return recommender


@pytest.fixture
def shop(fitted):
    shop = copy.deepcopy(fitted)
    shop.is_late = fitted.is_late
    return shop


def listed(shop, user="nobody", **options):
    return [entry.item for entry in shop.recommend(user, 10, **options)]


def products(items):
    return [item.partition("-")[0] for item in items]


def variant(shop, product, user="nobody", **options):
    (found,) = (item for item in listed(shop, user, **options) if item.startswith(product))
    return found


def test_a_product_has_the_sales_of_all_its_variants(shop):
    if shop.is_late:
        assert sorted(products(listed(shop))) == ["belt", "jeans", "mug", "pen", "shirt"]
        shop.refit()
    best = listed(shop, placement="bestsellers")
    assert products(best) == ["shirt", "belt", "mug", "jeans", "pen"] and best[3] == "jeans-L"


def test_every_variant_has_its_products_standing_even_a_new_one(shop):
    shop.update_catalog({"item": "shirt-3XL", "group": "shirt", "size": "3XL", "title": "Shirt"})
    carts = "shirt-M", "shirt-XS", "shirt-3XL", "shirt"
    found = [shop.recommend_after([item], 1, placement="bought-together") for item in carts]
    assert found[0][0].item == "belt" and found.count(found[0]) == len(carts)


def test_the_variant_is_the_one_met_else_the_usual_size_and_always_passes_the_filter(shop):
    shop.learn(events(("ann", "shirt-XS"), ("bo", "jeans-M", "view"), ("bo", "shirt-XL")))
    assert variant(shop, "jeans", "ann") == "jeans-XS"
    assert variant(shop, "jeans", "bo", seen="keep") == "jeans-M"
    shop.update_catalog({"item": "jeans-XS", "group": "jeans", "size": "XS", "stock": 0})
    assert variant(shop, "jeans", "ann") == "jeans-XS"
    assert variant(shop, "jeans", "ann", filter="stock > 0") != "jeans-XS"
    assert listed(shop, "ann", filter="size = 'XXL'") == ["jeans-XXL"]
    shop.update_catalog([each | {"hidden": each["size"] != "S"} for each in sized("jeans")])
    assert variant(shop, "jeans", "ann") == "jeans-S"
    shop.update_catalog({"item": "jeans-S", "group": "jeans", "hidden": True})
    assert "jeans" not in products(listed(shop, "ann"))


def test_a_seen_or_disliked_product_is_so_in_every_variant_and_own_lists_name_the_very_one(shop):
    shop.learn(
        events(("ann", "shirt-S"), ("ann", "shirt-L", "view"), ("ann", "jeans-M", "dislike"))
    )
    assert sorted(listed(shop, "ann")) == ["belt", "mug", "pen"]
    assert listed(shop, "ann", placement="buy-again") == ["shirt-S"]
    assert listed(shop, "ann", placement="recently-viewed") == ["shirt-L"]
    shop.update_catalog({"item": "shirt-S", "group": "shirt", "hidden": True})
    assert listed(shop, "ann", placement="buy-again") == []


def test_a_callers_candidates_are_all_kept_but_for_hidden_ones(shop):
    shop.update_catalog({"item": "shirt-L", "group": "shirt", "hidden": True})
    given = ["pen", "shirt-S", "shirt-L", "jeans", "shirt-M", "unknown"]
    assert sorted(listed(shop, candidates=given)) == sorted({*given} - {"shirt-L"})


def test_views_of_a_product_and_purchases_of_its_variants_meet(shop):
    shop.learn(events(("ann", "jeans", "view"), ("ann", "shirt-XL")))
    assert "jeans" not in products(listed(shop, "ann"))
    assert listed(shop, "ann", placement="recently-viewed") == ["shirt-XL", "jeans-XL"]


def test_hiding_a_products_own_id_hides_its_variants_and_no_list_names_a_group(shop):
    shop.update_catalog({"item": "shirt", "hidden": True})
    assert "shirt" not in products(listed(shop))
    shop.update_catalog(removed=[each["item"] for each in sized("jeans")])
    assert "jeans" not in listed(shop) and "jeans" not in listed(copy.deepcopy(shop))


def test_a_pin_names_its_variant_or_the_users_own(shop):
    shop.learn(events(("ann", "shirt-XS")))
    for item, named in ("jeans-M", "jeans-M"), ("jeans", "jeans-XS"):
        shop.set_placement("home", {"pins": [{"item": item, "position": 1}]})
        first, *rest = listed(shop, "ann", placement="home")
        assert first == named and "jeans" not in products(rest)


def test_groups_and_items_that_are_numbered_apart_stay_apart():
    shop = Recommender()
    shop.update_catalog([{"item": item, "group": 1 + (item - 1) // 3} for item in range(1, 10)])
    shop.learn(events(("ann", "2"), *((f"user-{item}", str(item)) for item in range(1, 10))))
    for _ in range(2):
        assert sorted((int(item) - 1) // 3 for item in listed(shop, "ann")) == [1, 2]
        shop.refit()


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_a_list_has_one_shown_variant_of_each_product(seed):
    chance, shop, known = random.Random(seed), Recommender(), {}
    ids = list("abcdefgh")
    for step in range(60):
        item, action = chance.choice(ids), chance.random()
        if action < 0.5:
            group, hidden = chance.choice([None, "a", "b", "x", "y"]), chance.random() < 0.2
            shop.update_catalog({"item": item, "group": group, "hidden": hidden})
            known[item] = group, hidden
        elif action < 0.6 and not known.get(item, (None, False))[1]:
            shop.update_catalog(removed=[item])
            known.pop(item, None)
        elif action < 0.95:
            shop.learn(events((f"user-{step}", item)))
        elif step > 20:
            shop.refit()
        groups = {group for group, _ in known.values()}
        parents = {item for item, (group, _) in known.items() if item in groups and not group}
        wanted = {
            ("group", group) if group else item
            for item, (group, hidden) in known.items()
            if not hidden and item not in parents and not (group in parents and known[group][1])
        }
        found = [item for item in listed(shop) if item in known]
        assert not any(known[item][1] for item in found)
        shown = [("group", known[item][0]) if known[item][0] else item for item in found]
        assert len(shown) == len(wanted) and set(shown) == wanted
        assert set(listed(shop)) <= set(ids)


def test_a_reason_names_the_variant_that_the_user_met(shop):
    shop.learn(events(("ann", "shirt-XS", "cart")))
    reasons = shop.explain("ann", "belt", placement="bought-together")
    assert [item for item, _ in reasons.because] == ["shirt-XS"] and "Shirt" in reasons.text
