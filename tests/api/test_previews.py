"""What the editor of a placement asks: values, counts, and why a pin is absent."""

import pytest

LATER = 4_000_000_000


@pytest.fixture
def site(shop):
    teas = [{"item": f"tea-{n}", "categories": ["Tea", "Green tea"], "price": n} for n in range(12)]
    teas[0] |= {"hidden": True}
    teas[1] |= {"expires": 1_000_000_000}
    teas[2] |= {"available_from": LATER}
    sizes = [
        {"item": f"cup-{n}", "group": "cup", "categories": ["Teacups"], "price": n}
        for n in (4, 5, 40)
    ]
    shop.ok("POST", "/v1/items", teas + sizes)
    shop.until(lambda: shop.get("/v1/columns/category?q=cups")["values"])
    return shop


def preview(site, rules, **options):
    return site.ok("POST", "/v1/placements/home/preview", {"rules": rules, **options})


def test_values_are_found_in_any_case_and_counts_are_of_the_products_on_show(site):
    values = site.get("/v1/columns/category?q=TEA")["values"]
    assert values[:2] == [["Tea", 12], ["Green tea", 12]] and values[2][0] == "Teacups"
    assert site.refusal("GET", "/v1/columns/colour") == (400, "name")
    site.ok("PUT", "/v1/placements/base", {"filter": "price > 3"})
    boosts = [{"where": "price < item.price", "by": 2}]
    rules = {"base": "base", "filter": "price < 7 AND price < 9", "boosts": boosts}
    found = preview(site, rules)
    assert found["filter"] == {"among": 9, "passing": 4, "without": [6, 4]}
    assert found["boosts"] == [None]
    assert preview(site, rules, items=["tea-5"])["boosts"][0]["passing"] == 2
    assert site.refusal("POST", "/v1/placements/home/preview", {}) == (400, "placement")


def test_each_absent_pin_has_its_reason_and_a_later_time_changes_no_live_list(site):
    events = [
        {"user": "ann", "item": "tea-3"},
        {"user": "ann", "item": "tea-4", "event": "dislike"},
        {"user": "ann", "item": "tea-9", "event": "purchase"},
    ]
    site.ok("POST", "/v1/events", events)
    site.until(lambda: site.items("/v1/recommendations?placement=bestsellers"))
    items = [f"tea-{n}" for n in (0, 1, 2, 3, 4, 5, 6, 11)] + ["cup-4", "cup-5"]
    pins = [{"item": item, "position": at} for at, item in enumerate(items, 1)]
    pins[5]["start"], pins[6]["end"] = LATER, 1_000_000_000
    rules = {"filter": "price != 11", "pins": pins, "seen": "hide"}
    reasons = "hidden expired unpublished seen disliked early ended filtered displaced"
    absent = preview(site, rules, user="ann", k=10)["absent"]
    assert [pin["reason"] for pin in absent] == reasons.split()
    own = preview(site, {"base": "buy-again", "pins": pins[8:9]}, user="ann")
    assert [pin["reason"] for pin in own["absent"]] == ["unmet"]
    assert preview(site, {"pins": pins[8:9]}, k=1)["absent"][0]["reason"] == "lower"

    live = site.items("/v1/trending?k=50&track=false")
    later = preview(site, rules, user="ann", time=LATER)["list"]["items"]
    assert (later[2]["item"], later[5]["item"]) == ("tea-2", "tea-5")
    best = preview(site, {"base": "bestsellers"}, time=LATER)["list"]["items"]
    assert [entry["item"] for entry in best] == ["tea-9"]
    assert site.items("/v1/trending?k=50&track=false") == live
