"""An experiment's life, from its start to its end."""

import pytest

from headrace.outcomes.attribution import read_list_id
from headrace.store.store import Store

USERS = [f"visitor-{n}" for n in range(40)]
HALF = [{"placement": "new", "share": 0.5}]


def save(api, name, **rules):
    return api.ok("PUT", f"/v1/placements/{name}", rules)


def lists(api, placement="home"):
    return api.ok("POST", "/v1/batch", {"users": USERS, "placement": placement, "k": 30})["lists"]


def groups(api, placement="home"):
    return [answer.get("variant") for answer in lists(api, placement)]


def number(api):
    return read_list_id(lists(api)[0]["list"]).experiment


def on_record(api):
    with Store.open(api.settings) as store:
        return store.placements.read().experiments


@pytest.fixture
def site(shop):
    save(shop, "new", base="trending")
    save(shop, "home", variants=HALF, per_category=20)
    return shop


def test_other_rules_or_another_start_make_a_new_experiment_and_the_old_keeps_its_rules(site):
    numbers, first = [number(site)], groups(site)
    save(site, "unrelated")
    save(site, "new", base="trending", public=True)
    assert (number(site), groups(site)) == (numbers[0], first)
    for name, rules in [
        ("new", {"base": "latest"}),
        ("home", {"variants": HALF}),
        ("home", {}),
        ("home", {"variants": HALF}),
    ]:
        save(site, name, **rules)
        numbers.append(number(site))
    assert numbers.pop(3) == 0 and len(set(numbers)) == 4 and groups(site) != first
    record = on_record(site)
    assert [each.number for each in record] == numbers
    assert [bool(each.end) for each in record] == [True, True, True, False]
    tested = [(each.rules[0].per_category, each.rules[1].base) for each in record]
    assert tested == [(20, "trending"), (20, "latest"), (None, "latest"), (None, "latest")]


def test_every_server_follows_a_control_share_until_it_is_ended(start):
    first = start(control_share=0.5).fill()
    split = groups(first, "for-you")
    assert set(split) == {"for-you", "trending"}
    for other in start(), start(control_share=0.5):
        assert groups(other, "for-you") == split
    assert [each.end for each in on_record(first)] == [0]
    end = "POST", "/v1/placements/for-you/end"
    assert first.refusal(*end, {"keep": "trending"}) == (400, "keep")
    other.ok(*end, {"keep": "for-you"})
    first.until(lambda: set(groups(first, "for-you")) == {None})


@pytest.mark.parametrize(
    ("keep", "base", "per_category"), [("new", "trending", None), ("home", "for-you", 20)]
)
def test_one_call_ends_an_experiment_and_keeps_either_rules(site, keep, base, per_category):
    end, running = ("POST", "/v1/placements/home/end"), number(site)
    assert site.refusal(*end, {"keep": "latest"}) == (400, "keep")
    assert site.refusal(*end, {"keep": keep, "number": running + 1}) == (409, "number")
    site.ok(*end, {"keep": keep, "number": running})
    saved = site.get("/v1/placements/home")
    assert (saved["base"], saved["per_category"], saved["variants"]) == (base, per_category, [])
    assert set(groups(site)) == {None}
    assert [(each.number, each.kept) for each in on_record(site)] == [(running, keep)]
    assert site.refusal(*end, {"keep": keep}) == (409, "name")


def test_a_placements_filter_reaches_every_group_and_outlasts_the_experiment(site):
    def listed():
        found = {}
        for answer in lists(site):
            found.setdefault(answer.get("variant"), set()).update(
                e["item"] for e in answer["items"]
            )
        return found

    site.ok("POST", "/v1/items", [{"item": f"tea-{n}"} for n in range(4)])
    pin = {"item": "tea-0", "position": 1, "always": True}
    save(site, "new", base="trending", filter="item != 'tea-1'", pins=[pin])
    variants = [{"placement": name, "share": 0.33} for name in ("new", "trending")]
    save(site, "home", variants=variants, filter="item != 'tea-0'")
    rest = {"tea-2", "tea-3"}
    assert listed() == {"home": rest | {"tea-1"}, "trending": rest | {"tea-1"}, "new": rest}
    site.ok("POST", "/v1/placements/home/end", {"keep": "new"})
    assert listed() == {None: rest}
