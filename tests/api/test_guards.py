import socket

import pytest
from openapi_spec_validator import validate

from headrace.errors import HeadraceError
from headrace.settings.loading import as_environment, load_settings

READ, HISTORY, WRITE = (f"{use}-key-0123456789" for use in ("read", "history", "write"))
KEYS = {
    "api_read_key": f"older-key-0123456789, {READ}",
    "api_history_key": HISTORY,
    "api_write_key": WRITE,
}
OURS = "/v1/users/visitor-1/recommendations"
READABLE = {
    "find_items",
    "recommendations",
    "similar",
    "trending",
    "for_anyone",
    "for_visit",
    "rank",
    "batch",
    "page",
    "get_item",
    "variants",
    "predict",
}


def test_the_document_is_valid_and_each_route_needs_the_key_that_it_names(start):
    api = start(**KEYS)
    validate(api.document)
    for template, operations in api.document["paths"].items():
        for method, operation in operations.items():
            path = template.format(user="u", item="i", name="n")
            keys = None, "x", READ, HISTORY, WRITE
            codes = [api.call(method.upper(), path, key=key)[0] for key in keys]
            refused = [code for code in codes if code in (401, 403)]
            needs = [name for each in operation["security"] for name in each]
            if path in ("/healthz", "/readyz", "/v1/beacon"):
                assert (refused, needs) == ([], [])
            elif operation["operationId"] in READABLE:
                assert (refused, needs) == ([401, 401], ["read", "history", "write"])
            else:
                assert (refused, needs) == ([401, 401, 403, 403], ["write"])
            assert codes[-1] in (200, 400, 404, 415)


def test_the_read_key_shows_no_history_and_no_hidden_item(start):
    api = start(**KEYS).fill(key=WRITE)
    api.ok("PUT", "/v1/items/secret", {"hidden": True}, key=WRITE)
    for key in READ, HISTORY, WRITE:
        (entry,) = api.get(OURS + "?k=1&explain=true", key=key)["items"]
        assert bool(entry["reasons"]["because"]) == (key != READ)
        assert api.call("GET", "/v1/items/secret", key=key)[0] == (200 if key == WRITE else 404)


def test_another_address_is_refused_without_keys_before_anything_is_bound(start, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_, **__: pytest.fail("it tried to bind"))
    for host in "0.0.0.0", "::", "shop.example":
        with pytest.raises(HeadraceError, match="set api_read_key and api_write_key"):
            start(api_host=host)


@pytest.mark.parametrize(
    ("read", "write"), [(READ, ""), (READ, READ), ("tiny", WRITE), (READ + ",", WRITE)]
)
def test_weak_keys_are_refused_and_not_shown(read, write):
    with pytest.raises(HeadraceError, match="api_read_key") as refusal:
        load_settings(flags={"api_read_key": read, "api_write_key": write})
    assert read not in str(refusal.value)


def test_the_history_key_needs_the_others_and_differs_from_them():
    for others in {}, KEYS:
        with pytest.raises(HeadraceError, match="api_history_key"):
            load_settings(flags=others | {"api_history_key": READ})


def test_kafka_is_used_if_it_was_named_even_at_its_default_address():
    given = load_settings(flags={"kafka_bootstrap": load_settings().kafka_bootstrap})
    assert given.has_kafka and not load_settings().has_kafka
    assert "HEADRACE_KAFKA_BOOTSTRAP" in as_environment(given)


def test_without_keys_other_sites_pages_are_kept_out(start):
    api, event = start(), {"user": "a", "item": "b"}
    for host in "shop.example", "127.0.0.1.example:8000", "":
        assert api.refusal("GET", OURS, headers={"Host": host}) == (403, "Host")
    for host in "localhost:8000", "[::1]:8000":
        api.get(OURS, headers={"Host": host})
    crossing = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert api.refusal("GET", OURS, headers=crossing) == (403, "Sec-Fetch-Site")
    form = {"Content-Type": "text/plain"}
    assert api.refusal("POST", "/v1/events", event, headers=form) == (415, "Content-Type")


def test_errors_name_the_field(shop):
    cursor = shop.get(OURS + "?k=2")["cursor"]
    queries = {
        "k": ["k=0", "k=501", "k=ten", "k=1&k=2"],
        "cursor": [f"cursor={cursor[:-2]}", "cursor=%C3%A9", "cursor=a"],
        "attribute[0]": ["attribute=red"],
        "explain": ["explain=maybe"],
        "limit": ["limit=3"],
        "query": ["exclude=%FF"],
        "id": ["id=other"],
    }
    for field, bad in queries.items():
        assert [shop.refusal("GET", f"{OURS}?{each}") for each in bad] == [(400, field)] * len(bad)
    bodies = [
        ("/v1/rank", {}, "items"),
        ("/v1/rank", {"items": ["a", 7]}, "items[1]"),
        ("/v1/rank", {"items": ["a"], "size": 1}, "size"),
        ("/v1/rank", b'{"items": ["\xff"]}', "body"),
        ("/v1/batch", {"users": ["a"] * 1001}, "users"),
        ("/v1/batch", {"users": ["a"] * 100, "k": 500}, "users"),
        ("/v1/batch", {"users": ["a"] * 21, "explain": True}, "users"),
        ("/v1/predict", {"items": ["a"]}, "user"),
        ("/v1/predict", {"user": "a", "items": ["a"] * 1001}, "items"),
        ("/v1/events", b"{", "body"),
        ("/v1/events", b'{"a":' * 100_000, "body"),
        ("/v1/events", {"events": [{}, 3]}, "events[1]"),
        ("/v1/aliases", {"alias": " ", "user": "a"}, "alias"),
    ]
    for path, body, field in bodies:
        assert shop.refusal("POST", path, body) == (400, field)
    assert shop.refusal("POST", "/v1/events", b" " * 1_000_001) == (413, "body")
    assert shop.refusal("GET", f"{OURS}?cursor={'A' * 33_000}") == (414, "query")
    for user in "", "%FF", "a" * 2049:
        assert shop.refusal("DELETE", f"/v1/users/{user}") == (400, "user")
    assert shop.refusal("GET", "/v1/users/a/b/history") == (404, "path")
    assert shop.refusal("GET", "/v1/events") == (405, "method")
