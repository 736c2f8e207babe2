"""Finding items and users."""

import time
from urllib.parse import quote

from headrace.client import Client
from headrace.store.serving import recent

READ, WRITE = "r" * 16, "w" * 16


def test_items_are_found_by_any_part_of_title_or_id_and_withheld_ones_only_by_the_write_key(start):
    api = start(api_read_key=READ, api_write_key=WRITE).fill(key=WRITE)
    items = [
        {"item": "a1", "title": "Decaf coffee", "categories": ["Drinks"], "price": 4},
        {"item": "a2", "title": "Coffee grinder", "categories": ["Tools", "Drinks"]},
        {"item": "a3", "title": "Anticoffee (50%)"},
        {"item": "coffee", "title": "Žlutý CAFÉ"},
        {"item": "a4", "title": "Coffee to come", "available_from": time.time() + 3600},
        {"item": "a5", "title": "Coffee recalled", "categories": ["Secret"], "hidden": True},
    ]
    api.ok("POST", "/v1/items", items, key=WRITE)

    def found(q, more="", key=READ):
        return api.items(f"/v1/items?q={quote(q)}{more}", key=key)

    api.until(lambda: found("coffee"))
    assert found("coffee") == found(" coffee ") == ["coffee", "a2", "a1", "a3"]
    assert found("GRIND coff") == found("A2") == ["a2"]
    assert found("zluty cafe") == ["coffee"]
    assert found("(50%") == ["a3"]
    assert found("saw-1") == ["saw-1", "saw-10", "saw-11"]  # Only events name these.
    assert found("", "&category=Drinks") == ["a2", "a1"]
    assert found(".*") == found("", "&category=Toys") == found("", "&category=Secret") == []
    assert api.get("/v1/items?q=coffee&category=Drinks&k=1&fields=price", key=READ) == {
        "items": [{"item": "a2", "title": "Coffee grinder", "fields": {}}],
        "total": 2,
        "categories": [{"name": "Drinks", "items": 2}, {"name": "Tools", "items": 1}],
    }
    with Client(f"http://{api.address}", key=WRITE, timeout=60) as client:
        everything = client.find_items("coffee", fields=["price"]).items
        assert [each.item for each in everything if each.withheld] == ["a5", "a4"]
        assert [each.fields for each in everything if each.fields] == [{"price": 4}]

        client.patch_items([{"item": "a1", "title": "Cocoa"}, {"item": "a2", "hidden": True}])
        client.put_items({"item": "saw-1", "title": "Coffee table"})
        client.delete_item("a3")
        api.until(lambda: found("coffee") == ["coffee", "saw-1"])
        client.delete_item("saw-1")
        client.send({"user": "ann", "item": "saw-100"})
        api.until(lambda: found("saw-1") == ["saw-1", "saw-10", "saw-100", "saw-11"])
        api.until(lambda: found("coffee") == ["coffee"])
    assert api.refusal("GET", "/v1/users", key=READ) == (403, "Authorization")


def test_active_users_come_newest_first_and_a_forgotten_one_is_gone(shop, monkeypatch):
    with Client(f"http://{shop.address}", timeout=60) as client:

        def users(*asked):
            return [each.user for each in client.active_users(*asked).users]

        client.send({"user": "Ann*", "item": "tea-1", "event": "rating", "value": 4.5})
        assert client.history("Ann*").events[0].value == 4.5
        assert users("", 3) == ["Ann*", "visitor-39", "visitor-38"]
        assert users("visitor-3", 2) == ["visitor-3", "visitor-39"]
        assert users("*") == users("ann") == ["Ann*"]
        client.forget("Ann*")
        assert users("", 1) == ["visitor-39"]
        assert users("Ann*") == []
        assert not client.active_users().sampled

        monkeypatch.setattr(recent, "SAMPLED_USERS", 2)
        assert not client.active_users().sampled
        assert client.active_users("", 100).sampled
        assert all(users(f"visitor-{n}", 1) == [f"visitor-{n}"] for n in range(10))


def test_typos_plurals_hyphens_and_categories_find_an_item(start):
    api = start()
    titles = ["Espresso cup", "Tent", "Contents", "Fishtnet", "Sleeping bag", "T-shirt", "Battery"]
    items = [{"item": f"n{n}", "title": title} for n, title in enumerate([*titles, "Rent"])]
    api.ok("POST", "/v1/items", [*items, {"item": "peg", "categories": ["Camping gear"]}])
    api.until(lambda: api.items("/v1/items?q=peg"))
    for q, titles, corrected in [
        ("expresso", ["Espresso cup"], True),
        ("tnet", ["Tent", "Fishtnet"], True),
        ("tent", ["Tent", "Contents"], None),
        ("tents", ["Tent", "Contents"], None),
        ("batteries", ["Battery"], None),
        ("sleeping-bags", ["Sleeping bag"], None),
        ("sleepingbag", ["Sleeping bag"], True),
        ("tshirt", ["T-shirt"], True),
        ("camping gaer", [None], True),
        ("n9", [], None),
    ]:
        answer = api.get(f"/v1/items?q={quote(q)}")
        assert [each.get("title") for each in answer["items"]] == titles, q
        assert answer.get("corrected") == corrected, q


def test_a_recall_outlasts_feeds_and_its_end_changes_nothing_else(start):
    api = start(api_read_key=READ, api_write_key=WRITE).fill(key=WRITE)
    teas = [{"item": f"tea-{n}", "group": "tea", "hidden": n == 1} for n in range(3)]

    def listed():
        return set(api.items("/v1/trending?k=50&track=false", key=READ))

    def reasons(answer):
        return {each.item: each.unlisted for each in answer.items}

    with Client(f"http://{api.address}", key=WRITE, timeout=60) as client:
        client.put_items(teas[:2])
        api.until(lambda: len(client.variants("tea-0").items) == 2)
        assert reasons(client.recall("tea-0")) == {
            "tea-0": ["recalled"],
            "tea-1": ["recalled", "hidden"],
        }
        client.recall("saw-0")  # Only events name it.
        client.delete_item("tea-0")
        client.put_items([*teas, {"item": "saw-1", "hidden": True}])  # With a new variant.
        client.patch_items({"item": "tea-0", "hidden": False, "recalled": False})
        api.until(lambda: "saw-1" not in listed())
        assert not listed() & {"tea-0", "tea-1", "tea-2", "saw-0"}
        hidden = reasons(client.find_items(unlisted=True))
        assert hidden.keys() == {"tea-0", "tea-1", "saw-0", "saw-1"}
        assert api.refusal("GET", "/v1/items?unlisted=true", key=READ) == (403, "Authorization")
        for item in "tea-0", "tea-2", "tea", "unknown":
            assert api.refusal("GET", f"/v1/items/{item}/variants", key=READ) == (404, "item")
        assert api.refusal("PUT", "/v1/items/unknown/recall", key=WRITE) == (404, "item")

        lifted = reasons(client.lift_recall("tea"))
        assert lifted == {"tea-0": [], "tea-1": ["hidden"], "tea-2": []}
        assert reasons(client.lift_recall("saw-0")) == {"saw-0": []}
        api.until(lambda: "saw-0" in listed() and listed() & {"tea-0", "tea-2"})


def test_bad_input_is_refused_in_plain_words(start):
    api = start()
    for request, message in [
        (("GET", "/v1/users/%20%20/history"), "user: it is blank; give an id"),
        (("GET", "/v1/items/-?id="), "item: it is blank; give an id"),
        (("GET", "/v1/items?k=900"), "k: it must be at most 500"),
        (("GET", "/v1/trending?k=few"), "k: it must be a whole number"),
        (("GET", "/v1/trending?attribute=red"), "attribute[0]: write it as NAME:VALUE"),
        (("POST", "/v1/batch", {}), "users: it is missing"),
        (("POST", "/v1/batch", {"users": []}), "users: it is empty"),
    ]:
        assert api.call(*request)[1]["error"]["message"] == message


def test_a_field_has_one_type_whether_it_came_as_text_or_not(start):
    api = start().fill()
    as_text = {"price": "9.90", "stock": "3", "new": "TRUE", "sku": "12", "size": "42"}
    typed = {"price": 5, "new": False, "sku": 13, "size": "M"}
    api.ok("POST", "/v1/items", [{"item": "jug-a"} | as_text, {"item": "jug-b"} | typed])
    path = "/v1/items?q=jug-&fields=price,stock,new,sku,size"
    api.until(lambda: len(api.items("/v1/items?q=jug-")) == 2)
    assert {each["item"]: each["fields"] for each in api.get(path)["items"]} == {
        "jug-a": {"price": 9.9, "stock": 3, "new": True, "sku": "12", "size": "42"},
        "jug-b": {"price": 5, "new": False, "sku": "13", "size": "M"},
    }
