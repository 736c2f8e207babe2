"""What `headrace.Recommender` promises, on small and odd data too."""

import numpy as np
import polars as pl
import pytest

from headrace import HeadraceError, Recommender, Settings
from headrace_cli.demo.shop import item_id, simulate


def frame(*rows, start=1_700_000_000):
    """Rows are (user, item) or (user, item, type), a second apart."""
    rows = [(*row, "click")[:3] for row in rows]
    events = pl.DataFrame(rows, ["user", "item", "event"], orient="row")
    return events.with_columns(timestamp=start + pl.int_range(len(rows)))


def items(recommender, user, k=10):
    return [entry.item for entry in recommender.recommend(user, k)]


def two_tastes(users=60):
    """Half of the users read five books of eight, and half hear five songs of eight."""
    random = np.random.default_rng(0)
    return frame(
        *(
            (f"u{user}", f"{'book' if user % 2 else 'song'}{item}")
            for user in range(users)
            for item in random.choice(8, 5, replace=False)
        )
    )


@pytest.fixture(params=["before any refit", "after a refit"])
def shop(request):
    recommender = Recommender()
    recommender.learn(two_tastes())
    if request.param == "after a refit":
        recommender.refit()
    return recommender


LATER = 1_700_001_000


def test_nothing_learned_gives_an_empty_list():
    recommender = Recommender()
    assert recommender.recommend("nobody") == []
    with pytest.warns(match="no events"):
        recommender.refit()
    assert recommender.recommend("nobody") == []


def test_one_click_sets_a_newcomers_taste(shop):
    shop.learn(frame(("reader", "book0"), ("listener", "song0"), start=LATER))
    assert sorted(items(shop, "reader", 7)) == [f"book{n}" for n in range(1, 8)]
    assert sorted(items(shop, "listener", 7)) == [f"song{n}" for n in range(1, 8)]


def test_an_unknown_user_gets_what_is_trending(shop):
    visits = [(f"fan{n}", "hit" if n % 2 else f"song{n // 2 % 8}") for n in range(800)]
    shop.learn(frame(*visits, start=LATER))
    assert items(shop, "stranger")[0] == "hit"


def test_an_item_first_seen_a_second_ago_is_recommended_beside_its_neighbour(shop):
    visits = [(f"fan{n}", item) for n in range(10) for item in ("book0", "sequel")]
    shop.learn(frame(*visits, ("reader", "book0"), start=LATER))
    assert "sequel" in items(shop, "reader", 8)


def test_scores_fall_down_the_list(shop):
    scores = [entry.score for entry in shop.recommend("u1", 11)]
    assert len(scores) == 11
    assert scores == sorted(scores, reverse=True)


def test_a_user_who_has_seen_nearly_everything_gets_a_short_list(shop):
    seen = [f"{kind}{n}" for kind in ("book", "song") for n in range(8)]
    shop.learn(frame(*(("completist", item) for item in seen[:-1]), start=LATER))
    assert items(shop, "completist") == ["song7"]
    shop.learn(frame(("completist", "song7"), start=LATER + 100))
    assert items(shop, "completist") == []


def test_a_list_is_filled_from_beyond_the_trending_items():
    recommender = Recommender()
    rare = [(f"once{n}", f"rare{n}") for n in range(700)]
    popular = [(user, f"hit{n}") for n in range(1500) for user in (f"a{n}", f"b{n}", "avid")]
    recommender.update_catalog([{"item": item} for _, item in rare + popular])
    recommender.learn(frame(*rare, *popular))
    assert len(set(items(recommender, "stranger", 2000))) == 2000
    assert sorted(items(recommender, "avid", 1000)) == sorted(item for _, item in rare)


def test_a_dislike_removes_the_item_and_does_not_attract_its_neighbours(shop):
    shop.learn(frame(("u", "song0"), ("u", "book0"), ("u", "book0", "dislike"), start=LATER))
    found = items(shop, "u", 20)
    assert "book0" not in found
    assert sorted(found[:7]) == [f"song{n}" for n in range(1, 8)]


def test_repeats_let_seen_items_back_but_not_disliked_ones():
    recommender = Recommender(Settings(repeats=True))
    recommender.learn(two_tastes())
    recommender.learn(frame(("u", "song0"), ("u", "song1"), ("u", "song1", "dislike"), start=LATER))
    assert "song0" in items(recommender, "u", 20)
    assert "song1" not in items(recommender, "u", 20)


def test_an_event_of_unknown_type_hides_nothing_and_teaches_nothing(shop):
    before = items(shop, "stranger", 20)
    shop.learn(frame(("u", "book0", "wave"), ("u", "ghost", "wave"), start=LATER))
    assert set(items(shop, "u", 20)) == set(before)


def test_one_users_repeats_count_for_less_than_a_few_other_users(shop):
    spam = [("bot", "spam")] * 5000
    for hour in range(4):
        shop.learn(frame((f"fan{hour}", "hit"), start=LATER + 3600 * hour))
    shop.learn(frame(*spam, start=LATER + 3600 * 4))
    found = items(shop, "stranger", 20)
    assert "hit" in found and "spam" not in found


def test_learning_the_same_events_again_changes_nothing(shop):
    before = shop.recommend("u1")
    shop.learn(two_tastes())
    assert shop.recommend("u1") == before


def test_a_single_user_gets_no_padding_and_strangers_get_their_items():
    recommender = Recommender()
    recommender.learn(frame(*(("only", f"item{n}") for n in range(10))))
    recommender.refit()
    assert items(recommender, "only") == []
    assert sorted(items(recommender, "stranger")) == [f"item{n}" for n in range(10)]


def test_the_same_seed_gives_the_same_lists():
    twins = Recommender(), Recommender()
    for recommender in twins:
        recommender.learn(two_tastes(1000))
        recommender.refit()
    assert twins[0].recommend("u1") == twins[1].recommend("u1")


@pytest.mark.parametrize("k", [0, -1, 10**9])
def test_an_impossible_k_is_refused(shop, k):
    with pytest.raises(HeadraceError, match="ask for between 1 and"):
        shop.recommend("u1", k)


def test_a_backlog_that_is_learned_partition_by_partition_still_gives_personal_lists():
    log, recommender = simulate(20_000, end=1_700_000_000), Recommender()
    recommender.learn(log[:18_000])
    recommender.refit()
    late = log[18_000:].with_columns(partition=pl.col("user").hash() % 12)
    for partition in late.partition_by("partition", include_key=False):
        recommender.learn(partition)
    tent, sleeping_bags = item_id(2), set(map(item_id, range(8, 16)))
    recommender.learn([{"user": "new", "item": tent, "timestamp": 1_700_000_010}])
    assert sleeping_bags & set(items(recommender, "new", 5))
