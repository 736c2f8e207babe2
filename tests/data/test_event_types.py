"""What an event's type does to lists."""

import warnings

import numpy as np
import pytest

from headrace import Recommender, Settings
from headrace.arrays import name_key
from headrace.data.event_types import standard_types
from headrace.data.weights import type_weights, weighed
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.settings.event_types import StandardType
from headrace.store.users.memory import MemoryHistories
from headrace.training.timeline import LocalTimeline

START = 1_700_000_000
WEIGHTS = {
    1: "view_item, Product Viewed, ViewContent, detail-page-view, pv, clicks, Play, media-play",
    2: "add_to_cart, AddToCart, ADD TO CART, addtocart, product_added_to_cart, carts, fav, Like",
    3: "transaction, Order Completed, purchase-complete, checkout_completed, buy, orders",
    0: "impression, view_item_list, begin_checkout, remove_from_cart, refund, scroll",
    -1: "thumbsDown",
}


def log(*events, user="ann", start=START):
    """Each is "item type" or "item type value"."""
    fields = [dict(zip(("item", "event", "value"), each.split(), strict=False)) for each in events]
    return [each | {"user": user, "timestamp": start + at} for at, each in enumerate(fields)]


def stored(events, settings):
    store = MemoryHistories()
    store.append(to_events(events, settings), 2 * START * 10**6)
    return store.everything()


def keys(*names):
    return np.array(list(map(name_key, names)), np.uint64)


def shop(*events, **settings):
    recommender = Recommender(Settings(**settings))
    recommender.learn(log("tea view", "mug view", user="bo", start=START - 9) + log(*events))
    return recommender


def listed(recommender, **filters):
    return {entry.item for entry in recommender.recommend("ann", **filters)}


@pytest.mark.parametrize(("weight", "names"), WEIGHTS.items())
def test_a_type_stored_under_a_usual_name_weighs_as_its_standard_type(weight, names):
    assert set(type_weights(keys(*names.split(", ")), Settings())) == {weight}


def test_every_event_has_a_standard_type():
    found = standard_types(keys("pv", "fav", "AddToCart", "buy", "Cancel", "scroll"))
    names = "VIEW LIKE CART PURCHASE REFUND OTHER"
    assert [StandardType(each).name for each in found] == names.split()


@pytest.mark.parametrize("name", ["$add_to_cart", "aDD--to Cart!"])
@pytest.mark.parametrize("time", [START, None])
def test_any_case_and_punctuation_will_do(name, time):
    event = {"user": "ann", "item": "tea", "event": name, "timestamp": time}
    for settings, weight in (Settings(), 2), (Settings(weights={name: 7, "add_to_cart": 5}), 7):
        assert type_weights(to_events([event], settings).kind, settings) == [weight]


def test_a_sites_own_weights_win():
    settings = Settings(weights={"cart": 4, "AddToCart": 5, "add-to-cart": 6, "play": 0, "fav": 9})
    kinds = keys("carts", "AddToCart", "add-to-cart", "Play", "FAV", "like", "view")
    assert type_weights(kinds, settings).tolist() == [4, 5, 6, 0, 9, 4, 1]


@pytest.mark.parametrize(
    ("preset", "name", "fingerprint"),
    [
        (None, "AddToCart", 4561915668026882759),
        (None, "Like", 2824115135862205885),
        (None, "$add_to_cart", 12199730521459728750),
        ("personalize", "Impression", 17755710564837223991),
    ],
)
def test_fingerprints_are_those_of_stored_events(preset, name, fingerprint):
    event = {"USER_ID": "ann", "ITEM_ID": "tea", "EVENT_TYPE": name, "TIMESTAMP": START}
    assert to_events([event], Settings(preset=preset)).fingerprint.tolist() == [fingerprint]


def test_a_repeat_rule_covers_the_other_names_of_its_type():
    recommender = shop("tea pv", "tea buy", repeat_after_days={"purchase": 1})
    assert listed(recommender) == {"mug"}
    recommender.learn(log("mug view", user="cy", start=START + 2 * 86_400))
    assert listed(recommender) == {"tea", "mug"}


@pytest.mark.parametrize("kind", ["impression", "scroll", "click", "refund", "remove_from_cart"])
@pytest.mark.parametrize(
    "settings", [{}, {"rating_scale": (1, 5)}, {"repeat_after_days": {"view": 1}}]
)
def test_a_type_of_no_weight_hides_nothing(kind, settings):
    recommender = shop(f"tea {kind} 1", f"new {kind} 1", weights={"click": 0}, **settings)
    assert listed(recommender) == {"tea", "mug"}
    assert listed(recommender, candidates=["tea", "new"]) == {"tea", "new"}


def test_a_click_after_an_impression_is_the_first_contact():
    events = log("tea impression", "tea click", "tea click")
    replay = LocalTimeline(Engine(Settings()), *stored(events, Settings()))
    assert replay.listable().tolist() == [True, False]


@pytest.mark.parametrize(
    ("events", "weights"),
    [
        ("a view, a cart, a AddToCart, a remove_from_cart", [1, 0, 0, 0]),
        ("a cart, a remove_from_cart, a cart", [0, 0, 2]),
        ("a purchase, a remove_from_cart, b refund", [3, 0, 0]),
        ("a buy, b buy, a buy, a return", [3, 3, 0, 0]),
        ("a buy, a buy, a cancel, a Refund", [0, 0, 0, 0]),
        ("a purchase 12, a cancel 1", [3, 0]),
        ("a purchase 12, a cancel -12", [0, 0]),
        ("a fav, a cart, a unlike", [0, 2, 0]),
    ],
)
def test_an_undoing_takes_back_what_it_names_and_only_for_its_user(events, weights):
    others = log("a cart", "a purchase", "a like", user="al")
    histories, _ = stored(others + log(*events.split(", ")), Settings())
    assert weighed(histories, Settings()).weights.tolist() == [2, 3, 2, *weights]


@pytest.mark.parametrize("undoing", ["tea cart, tea remove_from_cart", "tea order, tea cancel"])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (3000, 0), (0, 3000)])
def test_an_undone_item_may_be_listed_again(undoing, before, after):
    events = *["mug view"] * before, *undoing.split(", "), *["mug view"] * after
    assert "tea" in listed(shop(*events))


def test_a_refund_with_a_weight_of_the_sites_own_undoes_nothing():
    settings = Settings(weights={"refund": -1})
    histories, _ = stored(log("a purchase", "a refund"), settings)
    assert weighed(histories, settings).weights.tolist() == [3, -1]


def test_a_quantity_is_no_dislike():
    recommender = shop("tea purchase 1", "mug add_to_cart 1", rating_scale=(1, 5), repeats=True)
    assert listed(recommender) == {"tea", "mug"}


@pytest.mark.parametrize(
    ("kinds", "warning"),
    [
        ("", "there are no events"),
        ("impression dislike", "no event has a positive weight"),
        ("view vue vue", r"most events weigh nothing: vue \(2\).*`weights`"),
        ("view vue", None),
        ("view impression impression ping ping", None),
    ],
)
def test_a_refit_warns_if_events_weigh_nothing_by_oversight(kinds, warning):
    recommender = Recommender(Settings(weights={"ping": 0}))
    recommender.learn(log(*(f"tea {kind}" for kind in kinds.split())))
    with pytest.warns(match=warning) if warning else warnings.catch_warnings(action="error"):
        recommender.refit()
