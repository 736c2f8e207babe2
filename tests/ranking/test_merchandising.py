import math

import msgspec
import pytest

from engine.shelves import ITEMS, NOW, Shop, listing
from headrace import HeadraceError
from headrace.data.histories import visit
from headrace.data.query import Query
from headrace.placements.definition import Boost, Pin, SitePlacement
from headrace.ranking.item_cap import ItemCap

SECONDS = NOW / 1e6


@pytest.fixture
def shop():
    shop = Shop()
    shop.put(listing(i, attributes={"price": str(i), "lot": float(i % 50)}) for i in range(ITEMS))
    return shop


def test_a_filtered_list_is_full_if_enough_items_pass(shop):
    shop.put(listing(i, attributes={"price": str(i)}) for i in range(ITEMS, 3000))
    for least in 390, 2990:
        items = shop.items(filters=(f"price >= {least}", "category != 'tea'"), k=7)
        assert len(items) == 7
        assert all(item >= least and item % 4 for item in items)


def test_each_user_of_a_batch_has_their_own_item_in_hand(shop):
    users, query = ["0", "1", "2"], Query(filters=("lot = item.lot",))
    histories = shop.store.read(users)
    lists = shop.engine.recommend(histories, query, NOW)
    for at in range(len(users)):
        (row,) = shop.engine.items.rows(histories.of_user(at).item[-1:])
        lots = {int(entry.item) % 50 for entry in lists.entries(at)}
        assert lots == {int(shop.engine.names[row]) % 50}


def test_an_item_is_listed_only_from_its_available_time(shop):
    first = shop.items()[0]
    shop.put([listing(first, available_from=SECONDS + 60)])
    for query in {}, {"filters": (f"item = {first}",)}, {"pins": (Pin(str(first), 1),)}:
        assert first not in shop.items(**query)
        assert first in shop.items(now=NOW + 60 * 10**6, **query)


def test_a_boost_multiplies_an_items_chance_and_is_explained(shop):
    plain = dict(shop.entries())
    item = list(plain)[5]
    boosts = Boost(f"item = {item}", 3), Boost(f"price = {item}", 2)
    assert dict(shop.entries(boosts=boosts))[item] == pytest.approx(
        plain[item] + math.log(6), abs=1e-4
    )
    (reasons,) = shop.engine.explain(
        shop.store.read(["0"]), 0, [item], NOW, Query(rules=SitePlacement(boosts=boosts))
    )
    assert sum(reasons.signals.values()) == pytest.approx(plain[item] + math.log(6), abs=1e-3)
    assert "boosted" in reasons.text
    assert item not in dict(shop.entries(boosts=(Boost(f"item = {item}", 1e-4),)))


def test_a_strong_boost_brings_items_that_nothing_retrieves(shop):
    shop.put(listing(i, attributes={"price": str(i)}) for i in range(ITEMS, 6000))
    boosts = (Boost("price IN (1001, 1003)", 1e6),) * 2
    assert set(shop.items(boosts=boosts)[:2]) == {1001, 1003}
    assert 1003 not in shop.items(boosts=boosts, filters=("price != 1003",))


def test_a_boost_multiplies_a_charts_scores(shop):
    plain = shop.entries(placement="latest", k=30)
    boosts = (Boost(f"item = {plain[19].item}", 40),)
    best = shop.entries(placement="latest", boosts=boosts)[0]
    assert best == (plain[19].item, pytest.approx(40 * plain[19].score))


def test_boosts_and_pins_hold_between_their_start_and_end(shop):
    span = {"start": SECONDS + 10, "end": "2024-01-01T00:00+01:00"}
    for rule in (
        {"pins": (Pin("399", 1, **span),)},
        {"boosts": (Boost("item = 399", 1e6, **span),) * 2},
    ):
        for seconds, holds in (SECONDS, False), (SECONDS + 10, True), (1_704_063_600, False):
            assert (shop.items(now=int(seconds * 10**6), **rule)[0] == 399) == holds


def test_a_pin_takes_its_position_and_appears_once(shop):
    plain = shop.items()
    pins = Pin(str(plain[0]), 4), Pin("399", 2), Pin("398", 11)
    entries = shop.entries(pins=pins)
    assert [int(each.item) for each in entries] == [plain[1], 399, plain[2], plain[0], *plain[3:9]]
    assert entries == sorted(entries, key=lambda entry: -entry.score)
    assert shop.items(filters=("price > 398",), pins=pins[1:]) == [399]
    (reasons,) = shop.engine.explain(
        shop.store.read(["0"]), 0, ["399"], NOW, Query(rules=SitePlacement(pins=pins))
    )
    assert reasons.text == "pinned at position 2"


@pytest.mark.parametrize("always", [False, True])
def test_a_pin_obeys_every_filter_and_with_always_still_the_requests(shop, always):
    def is_pinned(own_filter, **request):
        own = SitePlacement(filter=own_filter, pins=(Pin("399", 1, always),))
        query = Query(placement="home", **request).resolved({"home": own})
        return shop.items(**query._asdict())[0] == 399

    assert is_pinned("price > 100", filters=("price > 200",), categories=("wool",))
    assert is_pinned("price < 100") == is_pinned("price < 100", filters=("lot > 9",)) == always
    for own_filter in "", "price > 100":
        assert not is_pinned(own_filter, filters=("price < 300",))
        assert not is_pinned(own_filter, categories=("tea",))
        assert not is_pinned(own_filter, attributes=(("price", "200"),))
    shop.put([listing(399, hidden=True)])
    assert not is_pinned("")


def test_a_pin_meets_a_filter_by_each_users_own_item_in_hand(shop):
    query = Query(filters=("category = item.category",), rules=SitePlacement(pins=(Pin("399", 1),)))
    histories = shop.store.read(["0", "3", "4"])
    capped = ItemCap(shop.engine.site, 1, 3).rank(shop.engine.encode(histories), query, NOW)
    for lists in shop.engine.recommend(histories, query, NOW), capped:
        assert [lists.entries(at)[0].item == "399" for at in range(3)] == [False, True, False]


def test_a_pin_yields_to_hiding_expiry_exclusion_and_the_seen_rule(shop):
    seen = min(shop.seen())
    shop.put([listing(397, hidden=True), listing(398, expires=SECONDS)])
    pins = tuple(Pin(str(item), at) for at, item in enumerate((397, 398, 399, seen), 1))
    assert shop.items(pins=pins, exclude=("399",)) == shop.items(exclude=("399",))
    assert shop.items(pins=pins, seen="keep")[2:4] == [399, seen]
    own = shop.items(pins=pins, placement="recently-viewed")
    assert 399 not in own
    assert own.count(seen) == 1


def test_a_pin_yields_to_a_dislike(shop):
    history, query = (
        shop.engine.encode(visit(["399"], NOW)),
        Query(rules=SitePlacement(pins=(Pin("399", 1),)), seen="keep"),
    )
    for weight in 1, -1:
        history.weight[:] = weight
        assert ("399" in dict(shop.engine.rank(history, query, NOW).entries(0))) == (weight > 0)


def test_a_pins_group_has_no_other_entry(shop):
    first = shop.items()[0]
    shop.put([listing(first, group="g"), listing(399, group="g"), listing(398, group="g")])
    assert {first, 398, 399} & set(shop.items(pins=(Pin("399", 3), Pin("398", 4)))) == {399}


@pytest.mark.parametrize(
    ("definition", "told"),
    [
        ({"base": "for-yuo"}, "'home': base: .* use for-you"),
        ({"boosts": [{"where": "prize < 1", "by": 2}]}, r"boosts\[0\]: .*'price'"),
        ({"boosts": [{"where": "price < 1", "by": 2, "end": "soon"}]}, "'soon' is no time"),
        ({"pins": [{"item": "1", "position": 1, "end": 20270301}]}, "is no time"),
        (
            {"pins": [{"item": "1", "position": 1, "start": "2027-02-01", "end": "2027-01-01"}]},
            "not after",
        ),
        ({"pins": [{"item": "nothing", "position": 1}]}, "no item has the id"),
        ({"pins": [{"item": "1", "position": 1}, {"item": "2", "position": 1}]}, "earlier pin"),
        ({"variants": [{"placement": "latest", "share": 1}]}, "nobody to compare"),
        ({"fields": ["prices"]}, "fields: .*'price'"),
        ({"variants": [{"placement": "gone", "share": 0.5}]}, "no placement named 'gone'"),
        ({"variants": [{"placement": "home", "share": 0.5}]}, "another placement"),
        (
            {"variants": [{"placement": name, "share": 0.6} for name in ("latest", "trending")]},
            "more than 1",
        ),
    ],
)
def test_a_bad_placement_is_refused_with_the_reason(shop, definition, told):
    with pytest.raises(HeadraceError, match=told):
        shop.engine.check_placements({"home": msgspec.convert(definition, SitePlacement)}, ["home"])
