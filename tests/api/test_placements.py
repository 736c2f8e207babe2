import time

import pytest

from headrace.outcomes.attribution import read_list_id
from headrace.placements.built_in import PLACEMENTS
from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring.monitor import Monitor

READ, HISTORY, WRITE = (f"{use}-key-0123456789" for use in ("read", "history", "write"))
KEYS = {"api_read_key": READ, "api_history_key": HISTORY, "api_write_key": WRITE}
ANN = "/v1/users/ann/recommendations"
ITEMS = ["phone", "case", "tea", "mug", "kettle", "sofa"]
DAY = 86_400


def names(answer):
    return [entry["item"] for entry in answer["items"]]


def trade(api, key=None):
    """Phones sell with cases, and sofas sold best ten days ago. Ann is a customer."""
    now = int(time.time())
    orders = [(["sofa"], 10 * DAY)] * 12 + [(["phone", "case"], 9000)] * 8
    orders += [(["tea", "mug"], 9000)] * 4 + [(["kettle"], 9000)] * 3
    events = [
        {"user": f"buyer-{n}", "item": item, "event": "purchase", "timestamp": now - ago + n}
        for n, (items, ago) in enumerate(orders)
        for item in items
    ]
    own = [("tea", "purchase", 8000), ("kettle", "view", 60), ("phone", "cart", 30)]
    events += [{"user": "ann", "item": i, "event": e, "timestamp": now - ago} for i, e, ago in own]
    api.ok("POST", "/v1/events", events, key=key)
    api.until(lambda: len(api.items("/v1/trending", key=key)) == len(ITEMS))
    return api


def ways_to_name_ann(**options):
    query = "&".join(f"{name}={value}".lower() for name, value in options.items())
    return [
        ("GET", f"{ANN}?{query}"),
        ("GET", f"/v1/users/-/recommendations?id=ann&track=false&{query}"),
        ("POST", "/v1/batch", {"users": ["ann"], **options}),
        ("POST", "/v1/rank", {"user": "ann", "items": ITEMS, **options}),
    ]


def only_list(answer):
    return answer["lists"][0] if "lists" in answer else answer


def test_each_placement_gives_its_items_and_names_its_source_on_every_route(start):
    api = trade(start())
    expected = {"buy-again": ["tea"], "recently-viewed": ["phone", "kettle", "tea"]}
    for placement in PLACEMENTS:
        for request in ways_to_name_ann(placement=placement):
            answer = only_list(api.ok(*request))
            assert answer["source"] == ("personal" if placement == "for-you" else placement)
            assert names(answer) == expected.get(placement, names(answer)) != []
    assert api.items(ANN + "?placement=bought-together")[0] == "case"
    assert {*api.items(ANN + "?placement=next-purchase")} >= {"phone", "tea"}
    assert {*api.items(ANN + "?seen=only")} == {"phone", "kettle", "tea"}

    path = "/v1/users/stranger/recommendations?placement="
    sources = {placement: api.get(path + placement)["source"] for placement in PLACEMENTS}
    own_name = {"similar", "buy-again", "recently-viewed", "bestsellers", "latest"}
    assert sources == {each: each if each in own_name else "trending" for each in PLACEMENTS}


def test_lists_that_need_no_user_are_one_get_with_the_read_key_and_page(start):
    api = trade(start(**KEYS), WRITE)
    path = "/v1/recommendations?explain=true&placement="
    assert api.items(path + "bestsellers", key=READ)[0] == "sofa"
    for window in "7", "7d", "36h":
        assert {*api.items(f"{path}bestsellers&window={window}", key=READ)} == {*ITEMS} - {"sofa"}
    recent = {"placement": "bestsellers", "window": 7}
    assert "sofa" not in api.items("/v1/recommendations", recent, key=READ)
    assert api.items(path + "latest", key=READ)[-1] == "sofa"

    together = api.get(path + "bought-together&items=phone&items=kettle", key=READ)
    assert names(together)[0] == "case" and not {"phone", "kettle"} & {*names(together)}
    assert together["items"][0]["reasons"]["text"] == "often bought with phone"

    first = api.get(path + "bestsellers&k=3", key=READ)
    rest = api.items(f"{path}bestsellers&k=3&cursor={first['cursor']}", key=READ)
    assert sorted(names(first) + rest) == sorted(ITEMS)
    assert first["items"][0]["reasons"]["text"] == "a best seller"


def test_with_keep_rank_returns_every_candidate_that_is_not_hidden(start):
    api = trade(start(per_category=1))
    listings = [{"item": item, "group": "all", "categories": ["all"]} for item in ITEMS]
    api.ok("POST", "/v1/items", [*listings, {"item": "sofa", "hidden": True}])
    api.until(lambda: len(api.items("/v1/trending")) == 1)
    page = {"user": "ann", "items": [*ITEMS, "unheard-of"], "seen": "keep"}
    for placement in "for-you", "next-purchase", "trending", "bestsellers", "latest":
        ranked = api.items("/v1/rank", page | {"placement": placement})
        assert sorted(ranked) == sorted({*page["items"]} - {"sofa"})


def test_a_bad_placement_seen_or_window_is_a_400_that_names_the_mend(start):
    api = start()
    bad = [
        ("placement", "bestseller", "use bestsellers"),
        ("placement", "", "use for-you"),
        ("seen", "show", "hide, keep or only"),
        *(("window", window, "up to 60 days") for window in (0, 61, "nan", "week", "")),
    ]
    for field, value, mend in bad:
        anonymous = [
            ("GET", f"/v1/{path}?{field}={value}")
            for path in ("recommendations", "trending", "items/tea/similar")
        ]
        for request in *anonymous, *ways_to_name_ann(**{field: value}):
            code, answer = api.call(*request)
            assert (code, answer["error"]["field"]) == (400, field)
            assert mend in answer["error"]["message"]


def test_the_read_key_gets_no_list_that_tells_more_of_a_named_user(start):
    api = trade(start(**KEYS), WRITE)
    for placement in PLACEMENTS:
        for seen in {}, *({"seen": each} for each in ("hide", "keep", "only")):
            is_plain = placement in ("for-you", "trending") and not seen
            for request in ways_to_name_ann(placement=placement, **seen):
                assert api.call(*request, key=READ)[0] == (200 if is_plain else 403)
            api.ok(*request, key=HISTORY)
    refusal = api.call("GET", ANN + "?seen=keep", key=READ)
    assert "api_history_key" in refusal[1]["error"]["message"]
    assert refusal == api.call("GET", "/v1/users/stranger/recommendations?seen=keep", key=READ)


@pytest.mark.parametrize("repeats", [False, True])
def test_the_read_keys_reasons_name_no_item_and_no_signal_of_the_users_own(start, repeats):
    api = trade(start(repeats=repeats, **KEYS), WRITE)
    for request in ways_to_name_ann(explain=True):
        full, plain = (only_list(api.ok(*request, key=key))["items"] for key in (HISTORY, READ))
        (case,) = (entry["reasons"] for entry in full if entry["item"] == "case")
        assert "phone" in case["text"] and "covisitation" in case["signals"] and case["because"]
        for entry in plain:
            text, signals, because = entry["reasons"].values()
            assert text in ("recommended for you", "popular now", "") and not because
            assert next(iter(signals)) == "personal"
            assert signals.keys() <= {"personal", "trend", "age", "base"}
            assert sum(signals.values()) == pytest.approx(entry["score"], abs=1e-3)


def test_no_keys_reasons_give_a_hidden_items_title(start):
    api = trade(start(**KEYS), WRITE)
    api.ok("PUT", "/v1/items/phone", {"title": "Prototype", "hidden": True}, key=WRITE)
    api.until(lambda: "phone" not in api.items("/v1/trending", key=READ))
    cart = "/v1/recommendations?items=phone&"
    for path, key in (cart, READ), (cart, WRITE), (ANN + "?", HISTORY), (ANN + "?", WRITE):
        path += "placement=bought-together&explain=true"
        assert "Prototype" not in str(api.get(path, key=key))


def test_only_for_you_has_a_control_group_and_counts_toward_cold_start(start, settings):
    monitor = Monitor(settings)
    api = trade(start(monitor, control_share=0.5))
    buyers = [f"buyer-{n}" for n in range(12, 20)]
    personal = 0
    for user in buyers:
        path = f"/v1/users/{user}/recommendations"
        for options in "placement=buy-again", "placement=next-purchase", "seen=only":
            answer = api.get(f"{path}?{options}")
            assert {*names(answer)} >= {"phone", "case"}
            assert not read_list_id(answer["list"]).experiment
        personal += api.get(path)["variant"] == "for-you"
    api.get("/v1/users/stranger/recommendations?placement=buy-again")
    served = {
        labels[1]: value
        for name, labels, value in monitor.readings()
        if name == "lists_total" and labels[0] == "served"
    }
    assert served == {"personal": personal, "trending": 0}


def test_without_redis_a_list_of_own_items_is_empty_and_the_charts_go_on(start):
    with LocalRedis() as redis:
        api = trade(start(redis_url=redis.url))
    expected = {
        "buy-again": ("buy-again", 0),
        "next-purchase": ("trending", 6),
        "bestsellers": ("bestsellers", 6),
    }
    for placement, (source, length) in expected.items():
        answer = api.get(f"{ANN}?placement={placement}")
        assert (answer["source"], len(answer["items"]), answer["degraded"]) == (
            source,
            length,
            True,
        )
