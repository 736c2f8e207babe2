"""A site's own placements, filters, fields and pages, and changes to part of an item."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from api.test_guards import HISTORY, KEYS, OURS, READ, WRITE
from headrace.arrays import name_key
from headrace.client import sign_token
from headrace_stream.api.cursors import FIRST_PAGE

ITEMS = [
    {"item": f"{kind}-{number}", "category": kind, "price": number, "image": f"{number}.png"}
    for kind in ("tea", "saw")
    for number in range(12)
]


def stocked(api, **options):
    api.fill(**options).ok("POST", "/v1/items", ITEMS, **options)
    api.ok("PUT", "/v1/placements/cheap", {"filter": "price < 6", "fields": ["price"]}, **options)
    return api


@pytest.fixture
def shop(start):
    return stocked(start())


@pytest.fixture
def keyed(start):
    return stocked(start(**KEYS), key=WRITE)


def ours(**options):
    return f"{OURS}?{urlencode(options)}"


def ids(answer):
    return [entry["item"] for entry in answer["items"]]


def test_every_list_route_obeys_a_placement_and_its_own_filter(shop, start):
    options = {"placement": "cheap", "filter": "category = 'saw'", "k": 20}
    saws = {f"saw-{number}": {"price": number} for number in range(6)}
    paths = OURS, "/v1/trending", "/v1/recommendations", "/v1/items/tea-1/similar"
    answers = [shop.get(f"{path}?{urlencode(options)}") for path in paths]
    for path, body in {
        "/v1/recommendations": {"items": ["tea-1"]},
        "/v1/rank": {"items": [each["item"] for each in ITEMS], "user": "visitor-1"},
    }.items():
        answers.append(shop.ok("POST", path, body | options))
    answers += shop.ok("POST", "/v1/batch", options | {"users": ["visitor-1", "new"]})["lists"]
    for answer in answers:
        assert {entry["item"]: entry["fields"] for entry in answer["items"]} == saws

    (entry,) = shop.get(ours(placement="cheap", filter="item = 'saw-0'", fields="image,category"))[
        "items"
    ]
    assert entry["fields"] == {"image": "0.png", "category": ["saw"]}
    assert "fields" not in shop.get(ours(placement="cheap", fields=""))["items"][0]
    for field, (value, near) in {
        "filter": ("prize < 1", "price"),
        "fields": ("price,imag", "image"),
        "placement": ("chep", "cheap"),
    }.items():
        status, found = shop.call("GET", ours(**{field: value}))
        assert (status, found["error"]["field"]) == (400, field) and near in found["error"][
            "message"
        ]

    other = start()
    shop.ok("PUT", "/v1/placements/cheap", {"filter": "item = 'saw-7'"})
    other.until(lambda: other.items(ours(placement="cheap")) == ["saw-7"])


def test_a_field_and_a_filter_find_a_name_in_any_letter_case(shop):
    found = shop.get(ours(filter="Price = 3", attribute="PRICE:3", fields="Image"))
    assert [entry["fields"] for entry in found["items"]] == [{"Image": "3.png"}] * 2


def test_a_request_whose_conditions_cost_too_much_together_is_refused(shop):
    books = [{"item": f"book-{at}", "text": f"{at} {'word ' * 3000}"} for at in range(90)]
    for some in books[:45], books[45:]:
        shop.ok("POST", "/v1/items", some)
    shop.ok("PUT", "/v1/placements/books", {"filter": "text IS NOT NULL"})  # It waits for them.

    def search(word):
        return " OR ".join(f"text LIKE '%{word}{at}{'_' * 100}'" for at in range(5))

    def page(slots):
        return "POST", "/v1/page", {"placements": slots}

    def batch(count, **options):
        return "POST", "/v1/batch", {"users": [f"visitor-{at}" for at in range(count)], **options}

    shop.ok(*page([{"filter": search("a")}] * 20))  # The lists share one result.
    status, found = shop.call(*page([{"filter": search(at)} for at in range(20)]))
    assert (status, found["error"]["field"]) == (400, "placements")
    assert "fewer lists" in found["error"]["message"]

    shop.ok(*batch(100, filter=search("a")))
    by_hand = f"{search('a')} OR price > item.price"
    assert shop.refusal(*batch(100, filter=by_hand)) == (400, "users")
    assert shop.refusal("GET", ours(filter=search("_" * 90))) == (400, "filter")

    boosts = [{"where": f"{search(at)} OR price > item.price", "by": 2} for at in range(5)]
    shop.ok("PUT", "/v1/placements/costly", {"boosts": boosts})
    assert shop.items(ours(placement="costly", filter="price < 5"))
    assert shop.refusal(*batch(2, placement="costly")) == (400, "users")


def test_a_batch_that_is_made_in_parts_keeps_its_order(shop):
    users, options = [f"visitor-{at % 40}" for at in range(1000)], {"filter": "price > item.price"}
    lists = list(map(ids, shop.ok("POST", "/v1/batch", options | {"users": users})["lists"]))
    alone = [
        shop.items(f"/v1/users/{user}/recommendations?{urlencode(options)}") for user in users[:40]
    ]
    assert any(alone) and lists == alone * 25


def test_a_write_is_checked_whole_and_can_be_undone(shop):
    path = "/v1/placements/cheap"
    first = shop.get(path)
    assert first["base"] == "for-you" and first["previous"] is None
    for bad, field in ({"filter": "price <"}, "body"), ({"limit": 3}, "limit"):
        assert shop.refusal("PUT", path, bad) == (400, field)
    assert shop.refusal("PUT", "/v1/placements/latest", {}) == (400, "name")
    listed = shop.get("/v1/placements")
    assert listed["placements"] == {"cheap": first}
    assert {"price", "category"} < set(listed["columns"])

    second = shop.ok("PUT", path, first | {"filter": "price < 2"})
    for stale in first["revision"], 0:
        assert shop.refusal("PUT", path, {"revision": stale}) == (409, "revision")
        assert shop.refusal("DELETE", f"{path}?revision={stale}") == (409, "revision")
    undone = shop.ok("PUT", path, second["previous"] | {"revision": second["revision"]})
    assert undone["filter"] == first["filter"]

    shop.ok("PUT", "/v1/placements/home", {"variants": [{"placement": "cheap", "share": 0.5}]})
    assert shop.refusal("DELETE", path) == (400, "name")
    for name in "home", "cheap":
        shop.ok("DELETE", f"/v1/placements/{name}")
    assert shop.refusal("GET", path) == (404, "name")
    assert shop.refusal("GET", ours(placement="cheap")) == (400, "placement")

    names = [f"p{at}" for at in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: shop.ok("PUT", f"/v1/placements/{name}", {}), names))
    assert list(shop.get("/v1/placements")["placements"]) == names


def test_a_pin_of_a_later_page_waits_for_it_and_one_past_the_end_comes_last(shop):
    first, second, *rest = shop.items("/v1/trending?k=50")
    pins = [{"item": first, "position": 12}, {"item": second, "position": 99}]
    shop.ok("PUT", "/v1/placements/pinned", {"base": "trending", "pins": pins})
    shown, answer = [], {"cursor": ""}
    while "cursor" in answer:
        answer = shop.get(f"/v1/trending?placement=pinned&k=5&cursor={answer['cursor']}")
        shown += ids(answer)
    assert (shown[11], shown[-1], len(shown)) == (first, second, len(rest) + 2)


def test_pins_count_from_the_first_page_and_a_page_has_no_item_twice(shop):
    pins = [{"item": "saw-11", "position": 2}, {"item": "saw-10", "position": 5}]
    pins = [pin | {"always": True} for pin in pins]
    rules = {"base": "similar", "filter": "category = item.category", "pins": pins}
    shop.ok("PUT", "/v1/placements/alike", rules)
    first = shop.get(path := "/v1/items/tea-0/similar?placement=alike&k=3")
    paged = ids(first) + shop.items(f"{path}&cursor={first['cursor']}")
    assert (paged[1], paged[4], len(set(paged))) == ("saw-11", "saw-10", 6)

    slots = [
        {"placement": "alike", "k": 3},
        {"rules": {"filter": "price > 4", "pins": pins}, "k": 5},
        {"placement": "trending", "k": 50},
    ]
    page = {"user": "visitor-2", "items": ["tea-0"], "placements": slots}
    alike, tried, rest = shop.ok("POST", "/v1/page", page)["lists"]
    assert ids(alike) == ids(first) and ids(tried)[4] == "saw-10"
    assert "list" in alike and "list" not in tried
    unseen = {each["item"] for each in ITEMS} - {"tea-0", "saw-1", "saw-2", "saw-3"}
    assert sorted(ids(alike) + ids(tried) + ids(rest)) == sorted(unseen)
    slots[2] = {"rules": {"filter": "prize < 1"}}
    assert shop.refusal("POST", "/v1/page", page) == (400, "placements[2].rules")


def test_a_pages_lists_about_its_items_still_leave_out_what_the_user_dislikes(shop):
    def items(placement, **user):
        page = {"items": ["tea-0"], "placements": [{"placement": placement, "k": 5}]} | user
        return ids(shop.ok("POST", "/v1/page", page)["lists"][0])

    for placement in "similar", "bought-together":
        disliked, *_ = items(placement)
        events = [(disliked, "dislike"), ("saw-9", "cart")]
        sent = [{"user": placement, "item": item, "event": kind} for item, kind in events]
        shop.ok("POST", "/v1/events", sent)
        assert disliked not in items(placement, user=placement)
    slots = [{"placement": "bought-together", "filter": "category NOT IN cart.category"}]
    page = {"user": "similar", "items": ["tea-0"], "placements": slots}
    assert {item[:3] for item in ids(shop.ok("POST", "/v1/page", page)["lists"][0])} == {"saw"}


def test_a_placement_needs_the_key_of_what_it_can_tell(keyed):
    def statuses(method, path, body=None):
        return [keyed.call(method, path, body, key=key)[0] for key in (READ, HISTORY, WRITE)]

    for name, rules in {
        "again": {"base": "buy-again"},
        "dearer": {"boosts": [{"where": "price > ITEM . price", "by": 2}]},
        "trial": {"variants": [{"placement": "again", "share": 1e-9}]},
    }.items():
        keyed.ok("PUT", f"/v1/placements/{name}", rules, key=WRITE)
        assert statuses("GET", ours(placement=name)) == [403, 200, 200]
    assert statuses("GET", ours(filter="price > max(cart.price)")) == [403, 200, 200]
    assert statuses("GET", ours(placement="cheap")) == [200, 200, 200]
    page = {"user": "visitor-1", "placements": [{"placement": "bought-together"}]}
    assert statuses("POST", "/v1/page", page) == [403, 200, 200]
    assert statuses("POST", "/v1/page", page | {"items": ["tea-1"]}) == [403, 200, 200]
    assert statuses("POST", "/v1/page", {"placements": [{"rules": {}}]}) == [403, 403, 200]

    def causes():
        found = keyed.get(ours(explain="true"), key=HISTORY)["items"]
        return {cause["item"] for entry in found for cause in entry["reasons"]["because"]}

    assert "tea-2" in causes()
    keyed.ok("PATCH", "/v1/items/tea-2", {"available_from": "2200-01-01"}, key=WRITE)
    keyed.until(lambda: "tea-2" not in keyed.items("/v1/trending?k=50", key=READ))
    assert "tea-2" not in causes()
    assert statuses("GET", "/v1/items/tea-2") == [404, 404, 200]
    probe = urlencode({"filter": "price > item.price"})
    for path in f"/v1/items/tea-2/similar?{probe}", f"/v1/recommendations?items=tea-2&{probe}":
        found = [bool(keyed.items(path, key=key)) for key in (READ, HISTORY, WRITE)]
        assert found == [False, False, True]


@pytest.mark.parametrize("withheld", [{"hidden": True}, {"available_from": "2200-01-01"}])
def test_a_withheld_item_is_an_unknown_id_to_all_but_the_write_key(start, withheld):
    api = stocked(start(**KEYS, api_token_secret=(secret := "s" * 32)), key=WRITE)
    for name, rules in {
        "dearer": {"filter": "price > item.price"},
        "alike": {"boosts": [{"where": "category IN cart.category", "by": 1000}]},
    }.items():
        api.ok("PUT", f"/v1/placements/{name}", rules | {"public": True}, key=WRITE)
    api.ok("POST", "/v1/events", {"user": "ann", "item": "tea-2"}, key=WRITE)
    changes = [{"item": "tea-2", "group": "g"} | withheld, {"item": "tea-3", "group": "g"}]
    api.ok("PATCH", "/v1/items", changes, key=WRITE)
    api.until(lambda: "tea-2" not in api.items("/v1/trending?k=50", key=READ))

    def answers(item, key):
        pages = [{"placement": name} for name in ("similar", "bought-together", "dearer", "alike")]
        lists = [
            api.get(f"/v1/items/{item}/similar", key=key),
            api.get(f"/v1/recommendations?items={item}", key=key),
            api.get(f"/v1/trending?k=50&cursor={FIRST_PAGE.after([name_key(item)])}", key=key),
        ]
        for slot in pages:
            page = {"items": [item], "placements": [slot]}
            lists += api.ok("POST", "/v1/page", page, key=key)["lists"]
        return [(each["source"], ids(each)) for each in lists]

    for key in sign_token("ann", secret), READ, HISTORY:
        assert answers("tea-2", key) == answers("absent", key)
    for known, unknown in zip(answers("tea-2", WRITE), answers("absent", WRITE), strict=True):
        assert known != unknown
    for placement in "similar", "dearer":
        path = f"/v1/users/ann/recommendations?placement={placement}"
        assert api.items(path, key=WRITE) and not api.items(path, key=sign_token("ann", secret))


def test_patch_changes_only_the_fields_that_it_names_and_all_items_or_none(start):
    api = start()
    api.ok("POST", "/v1/items", [each | {"available_from": "2030-01-01"} for each in ITEMS])
    assert api.ok("PATCH", "/v1/items/tea-1", {"price": 0, "image": None}) == {
        "item": "tea-1",
        "categories": ["tea"],
        "attributes": {"price": 0},
        "available_from": 1_893_456_000,
    }
    changes = [{"item": "tea-1", "available_from": None}, {"item": "mug", "price": 1}]
    assert api.refusal("PATCH", "/v1/items", changes) == (400, "items[1].item")
    assert api.refusal("PATCH", "/v1/items/mug", {"price": 1}) == (404, "item")
    many = {f"a{at}": 1 for at in range(200)}
    assert api.refusal("PATCH", "/v1/items/tea-1", many) == (400, "attributes")
    assert "available_from" in api.get("/v1/items/tea-1")
    assert api.ok("PATCH", "/v1/items", {"items": changes[:1]})["accepted"] == 1
    assert api.get("/v1/items/tea-1").keys() == {"item", "categories", "attributes"}


def test_a_request_must_give_the_parameters_that_any_variant_reads(shop):
    shop.ok("PUT", "/v1/placements/kind", {"filter": "category = param.kind AND price < 2"})
    variants = [{"placement": "kind", "share": 0.001}]
    shop.ok("PUT", "/v1/placements/home", {"variants": variants})
    for kind in "tea", "saw":
        found = shop.items(ours(placement="kind", param=f"kind:{kind}", seen="keep"))
        assert sorted(found) == [f"{kind}-0", f"{kind}-1"]
    for options in {"placement": "kind"}, {"placement": "home"}, {"filter": "item = param.kind"}:
        status, found = shop.call("GET", ours(**options))
        assert (status, found["error"]["field"]) == (400, "param")
        assert "param.kind" in found["error"]["message"]
