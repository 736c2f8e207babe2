from headrace.data.catalog import Listing
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace_stream.worker.worker import worker_in_background

OURS = "/v1/users/visitor-1/recommendations"


def history(api, user):
    return [event["item"] for event in api.get(f"/v1/users/{user}/history")["events"]]


def test_events_are_stored_with_their_list_before_the_answer_and_a_retry_adds_none(start):
    api = start()
    events = [
        {"user": "ann", "item": "tea", "timestamp": 1_700_000_000},
        {"userId": "ann", "product_id": 7, "id": "e1", "event": "purchase"},
        {"user": "ann", "event": "page"},
    ]
    first, again = {"accepted": 2, "skipped": 1}, {"accepted": 0, "skipped": 1, "dropped": 2}
    for body, answer in (events, first), ({"events": events}, again):
        assert api.ok("POST", "/v1/events", body) == answer
        assert history(api, "ann") == ["7", "tea"]
    api.ok("POST", "/v1/events", [{"user": "bo", "item": "mug"}] * 2)
    assert history(api, "bo") == ["mug", "mug"]
    with Store.open(api.settings) as store:
        assert {entry["item"] for entry in stored_list(store, "bo")["items"]} == {"7", "tea"}


def test_a_history_gives_back_the_optional_fields_of_its_events(start):
    api, event = start(), {"item": "tea", "event": "play", "timestamp": 1_700_000_000}
    full = event | {"price": 19.99, "currency": "EUR", "storefront": "de", "progress": 0.95}
    events = [event | {"item": "mug"}, full | {"order": "o1", "list": "home"}]
    api.ok("POST", "/v1/events", [each | {"user": "ann"} for each in events])
    assert api.get("/v1/users/ann/history")["events"] == events[::-1]


def test_bad_events_are_named_and_none_is_stored(start):
    api, good = start(), {"user": "ann", "item": "tea"}
    code, found = api.call("POST", "/v1/events", [good, {"user": "ann"}, good | {"time": "soon"}])
    assert (code, found["error"]["field"]) == (400, "events[1].item")
    assert [other["field"] for other in found["error"]["others"]] == ["events[2].timestamp"]
    assert history(api, "ann") == []


def test_with_kafka_events_go_to_the_topic_and_a_worker_stores_them_once(start, settings, kafka):
    topic = settings.key_prefix
    own = {"kafka_topic": topic, "kafka_group": topic, "kafka_partitions": 1, "metrics_port": 0}
    api = start(kafka_bootstrap=kafka.bootstrap, item_field="what.sku", **own)
    for sku in "tea", "tea", "mug":
        api.ok("POST", "/v1/events", {"user": "ann", "what": {"sku": sku}, "id": sku})
    assert history(api, "ann") == []
    with worker_in_background(api.settings):
        api.until(lambda: "mug" in history(api, "ann"))
    assert history(api, "ann") == ["mug", "tea"]


def test_with_kafka_every_other_write_survives_the_loss_of_redis(start, settings, kafka):
    topic = settings.key_prefix
    own = {"kafka_topic": topic, "kafka_group": topic, "kafka_partitions": 1, "metrics_port": 0}
    api = start(kafka_bootstrap=kafka.bootstrap, **own)
    api.ok("POST", "/v1/events", [{"user": user, "item": "tea"} for user in ("ann", "phone")])
    api.ok("POST", "/v1/aliases", {"alias": "phone", "user": "bo"})
    api.ok("POST", "/v1/items", [{"item": "mug"}, {"item": "saw"}])
    api.ok("PUT", "/v1/items/tea", {"hidden": True})
    api.ok("DELETE", "/v1/items/saw")
    api.ok("DELETE", "/v1/users/ann")
    empty = api.settings.model_copy(update={"key_prefix": f"{topic}-rebuilt"})
    with worker_in_background(empty), Store.open(empty) as store:
        api.until(lambda: len(store.histories.read(["bo"]).histories.item))
        assert not len(store.histories.read(["ann"]).histories.item)
        found = store.catalog.get(["tea", "mug", "saw"])
        assert found == [Listing("tea", hidden=True), Listing("mug"), None]


def test_the_catalogue_filters_titles_and_hides(shop):
    saws = [
        {"item": f"saw-{n}", "categories": ["tools"], "attributes": {"odd": f"a:{n % 2}"}}
        for n in range(4)
    ]
    shop.ok("POST", "/v1/items", saws)
    shop.ok("PUT", "/v1/items/tea-3", {"title": "Green"})
    shop.until(lambda: shop.get(OURS + "?k=1")["items"][0].get("title") == "Green")
    assert len(shop.items(OURS + "?category=tools&category=other")) == 4
    assert shop.items(OURS + "?attribute=odd:a:1&exclude=saw-1") == ["saw-3"]

    shop.ok("PUT", "/v1/items/tea-3", {"hidden": True})
    shop.until(lambda: "tea-3" not in shop.items(OURS))
    assert shop.ok("PUT", "/v1/items/tea-3", {"title": "Greener"})["hidden"]
    shop.ok("DELETE", "/v1/items/tea-3")
    assert shop.refusal("GET", "/v1/items/tea-3") == (404, "item")
    assert shop.ok("PUT", "/v1/items/tea-3", {"title": "Green"})["hidden"]
    shop.ok("PUT", "/v1/items/tea-3", {"hidden": False})
    shop.until(lambda: "tea-3" in shop.items(OURS))

    bad = [{"item": "fine"}, {"item": "x", "expires": "soon"}]
    assert shop.refusal("POST", "/v1/items", bad) == (400, "items[1].expires")
    assert shop.refusal("GET", "/v1/items/fine") == (404, "item")
    assert shop.refusal("PUT", "/v1/items/a", {"item": "b"}) == (400, "item")


def test_a_placeholder_gets_neither_events_nor_a_link(shop):
    posted = [{"user": user, "item": "tea-1"} for user in ("undefined", "NA")]
    assert shop.ok("POST", "/v1/events", posted) == {"accepted": 1, "skipped": 1}
    for link in {"alias": "undefined", "user": "NA"}, {"alias": "NA", "user": "NULL"}:
        assert shop.call("POST", "/v1/aliases", link)[0] == 400
    assert history(shop, "undefined") == history(shop, "NULL") == []


def test_an_alias_joins_histories_and_erasure_follows_it(shop):
    link = {"alias": "visitor-1", "user": "visitor-2"}
    assert shop.ok("POST", "/v1/aliases", link) == link
    assert len(history(shop, "visitor-2")) == 6
    assert shop.ok("DELETE", "/v1/users/visitor-2")["events"] == 6
    assert history(shop, "visitor-1") == history(shop, "visitor-2") == []
