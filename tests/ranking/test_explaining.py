"""Reasons are taken from the real scores."""

import pytest

from engine.shelves import NOW, Shop, listing
from headrace import Recommender
from headrace.data.histories import visit
from headrace.data.lists import Reasons
from headrace.data.query import Query
from headrace.ranking.ranker import Ranker
from headrace_cli.demo.shop import catalogue, item_id, simulate

END, DAY = 1_700_000_000, 86_400
LISTINGS = {each.item: each for each in catalogue()}


@pytest.mark.parametrize("user", ["0", "1", "stranger"])
def test_the_parts_add_up_to_the_score(user):
    shop = Shop()
    assert shop.engine.scorers["for-you"].ranker.weights.output.any()
    shop.put([listing(1000)])
    entries = shop.entries(user, k=40) + shop.entries(user, candidates=("1000",))
    histories = shop.store.read(["7", user])
    reasons = shop.engine.explain(histories, 1, [entry.item for entry in entries], NOW)
    sums = [sum(each.signals.values()) for each in reasons]
    assert sums == pytest.approx([entry.score for entry in entries], abs=1e-4)
    if user == "stranger":
        assert (reasons[0].signals.keys(), reasons[0].because) == ({"trend", "catalog", "base"}, [])
    else:
        assert {"fold_in", "sgd", "covisitation", "trend"} <= reasons[1].signals.keys()
        assert reasons[-1].signals.keys() <= {"content", "catalog", "base"}


def test_a_similar_items_parts_add_up_too():
    engine = Shop().engine
    best = engine.similar("2", Query(), NOW).entries(0)[0]
    (reasons,) = engine.explain(visit(["2"], NOW), 0, [best.item], NOW, Query(placement="similar"))
    assert sum(reasons.signals.values()) == pytest.approx(best.score, abs=1e-4)
    assert [item for item, _ in reasons.because] == ["2"]


def test_an_entry_is_put_down_to_the_users_item_of_its_own_aisle():
    reasons = Shop().engine.explain(visit(["4", "5", "6"], NOW), 0, ["0", "1", "2"], NOW)
    assert [each.because[0][0] for each in reasons] == ["4", "5", "6"]


@pytest.mark.parametrize("withheld", [{"hidden": True}, {"available_from": NOW / 1e6 + 60}])
def test_no_reason_names_a_withheld_item_and_the_next_cause_takes_its_place(withheld):
    shop = Shop()

    def reasons():
        return shop.engine.explain(visit(["4", "8", "5"], NOW), 0, ["0"], NOW)[0]

    first = reasons().because[0][0]
    shop.put([listing(int(first), **withheld)])
    (other,) = {"4", "8"} - {first}
    assert [item for item, _ in reasons().because] == [other]
    assert reasons().text.endswith(f"tea no. {other}")


def test_an_item_with_no_score_has_no_reasons():
    reasons = Shop().engine.explain(visit(["4"], NOW), 0, ["unknown", "4"], NOW)
    assert reasons == [Reasons({}, [])] * 2


def site_before_a_refit():
    site = Recommender()
    site.update_catalog(catalogue()[:192])
    site.learn(simulate(20_000, users=1500, items=192, end=END))
    return site


@pytest.fixture(scope="module")
def site():
    """The demo's shop, with learned rankers."""
    site = site_before_a_refit()
    site.refit()
    return site


def meet(site, user, items, event="click", at=END):
    times = range(at - 10 * len(items), at, 10)
    rows = zip(items, times, strict=True)
    site.learn([{"user": user, "item": i, "timestamp": t, "event": event} for i, t in rows])


def explained(site, user, k=10, **filters):
    entries = site.recommend(user, k, **filters)
    return {entry.item: site.explain(user, entry.item, **filters) for entry in entries}


def test_a_camping_entry_is_not_put_down_to_a_coffee_grinder(site):
    camping = 0
    for brand in range(8):
        walk = [item_id(8 * product + brand) for product in (0, 1, 2, 7)]
        meet(site, f"camper-{brand}", walk)
        for item, reasons in explained(site, f"camper-{brand}").items():
            if reasons.because:
                cause, entry = LISTINGS[reasons.because[0][0]], LISTINGS[item]
                if cause.categories != entry.categories:
                    assert entry.categories != ("Camping",)
                    assert cause.attributes["brand"] == entry.attributes["brand"]
                assert reasons.text.endswith(cause.title)
                camping += cause.categories == ("Camping",)
    assert camping >= 8


def test_an_entry_that_is_there_for_its_trend_says_so():
    site, fad = site_before_a_refit(), item_id(190)
    fans = [{"user": f"fan-{n}", "item": fad, "timestamp": END + 1800 * n} for n in range(150)]
    site.learn(fans)
    meet(site, "camper", [item_id(2)])
    for user in "camper", "stranger":
        reasons = explained(site, user)[fad]
        assert (reasons.text, reasons.because, reasons.is_personal) == ("popular now", [], False)


def test_what_completes_a_cart_names_the_item_that_it_is_bought_with():
    site = site_before_a_refit()
    meet(site, "buyer", [item_id(0), item_id(48)], "cart")
    found = explained(site, "buyer", placement="bought-together")
    assert found[item_id(8)].text == "often bought with Alder tent"
    assert found[item_id(56)].text == "often bought with Alder espresso machine"


def test_what_is_bought_again_tells_of_the_users_own_purchases(site):
    beans, tent = item_id(64), item_id(0)
    for days in 36, 24, 12:
        meet(site, "regular", [beans], "purchase", END - days * DAY)
    meet(site, "regular", [tent], "purchase", END - 20 * DAY)
    found = explained(site, "regular", placement="buy-again")
    assert {item: (each.text, each.is_personal) for item, each in found.items()} == {
        beans: ("you buy this about every 12 days", True),
        tent: ("you have bought it before", True),
    }


def test_no_people_are_said_to_like_an_item_that_has_no_events():
    shop = Shop()
    shop.put([listing(1000), listing(1004)])
    for seen, entry in ("1000", "1004"), ("1000", "4"), ("4", "1000"):
        for query in Query(), Query(placement="similar"):
            (reasons,) = shop.engine.explain(visit([seen], NOW), 0, [entry], NOW, query)
            assert reasons.text.startswith("related to") or not reasons.is_personal


def test_a_new_item_is_put_down_to_the_users_item_that_it_resembles():
    shop = Shop()
    shop.put([listing(1000)])
    (reasons,) = shop.engine.explain(visit(["4", "5"], NOW), 0, ["1000"], NOW)
    assert reasons.text == "related to tea no. 4"


def test_popularity_is_no_reason_where_it_lowers_the_score():
    engine = Shop().engine
    engine.scorers.use("for-you", Ranker.linear({"trend_3": -1}))
    (reasons,) = engine.explain(visit([], NOW), 0, ["0"], NOW)
    assert reasons.signals["trend"] < 0
    assert reasons.text == ""
