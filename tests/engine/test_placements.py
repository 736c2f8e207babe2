"""Each placement, on a phone shop in which most buyers of a phone add its case."""

import numpy as np
import polars as pl
import pytest

from headrace import HeadraceError, Recommender, Settings
from headrace.data.catalog import Listing
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.placements.built_in import LEARNED, PLACEMENTS
from headrace.store.users.memory import MemoryHistories
from headrace_cli.demo.shop import catalogue, simulate

START, DAY, DAYS = 1_700_000_000, 86_400, 120
END = START + DAYS * DAY
PHONES, CASES = ([f"{kind}-{number}" for number in range(8)] for kind in ("phone", "case"))
FOODS = [f"food-{number}" for number in range(30)]
CATALOG = [
    {"item": item, "title": item.title(), "category": item.split("-")[0]}
    for item in PHONES + CASES + FOODS
]


def bought(user, items, second, event="purchase", **fields):
    return [
        {"user": user, "item": item, "timestamp": second, "event": event, **fields}
        for item in items
    ]


def shop_log():
    """Shoppers compare phones and buy one. Regulars buy two foods, each at its own interval."""
    random, rows = np.random.default_rng(0), []
    for user in range(1500):
        second, compared = (
            START + int(random.integers(DAYS * DAY - 9000)),
            random.permutation(8)[:3],
        )
        for step, phone in enumerate(compared):
            rows += bought(f"shopper-{user}", [PHONES[phone]], second + 60 * step, "view")
        chosen = random.choice(compared)
        order = [PHONES[chosen], *[CASES[chosen]] * (random.random() < 0.6)]
        for step, item in enumerate(order):
            rows += bought(f"shopper-{user}", [item], second + 300 + 60 * step)
    for user in range(120):
        for food in random.choice(FOODS, 2, replace=False).tolist():
            gap = int(random.integers(8, 20))
            for day in range(int(random.integers(gap)), DAYS - 1, gap):
                rows += bought(
                    f"regular-{user}", [food], START + day * DAY + int(random.integers(DAY))
                )
    return pl.DataFrame(rows).sort("timestamp")


LOG = shop_log()


@pytest.fixture(scope="module")
def fitted():
    recommender = Recommender(Settings(factors=8))
    recommender.update_catalog(CATALOG)
    recommender.learn(LOG)
    recommender.refit()
    return recommender._engine.state()


@pytest.fixture(params=["learned", "blend"])
def shop(request, fitted):
    recommender = Recommender(Settings(factors=8))
    recommender.learn(LOG)
    if request.param == "learned":
        recommender._engine = Engine.from_state(fitted, recommender.settings)
    recommender.update_catalog(CATALOG)
    return recommender


def items(entries):
    return [entry.item for entry in entries]


def test_refit_learns_a_ranker_for_each_learned_placement(fitted):
    scorers = Engine.from_state(fitted, Settings()).scorers
    assert all(scorers[name].ranker.weights.output.any() for name in LEARNED)


def test_a_list_is_scored_on_its_own_features_alone(fitted):
    scorers = Engine.from_state(fitted, Settings()).scorers
    assert scorers["bestsellers"].ranker.features == ("buyers",)
    assert "overdue" in {*scorers["next-purchase"].ranker.features} - {
        *scorers["for-you"].ranker.features
    }


@pytest.mark.parametrize("phone", range(0, 8, 3))
def test_a_cart_with_a_phone_gets_its_case_and_no_rival(shop, phone):
    listed = items(shop.recommend_after(PHONES[phone], 5, placement="bought-together"))
    assert listed[0] == CASES[phone] and not set(listed) & set(PHONES)
    shop.learn(bought("ann", ["food-1"], END - DAY) + bought("ann", [PHONES[phone]], END, "cart"))
    assert items(shop.recommend("ann", 5, placement="bought-together"))[0] == CASES[phone]
    reasons = shop.explain("ann", CASES[phone], placement="bought-together")
    assert reasons.text == f"often bought with Phone-{phone}"


def test_a_purchase_is_no_heavy_view(shop):
    shop.learn(bought("buyer", ["phone-2"], END) + bought("viewer", ["phone-2"], END, "view"))
    assert items(shop.recommend("buyer"))[0] == "case-2"
    assert sum(item in PHONES for item in items(shop.recommend("viewer", 4))) >= 3


def test_what_is_due_is_bought_again_first(shop):
    for day in range(4):
        shop.learn(bought("ann", ["food-1"], END - (11 + 12 * day) * DAY))
        shop.learn(bought("ann", ["food-2"], END - (1 + 12 * day) * DAY))
    shop.learn(bought("ann", ["food-3"], END - 30 * DAY, "view"))
    assert items(shop.recommend("ann", placement="buy-again")) == ["food-1", "food-2"]
    following = items(shop.recommend("ann", placement="next-purchase"))
    assert following[0] == "food-1" and len(following) == 10
    assert (
        shop.explain("ann", "food-1", placement="buy-again").text
        == "you buy this about every 12 days"
    )
    assert shop.recommend("stranger", placement="buy-again") == []


def test_with_no_purchases_the_next_one_is_what_is_played_again():
    recommender, songs = Recommender(), np.random.default_rng(0).integers(100, size=(60, 40))
    plays = [
        (user, user if at % 2 else song)
        for user in range(60)
        for at, song in enumerate(songs[user])
    ]
    log = pl.DataFrame(plays, ["user", "item"], orient="row").sample(
        fraction=1, shuffle=True, seed=0
    )
    recommender.learn(
        log.with_columns(timestamp=START + 600 * pl.int_range(len(log)), event=pl.lit("play"))
    )
    recommender.refit()
    firsts = [
        items(recommender.recommend(user, 1, placement="next-purchase")) for user in range(60)
    ]
    assert firsts == [[str(user)] for user in range(60)]


def test_order_ids_join_and_part_purchases_whatever_their_pauses():
    recommender = Recommender()
    for user in range(5):
        recommender.learn(bought(user, ["tent"], START, order=f"a{user}"))
        recommender.learn(bought(user, ["pegs"], START + 5000, order=f"a{user}"))
        recommender.learn(bought(user, ["soap"], START + 5001, order=f"b{user}"))
        recommender.learn(
            bought(user, ["tea"], START + DAY) + bought(user, ["mug"], START + DAY + 60)
        )
        recommender.learn(bought(user, ["jam"], START + DAY + 5000))

    def together(item):
        reasons = {
            each: recommender.explain(item, each, placement="bought-together") for each in others
        }
        return [each for each, why in reasons.items() if "orders" in why.signals]

    others = ["pegs", "soap", "mug", "jam"]
    recommender.learn([{"user": item, "item": item, "timestamp": END} for item in ("tent", "tea")])
    assert (together("tent"), together("tea")) == (["pegs"], ["mug"])


def test_bestsellers_count_the_buyers_within_the_window():
    recommender = Recommender()
    for item, buyers, days_ago in ("old", 9, 20), ("new", 4, 2), ("newer", 3, 0), ("gone", 20, 100):
        recommender.learn(
            [row for user in range(buyers) for row in bought(user, [item], END - days_ago * DAY)]
        )
    recommender.learn([row for day in range(5) for row in bought("bot", ["junk"], END - day * DAY)])
    recommender.learn([row for user in range(50) for row in bought(user, ["viewed"], END, "view")])
    month = recommender.recommend(0, placement="bestsellers")
    assert month == [("old", 9), ("new", 4), ("newer", 3), ("junk", 1)]
    assert items(recommender.recommend(0, 2, placement="bestsellers", window="7d")) == [
        "new",
        "newer",
    ]
    assert (
        items(recommender.recommend(0, placement="bestsellers", exclude="old", window=25))[0]
        == "new"
    )
    assert items(recommender.recommend(3, placement="bestsellers", seen="hide")) == [
        "newer",
        "junk",
    ]


def test_latest_goes_by_publication_or_else_by_first_event():
    recommender = Recommender()
    recommender.update_catalog([{"item": "never sold"}])
    recommender.learn(
        [
            {"user": "u", "item": item, "timestamp": START + at * DAY}
            for at, item in enumerate("abc")
        ]
    )
    recommender.refit()
    recommender.update_catalog([{"item": "just added"}, {"item": "c", "published": "2001-01-01"}])
    assert items(recommender.recommend("u", placement="latest")) == ["just added", "b", "a", "c"]


def test_latest_reads_a_stored_date_in_any_form():
    dates = {"a": "Mon, 01 Feb 2021 10:00:00 GMT", "b": 1.62e12, "c": "15.06.2021", "d": "20210701"}
    recommender = Recommender()
    recommender.update_catalog(
        [Listing(item, attributes={"published": dates[item]}) for item in "bdac"]
    )
    assert items(recommender.recommend("u", placement="latest")) == list("dcba")


def test_recently_viewed_is_the_users_own_newest_first_even_if_nobody_else_met_them():
    recommender = Recommender()
    recommender.learn(LOG)
    seen = ["rare", "food-1", "food-2", "food-1", "food-3"]
    recommender.learn(
        [row for at, item in enumerate(seen) for row in bought("ann", [item], END + at, "view")]
    )
    recommender.learn(bought("ann", ["food-3"], END + 9, "dislike"))
    assert items(recommender.recommend("ann", placement="recently-viewed")) == [
        "food-1",
        "food-2",
        "rare",
    ]
    assert "rare" in items(recommender.recommend("ann", placement="next-purchase"))
    assert "rare" not in items(recommender.recommend("stranger", 100))


@pytest.mark.parametrize("placement", ["for-you", "next-purchase", "trending", "latest"])
def test_any_list_hides_keeps_or_holds_only_what_was_seen(shop, placement):
    shop.learn(bought("ann", FOODS[:2], END, "view") + bought("ann", FOODS[2:3], END, "dislike"))
    page = [*FOODS[:5], "unknown"]

    def ranked(seen):
        return sorted(items(shop.recommend("ann", placement=placement, seen=seen, candidates=page)))

    assert ranked("hide") == [*FOODS[3:5], "unknown"]
    assert ranked("keep") == [*FOODS[:2], *FOODS[3:5], "unknown"]
    assert ranked("only") == FOODS[:2]


def test_a_page_to_rank_keeps_every_variant_and_a_seen_one_takes_them_out_of_for_you(shop):
    shop.update_catalog([{"item": item, "group": "shirt"} for item in FOODS[:4]])
    shop.learn(bought("buyer", FOODS[:1], END) + bought("viewer", FOODS[:1], END, "view"))
    assert len(shop.recommend("buyer", 50, candidates=FOODS, seen="keep")) == len(FOODS)
    for user in "buyer", "viewer":
        assert not set(items(shop.recommend(user, 100))) & set(FOODS[:4])


def test_orders_are_learned_from_the_trail_and_survive_a_checkpoint():
    engine, store = Engine(Settings()), MemoryHistories()
    for part in LOG.iter_slices(2000):
        events = to_events(part, Settings())
        engine.learn(
            Updates.unpack(Updates.of(store.append(events, 2**60), events.names, Settings()).pack())
        )
        engine = Engine.from_state(engine.state(), Settings())
    direct = Recommender()
    direct.learn(LOG)
    for placement in PLACEMENTS:
        lists = engine.recommend(store.read(["shopper-1"]), Query(3, placement), direct._clock.now)
        assert items(lists.entries(0)) == items(
            direct.recommend("shopper-1", 3, placement=placement)
        )


def test_two_users_do_not_outweigh_what_others_buy_together(shop):
    def buyers():
        return dict(shop.recommend("stranger", 50, placement="bestsellers"))["food-9"]

    before = buyers()
    for order in range(90):
        lines = ["phone-1", "food-9"], END - order * 7200
        shop.learn(bought("a", *lines) + bought("b", *lines))
    assert items(shop.recommend_after("phone-1", placement="bought-together"))[0] == "case-1"
    assert buyers() <= before + 2


@pytest.mark.parametrize(
    "asked, mend",
    [
        ({"placement": "bestseller"}, "use bestsellers"),
        ({"seen": "no"}, "hide, keep"),
        ({"window": "1y"}, "60 days"),
    ],
)
def test_a_bad_choice_names_the_good_ones(asked, mend):
    with pytest.raises(HeadraceError, match=mend):
        Recommender().recommend("u", **asked)


def test_catalogue_items_that_nobody_has_met_do_not_flood_lists():
    recommender, log = Recommender(), simulate(20_000, users=1500, items=192, seed=2)
    recommender.update_catalog(catalogue())
    recommender.learn(log)
    recommender.refit()
    assert len(met := set(log["item"])) < len(catalogue()) * 0.6
    for placement in "for-you", "next-purchase":
        lists = [recommender.recommend(user, placement=placement) for user in log["user"][-50:]]
        assert max(len(dict(each).keys() - met) for each in lists) <= 2
