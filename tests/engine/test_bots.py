"""A few users cannot take over what is learned, whatever they send."""

from collections import Counter
from copy import deepcopy
from functools import cache

import numpy as np
import polars as pl
import pytest

from headrace import Recommender, Settings
from headrace.data.counts import SLOWEST, log_counts
from headrace.data.histories import RECENT
from headrace.data.query import Query
from headrace.data.updates import Purged, Updates, blank_columns
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.timeline import LONGEST_HISTORY, LocalTimeline
from headrace_cli.demo.shop import simulate

END = 1_700_000_000
LOG = simulate(events=16_000, users=3_000, end=END)
USERS = LOG["user"].reverse().unique(maintain_order=True)[:400].to_list()
BY_POPULARITY = LOG["item"].value_counts().sort("count", "item", descending=True)["item"].to_list()
REGULARS = LOG[:4000].filter(pl.len().over("user") > 8)["user"].unique().sort().to_list()
JUNK, RARE = [f"junk-{number}" for number in range(10)], BY_POPULARITY[-10:]


def site_with(catalog):
    recommender = Recommender()
    recommender.update_catalog([{"item": item} for item in catalog])
    recommender.learn(LOG)
    recommender.refit()
    return recommender


@cache
def fitted_state():
    return site_with([])._engine.state()


def site():
    """A copy of one site with no catalogue."""
    recommender = Recommender()
    recommender.learn(LOG)
    recommender._engine = Engine.from_state(deepcopy(fitted_state()), recommender.settings)
    return recommender


def purchases(visits, start=END):
    rows = [(f"fake-{user}", item) for user, items in enumerate(visits) for item in items]
    frame = pl.DataFrame(rows, ["user", "item"], orient="row")
    return frame.with_columns(timestamp=start + pl.int_range(len(rows)), event=pl.lit("purchase"))


def lists_of(recommender):
    return {user: set(dict(recommender.recommend(user))) for user in [*USERS, "stranger"]}


def reached(recommender, items):
    return any(listed & set(items) for listed in lists_of(recommender).values())


def woven(items):
    return [each for at, top in enumerate(BY_POPULARITY[:100]) for each in (top, items[at % 10])]


@pytest.mark.parametrize("visit", [list, lambda items: items * 50, woven])
def test_two_users_put_invented_ids_in_no_list_and_a_real_item_in_one_of_twenty(visit):
    recommender = site()
    before = lists_of(recommender)
    recommender.learn(purchases([visit(JUNK) + visit(RARE)] * 2))
    after = lists_of(recommender)
    gained = Counter(item for user in after for item in after[user] - before[user])
    assert not gained.keys() & set(JUNK)
    assert np.mean([gained[item] for item in RARE]) <= len(USERS) / 20


def test_invented_ids_stay_out_after_a_refit_and_out_of_exploration():
    recommender = site()
    recommender.learn(purchases([woven(JUNK)] * 2))
    recommender.refit()
    assert not reached(recommender, JUNK)
    engine, stranger = recommender._engine, recommender._histories.read(["stranger"] * 500)
    lists = engine.recommend(stranger, [Query(explore=True)] * 500, END * 10**6)
    assert not {engine.names[row] for row in lists.rows.ravel()} & set(JUNK)


def test_a_few_new_ids_in_a_rush_do_not_verify_an_invented_id():
    recommender = site()
    recommender.learn(purchases([["junk"]] * 6))
    assert not reached(recommender, ["junk"])


def test_one_user_is_one_person_however_they_repeat_an_item():
    recommender, types = site(), ["refund", *["impression"] * RECENT, "purchase"] * 4
    frame = purchases([["junk"] * len(types)]).with_columns(event=pl.Series(types))
    for part in frame.iter_slices(len(types) // 4):
        recommender.learn(part)
    engine = recommender._engine
    assert engine.signals.counts.people[engine.items.rows_of(["junk"])].tolist() == [1]


def test_complete_catalogue_keeps_other_ids_out_and_a_partial_one_does_not():
    crowd = purchases([[JUNK[user % 10]] for user in range(300)])
    complete, partial = site_with(BY_POPULARITY), site_with(BY_POPULARITY[:3])
    for recommender in complete, partial:
        recommender.learn(crowd)
    assert not reached(complete, JUNK) and reached(partial, JUNK)
    assert [entry.item for entry in complete.recommend(USERS[0], candidates=JUNK[0])] == JUNK[:1]
    complete.update_catalog([{"item": item} for item in JUNK])
    assert reached(complete, JUNK)


def test_what_a_complete_catalogue_lacks_is_listed_for_its_buyer_and_as_a_crowds_best_seller():
    recommender = site_with(BY_POPULARITY)

    def listed(user, placement):
        return {*dict(recommender.recommend(user, 1000, placement=placement))} & {"gift", "junk"}

    recommender.learn(purchases([["gift", "junk"]] * 10 + [["gift"]] * 11))
    for placement in "recently-viewed", "buy-again":
        assert listed("fake-0", placement) == {"gift", "junk"}
        assert not listed(USERS[0], placement)
    assert listed(USERS[0], "bestsellers") == {"gift"}
    assert not any(listed(USERS[0], name) for name in ("for-you", "next-purchase", "latest"))


def test_breaking_news_rises_with_ten_established_readers_and_no_refit():
    recommender = site()
    recommender.learn([{"user": user, "item": "news", "timestamp": END} for user in REGULARS[:10]])
    assert "news" in [entry.item for entry in recommender.recommend("stranger")]


@pytest.mark.parametrize("before, after", [(0, 0), (3, 0), (0, 3)])
def test_fifty_new_ids_do_not_push_a_rare_item_whatever_else_they_meet(before, after):
    recommender, item = site(), BY_POPULARITY[-60]
    recommender.learn(purchases([[*BY_POPULARITY[:before], item, *BY_POPULARITY[:after]]] * 50))
    assert np.mean([item in listed for listed in lists_of(recommender).values()]) <= 0.1
    assert item not in dict(recommender.recommend("stranger", placement="trending"))


def test_tiny_site_lists_what_one_person_met():
    recommender = Recommender()
    recommender.learn([{"user": "ann", "item": "tea"}])
    assert [entry.item for entry in recommender.recommend("bo")] == ["tea"]


def test_ids_that_only_a_bot_met_take_little_room_and_none_after_a_refit():
    recommender, ids = site_with(["junk-7"]), [f"junk-{number}" for number in range(19_000)]
    recommender.learn(purchases([ids] * 2))
    assert len(recommender._engine.names) < len(BY_POPULARITY) + RECENT
    recommender.refit()
    assert set(recommender._engine.names) == {*BY_POPULARITY, "junk-7"}


def test_repeats_count_less_and_less_in_any_order_of_time():
    histories, weights = MemoryHistories(), []
    for second in (50, 40, 30, 45):
        events = to_events([{"user": "u", "item": "a", "timestamp": second}], Settings())
        updates = Updates.of(histories.append(events, 2**60), events.names, Settings())
        weights += updates.columns.weight.tolist()
    assert weights == pytest.approx([1, 1 / 4, 1 / 9, 1 / 16])


def test_refit_takes_all_of_a_heavy_user_and_little_of_a_bot():
    user = np.repeat(["heavy", "bot"], [LONGEST_HISTORY, LONGEST_HISTORY + 1])
    number, histories = np.arange(len(user)), MemoryHistories()
    frame = pl.DataFrame({"user": user, "item": number, "timestamp": 10**9 + number})
    histories.append(to_events(frame, Settings()), 2**60)
    replay = LocalTimeline(Engine(Settings()), *histories.everything())
    kept = [*range(LONGEST_HISTORY), *number[-RECENT:]]
    assert sorted(map(int, replay.engine.names)) == kept and len(replay) == len(kept)


def anonymous(visits, start):
    return purchases(visits, start).with_columns(
        pl.col("user") + f"-{start}", event=pl.lit("click")
    )


def count_of(recommender, item):
    engine = recommender._engine
    return 2 ** log_counts(engine.signals.counts, SLOWEST)[engine.items.rows_of([item])[0]]


def test_anonymous_site_bounds_a_burst_and_lets_steady_interest_grow():
    recommender, usual = Recommender(), [[f"item-{number % 100}"] for number in range(1000)]
    recommender.learn(anonymous(usual, END))
    recommender.learn(anonymous([["pushed"]] * 200, END + 1000))
    mixed = [["news"] if at % 5 == 0 else visit for at, visit in enumerate(usual)]
    recommender.learn(anonymous(mixed, END + 2000))
    assert count_of(recommender, "pushed") < 3 and count_of(recommender, "news") > 150


def test_quiet_anonymous_site_counts_every_visitor_who_comes_after_a_pause():
    recommender = Recommender()
    recommender.learn(anonymous([[f"item-{number % 100}"] for number in range(1000)], END))
    for hour in range(1, 21):
        recommender.learn(anonymous([["hit"]], END + 3600 * hour))
    assert count_of(recommender, "hit") == pytest.approx(20, rel=0.01)


def test_shop_of_first_time_buyers_counts_every_sale():
    recommender, sold = Recommender(), {"shirt": 200, "mug": 15, "jeans": 12, "pen": 8}
    recommender.learn(purchases([[item] for item, count in sold.items() for _ in range(count)]))
    assert list(dict(recommender.recommend("stranger", placement="bestsellers"))) == list(sold)


def test_new_ids_that_hide_among_real_traffic_count_in_proportion_to_established_users():
    recommender, random = Recommender(), np.random.default_rng(0)
    users, items = random.integers(0, 50, 6000).astype(str), random.integers(0, 500, 6000)
    times = END + 600 * np.arange(6000)
    log = pl.DataFrame({"user": users, "item": items.astype(str), "timestamp": times})
    fakes = log[3000::60].with_columns(
        user="fake-" + pl.col("timestamp").cast(str), item=pl.lit("x")
    )
    recommender.learn(pl.concat([log, fakes]).with_columns(event=pl.lit("purchase")))
    assert count_of(recommender, "x") < 1
    assert "x" not in dict(recommender.recommend("stranger", 100, placement="bestsellers"))


def test_purge_of_new_ids_takes_no_more_than_they_had_added():
    recommender, item = site(), BY_POPULARITY[50]
    before, events = count_of(recommender, item), to_events(purchases([[item]] * 500), Settings())
    sent = Updates.of(MemoryHistories().append(events, 2**60), events.names, Settings())
    recommender._engine.learn(sent)
    rows = sent.columns
    purged = Purged(rows.item, rows.time, rows.first, rows.bought > 0, rows.newcomer)
    recommender._engine.learn(Updates(blank_columns(0), {}, purged=purged))
    assert before / 5 < count_of(recommender, item) <= before


def test_generation_that_kept_people_waiting_still_serves():
    recommender, state = site(), dict(fitted_state())
    before = lists_of(recommender)
    del state["trend.newcomers"], state["trend.traffic"]
    state["trend.pending"] = np.zeros((len(state["keys"]), 6, 4))
    recommender._engine = Engine.from_state(state, recommender.settings)
    assert lists_of(recommender) == before
