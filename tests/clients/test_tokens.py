import json
import time

import httpx2
import jwt
import msgspec
import pytest

from headrace.client import Refused, sign_token
from headrace.client.requests import PageSlot, Visit
from headrace.errors import HeadraceError
from headrace.settings.loading import load_settings
from headrace_stream.api import serve_in_background

ORIGIN = "https://shop.example"
USER = "visitor-1"
LISTS = {"recommendations", "similar", "trending", "for_anyone", "for_visit", "page"}


@pytest.fixture(scope="module")
def visitor(shop):
    headers = {"Authorization": f"Bearer {sign_token(USER, shop.secret)}", "Origin": ORIGIN}
    with httpx2.Client(base_url=shop.url, headers=headers, trust_env=False, timeout=200) as http:
        yield http


def refusal(answer):
    return answer.status_code, answer.json().get("error", {}).get("field")


def beacon(visitor, token, *events):
    body = json.dumps({"token": token, "events": events})
    return visitor.post("/v1/beacon", content=body, headers={"Content-Type": "text/plain"})


def test_a_token_opens_the_routes_of_lists_and_no_other(visitor):
    opened, documented = set(), set()
    for template, operations in visitor.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            path = template.format(user=USER, item="tea-1", name="home")
            if operation["security"] and visitor.request(method, path).status_code != 403:
                opened.add(operation["operationId"])
            if {"token": []} in operation["security"]:
                documented.add(operation["operationId"])
    assert opened == documented == LISTS


def test_a_token_reads_its_own_users_lists_and_no_others(visitor):
    seen = visitor.get(f"/v1/users/{USER}/recommendations?placement=recently-viewed").json()
    assert [entry["item"] for entry in seen["items"]] == ["tea-3", "tea-2", "tea-1"]
    for path in "visitor-2/recommendations", "-/recommendations?id=visitor-2", "-/recommendations":
        assert refusal(visitor.get(f"/v1/users/{path}")) == (403, "user")
    page = {"placements": [{"placement": "home"}]}
    assert visitor.post("/v1/page", json=page | {"user": USER}).status_code == 200
    assert refusal(visitor.post("/v1/page", json=page | {"user": "visitor-2"})) == (403, "user")


def test_a_token_learns_only_the_fields_that_a_placement_lists(visitor):
    entries = visitor.get(f"/v1/users/{USER}/recommendations?placement=home&k=3").json()["items"]
    assert [[*entry["fields"]] for entry in entries] == [["price"]] * 3
    assert [entry["score"] for entry in entries] == [3, 2, 1]
    closed = {
        "filter": "margin > 0.5",
        "attribute": ["margin:0.5"],
        "fields": ["margin"],
        "explain": True,
        "track": False,
        "seen": "keep",
        "window": 1,
    }
    for name, value in closed.items():
        assert refusal(visitor.get("/v1/trending", params={name: value})) == (403, name)
        assert refusal(visitor.post("/v1/recommendations", json={name: value})) == (403, name)
    for name, value in (closed | {"rules": {}}).items():
        page = {"placements": [{}, {name: value}]}
        assert refusal(visitor.post("/v1/page", json=page)) == (403, name)
    options = {each.name for kind in (PageSlot, Visit) for each in msgspec.structs.fields(kind)}
    assert options - {*closed, "rules"} == {
        "k",
        "placement",
        "category",
        "exclude",
        "cursor",
        "storefront",
        "param",
        "items",
    }


def test_a_token_gets_only_built_in_and_public_placements(shop, visitor):
    def answers(name):
        paths = f"users/{USER}/recommendations", "items/tea-1/similar", "trending"
        asked = {"placement": name}
        return [
            *(visitor.get(f"/v1/{path}", params=asked) for path in (*paths, "recommendations")),
            visitor.post("/v1/recommendations", json=asked),
            visitor.post("/v1/page", json={"placements": [{"placement": "home"}, asked]}),
        ]

    shop.client.put_placement("staff", {"fields": ["margin"]})
    for private, absent in zip(answers("staff"), answers("stuff"), strict=True):
        assert refusal(private) == (403, "placement")
        assert '"public": true' in private.json()["error"]["message"]
        assert private.text == absent.text.replace("stuff", "staff")
    assert {each.status_code for each in answers("home") + answers("latest")} == {200}
    with pytest.raises(Refused, match="visitors would get 'staff'"):
        variants = [{"placement": "staff", "share": 0.5}]
        shop.client.put_placement("trial", {"public": True, "variants": variants})
    shop.client.delete_placement("staff")


def test_only_a_short_lived_token_that_a_current_secret_signed_is_taken(shop, visitor):
    def status(secret=shop.secret, algorithm="HS256", **changes):
        claims = {"sub": USER, "exp": time.time() + 60} | changes
        given = {name: value for name, value in claims.items() if value is not None}
        key = secret and jwt.Key.from_secret(secret, algorithm)
        headers = {"Authorization": f"Bearer {jwt.encode(given, key, algorithm)}"}
        return visitor.get("/v1/trending", headers=headers).status_code

    assert [status(), status(shop.old_secret), status(iat=time.time() + 30)] == [200] * 3
    assert [status(nbf=time.time() + ahead) for ahead in (3, 50, 600)] == [200, 200, 401]
    assert [status("other" * 8), status(None, "none"), status(algorithm="HS512")] == [401] * 3
    for exp in None, time.time() - 1, time.time() + 7200, time.time() * 1000, "soon", [], 1e999:
        assert status(exp=exp) == 401
    for user in None, 7, " ", "a" * 2049, "\ud800":
        assert status(sub=user) == 401
    with pytest.raises(HeadraceError, match="3600 seconds"):
        sign_token(USER, shop.secret, 86_400)


def test_a_beacon_stores_its_users_events_on_public_items_at_the_servers_time(shop, visitor):
    items = "tea-1", "made-up", "secret"
    events = [{"event": "cart", "item": item, "storefront": "de", "progress": 1} for item in items]
    answer = beacon(visitor, sign_token("ann", shop.secret), *events)
    assert answer.json() == {"accepted": 1, "skipped": 2}
    (stored,) = shop.client.history("ann").events
    assert (stored.item, stored.event) == ("tea-1", "cart")
    assert (stored.storefront, stored.progress) == ("de", 1)
    assert stored.timestamp == pytest.approx(time.time(), abs=600)


def test_a_beacon_with_anything_else_is_refused_whole(shop, visitor):
    token, click = sign_token("bob", shop.secret), {"event": "click", "item": "tea-1"}
    others = [("event", kind) for kind in ("purchase", "order_completed", "erase", "identify", "")]
    names = "user", "customer", "timestamp", "price", "value", "alias", "id", "fingerprint", "order"
    for name, value in *others, *((name, "1") for name in names):
        answer = beacon(visitor, token, click, click | {name: value})
        assert refusal(answer) == (400, f"events[1].{name}")
    assert refusal(beacon(visitor, token, *[click] * 21)) == (400, "events")
    assert refusal(beacon(visitor, "x" * 64_000)) == (413, "body")
    for bad in "", "é.é.é", shop.write:
        assert refusal(beacon(visitor, bad, click)) == (401, "token")
    assert shop.client.history("bob").events == []


def test_only_an_allowed_origin_may_read_answers_and_refusals(visitor):
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, allowed in (ORIGIN, ORIGIN), (ORIGIN + ".evil.example", None), ("null", None):
        headers = {"Origin": origin}
        for answer in (
            visitor.options("/v1/page", headers=headers | asks),
            visitor.get("/v1/trending", headers=headers),
            visitor.get("/v1/trending", headers=headers | {"Authorization": "Bearer a.b.c"}),
        ):
            assert answer.headers.get("access-control-allow-origin") == allowed


def test_without_keys_an_allowed_page_still_has_only_its_token(shop, settings):
    given = {"api_token_secret": shop.secret, "api_origins": [ORIGIN], "api_port": 0}
    settings = type(settings)(**settings.model_dump(exclude_unset=True) | given)
    token = {"Authorization": f"Bearer {sign_token(USER, shop.secret)}"}
    page = {"Origin": ORIGIN}
    with serve_in_background(settings) as url, httpx2.Client(base_url=url, trust_env=False) as http:
        codes = [
            [
                http.get(path, headers=headers).status_code
                for path in ("/v1/trending", "/v1/placements")
            ]
            for headers in ({}, page, page | token, token, token | {"Host": "shop.example"})
        ]
    assert codes == [[200, 200], [401, 401], [200, 403], [200, 403], [403, 403]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"api_token_secret": "short-secret-0123456789"}, "32 or more"),
        ({"api_token_secret": "", "api_origins": f'["{ORIGIN}"]'}, "needs api_token_secret"),
        ({"api_origins": '["*"]'}, "no path"),
        ({"api_origins": f'["{ORIGIN}/cart"]'}, "no path"),
        ({"api_read_key": "s" * 32, "api_write_key": "w" * 32}, "must differ from the keys"),
    ],
)
def test_unsafe_settings_for_browsers_are_refused(flags, words):
    with pytest.raises(HeadraceError, match=words):
        load_settings(flags={"api_token_secret": "s" * 32} | flags)
