import asyncio
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import redis
from xxhash import xxh32_digest

from headrace.store.serving.answers import fresh_list
from headrace.store.store import Store
from headrace_stream.api.recommend import MicroBatcher

OURS = "/v1/users/visitor-1/recommendations"
SEEN = {"tea-0", "tea-1", "tea-2"}


def names(answer):
    return [entry["item"] for entry in answer["items"]]


def test_a_list_extends_what_recommend_prints(shop):
    answer = shop.get(OURS + "?k=5")
    assert shop.headers["Cache-Control"] == "no-store"
    with Store.open(shop.settings) as store:
        printed = fresh_list(store, shop.settings, "visitor-1", 5)
    assert answer.keys() == printed.keys() | {"list", "cursor"}
    assert names(answer) == names(printed)
    assert (answer["source"], answer["revision"]) == ("personal", printed["revision"])
    assert names(answer)[0].startswith("tea") and not SEEN & {*names(answer)}


def test_an_unknown_user_gets_trending_items_and_leaves_no_trace(shop, redis_url):
    answer = shop.get("/v1/users/stranger/recommendations?k=5")
    assert answer["source"] == "trending"
    assert names(answer) == shop.items("/v1/trending?k=5")
    with redis.Redis.from_url(redis_url) as client:
        assert client.keys("*stranger*") == []


def test_pages_neither_repeat_nor_skip_while_things_move_and_across_servers(shop, start):
    servers, shown, cursor = [shop, start()], [], ""
    for page in range(10):
        answer = servers[page % 2].get(f"{OURS}?k=4&cursor={cursor}")
        shown += names(answer)
        if not (cursor := answer.get("cursor")):
            break
        movers = [{"user": f"mover-{page}-{n}", "item": f"saw-{page}"} for n in range(20)]
        shop.ok("POST", "/v1/events", [*movers, {"user": "visitor-1", "item": shown[-1]}])
    everything = {f"{item_stats}-{n}" for item_stats in ("tea", "saw") for n in range(12)}
    assert sorted(shown) == sorted(everything - SEEN)


def test_a_large_category_is_followed_to_its_end_with_a_cursor_of_one_size(start):
    shop, items = start(per_category=2).fill(), [f"cup-{n}" for n in range(1978)]
    for half in items[:1000], items[1000:]:
        shop.ok("POST", "/v1/items", [{"item": item, "category": "cups"} for item in half])
    shop.until(lambda: shop.items("/v1/trending?category=cups&track=false") != [])
    shown, sizes, answer = [], set(), {"cursor": ""}
    while "cursor" in answer:
        path = f"{OURS}?category=cups&k=96&cursor={answer['cursor']}"
        shop.get(path)  # A request may be sent twice.
        shown += names(answer := shop.get(path))
        sizes.add(len(answer.get("cursor", "")))
        movers = [{"user": f"mover-{n}", "item": items[-len(shown)]} for n in range(10)]
        shop.ok("POST", "/v1/events", [*movers, {"user": "visitor-1", "item": shown[-1]}])
    assert sorted(shown) == sorted(items) and len(sizes - {0}) == 1


def test_a_cursor_that_has_expired_or_is_of_the_last_release_is_refused(shop, redis_url):
    cursor = shop.get(f"{OURS}?k=2&cursor={shop.get(OURS + '?k=2')['cursor']}")["cursor"]
    with redis.Redis.from_url(redis_url) as client:
        (key,) = client.keys(f"{shop.settings.key_prefix}:*:cursor:*")
        assert 0 < client.ttl(key) <= 3600
        client.delete(key)
    released = urlsafe_b64encode(bytes(80) + xxh32_digest(bytes(80))).decode()
    for refused, cause in (cursor, "over an hour old"), (released, "earlier version"):
        code, answer = shop.call("GET", f"{OURS}?cursor={refused}")
        assert code == 400 and cause in answer["error"]["message"]


def test_paging_goes_on_while_redis_is_full(shop, redis_url):
    shown, answer = [], {"cursor": ""}
    with redis.Redis.from_url(redis_url) as client:
        try:
            while "cursor" in answer:
                client.config_set("maxmemory", int(8 <= len(shown) < 16))
                shown += names(answer := shop.get(f"/v1/trending?k=4&cursor={answer['cursor']}"))
        finally:
            client.config_set("maxmemory", 0)
    assert len(shown) == len(set(shown)) == 24


def test_rank_follows_the_scores_and_keeps_what_was_seen(shop):
    search = {"user": "visitor-1", "items": ["tea-3", "tea-0", "new", "saw-8"]}
    assert sorted(shop.items("/v1/rank", search)) == sorted(search["items"])
    assert shop.items("/v1/rank", search | {"seen": "hide"}) == ["tea-3", "saw-8", "new"]
    scored = search | {"scores": [1, 5, 9, 13], "explain": True}
    assert shop.items("/v1/rank", scored) == search["items"][::-1]
    assert shop.items("/v1/rank", scored | {"personal": 1})[0].startswith("tea")
    for wrong in {"scores": [1]}, {"personal": 0.5}:
        assert shop.refusal("POST", "/v1/rank", search | wrong) == (400, "scores")


def test_similar_visit_rank_and_batch(shop):
    similar = shop.get("/v1/items/saw-4/similar?k=2&explain=true")
    assert similar["source"] == "similar" and {*names(similar)} < {
        "saw-2",
        "saw-3",
        "saw-5",
        "saw-6",
    }
    cart = shop.items("/v1/recommendations", {"items": ["tea-4", "tea-5"], "k": 2})
    assert {*cart} < {"tea-2", "tea-3", "tea-6", "tea-7"}
    candidates = {"user": "visitor-1", "items": ["new", "saw-8", "tea-3", "tea-3"]}
    assert shop.items("/v1/rank", candidates) == ["tea-3", "saw-8", "new"]
    users = ["visitor-2", "stranger", "visitor-1", "visitor-2"]
    lists = shop.ok("POST", "/v1/batch", {"users": users, "k": 3})["lists"]
    alone = [shop.items(f"/v1/users/{user}/recommendations?k=3") for user in users]
    assert list(map(names, lists)) == alone


def test_requests_that_come_together_each_get_their_own_list(shop):
    paths = [f"/v1/users/visitor-{n}/recommendations?k={1 + n % 5}" for n in range(24)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(shop.items, paths)) == list(map(shop.items, paths))


def test_gathered_questions_share_a_call_and_a_bad_one_fails_alone():
    calls = []

    def invert(numbers):
        calls.append(numbers)
        return [1 / number for number in numbers]

    async def ask():
        return await asyncio.gather(
            *map(MicroBatcher(invert).submit, [1, 0, 4]), return_exceptions=True
        )

    one, zero, four = asyncio.run(ask())
    assert (calls[0], one, four, type(zero)) == ([1, 0, 4], 1, 0.25, ZeroDivisionError)


def test_reasons_add_up_to_the_score_and_name_the_users_own_items(shop):
    (entry,) = shop.get(OURS + "?k=1&explain=true")["items"]
    assert sum(entry["reasons"]["signals"].values()) == pytest.approx(entry["score"], abs=1e-3)
    assert set() < {cause["item"] for cause in entry["reasons"]["because"]} <= SEEN


def test_the_control_group_gets_trending_items_that_it_has_not_seen(start):
    shop = start(control_share=0.5).fill()
    trending, arms = shop.items("/v1/trending?k=24"), set()
    for user in (f"visitor-{n}" for n in range(30)):
        path = f"/v1/users/{user}/recommendations?k=24"
        answer = shop.get(path)
        control = answer["variant"] == "trending"
        arms.add(control)
        assert answer["source"] == ("trending" if control else "personal")
        seen = {event["item"] for event in shop.get(f"/v1/users/{user}/history")["events"]}
        assert {*names(answer)} == {*trending} - seen
        untracked = shop.get(path + "&track=false")
        assert untracked["source"] == "personal" and "list" not in untracked
    assert arms == {True, False}


def test_any_id_works_in_a_path(shop):
    for odd in "a/b", "50%2F", "two words+", "..", "茶?#", "-", "007":
        segment = quote(odd, safe="")
        shop.ok("POST", "/v1/events", {"user": odd, "item": odd})
        for path in f"/v1/users/{segment}/history", f"/v1/users/-/history?id={segment}":
            assert [event["item"] for event in shop.get(path)["events"]] == [odd]
        assert shop.get(f"/v1/users/{segment}/recommendations")["revision"] > 0
        assert shop.ok("PUT", f"/v1/items/{segment}", {"title": "T"})["item"] == odd
