"""Candidates that come with a search engine's scores."""

import pytest

from headrace import Recommender
from headrace.errors import HeadraceError
from headrace.settings import Settings

TEAS, SAWS = ([f"{kind}-{n}" for n in range(8)] for kind in ("tea", "saw"))


@pytest.fixture(scope="module")
def shop():
    shop = Recommender(Settings(per_category=1))
    listings = [{"item": item, "category": item[:3]} for item in TEAS + SAWS]
    listings += [{"item": f"shirt-{size}", "group": "shirt"} for size in "SML"]
    shop.update_catalog([*listings, {"item": "gone", "hidden": True}])
    events = [
        {"user": f"fan-{user}", "item": (TEAS if user % 2 else SAWS)[(user // 2 + step) % 8]}
        for user in range(48)
        for step in range(3)
    ]
    events += [{"user": "ann", "item": item} for item in TEAS[:2]]
    events += [{"user": "ann", "item": item, "event": "dislike"} for item in ("saw-7", "unlisted")]
    shop.learn(events)
    return shop


def search(shop, scores, **options):
    found = shop.recommend("ann", candidates=list(scores), scores=scores.values(), **options)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    return [each.item for each in found]


@pytest.mark.parametrize(("times", "plus"), [(1, 0), (0.01, 0.8), (3, -100), (1e307, -5e307)])
def test_taste_reorders_close_matches_and_not_clearly_better_ones_on_any_scale(shop, times, plus):
    scores = {"saw-3": 9.1, "tea-2": 9.0, "saw-4": 6.0, "tea-3": 2.4}
    scores = {item: score * times + plus for item, score in scores.items()}
    assert search(shop, scores) == ["tea-2", "saw-3", "saw-4", "tea-3"]
    assert search(shop, scores, personal=0) == list(scores)
    assert {*search(shop, scores, personal=1)[:2]} == {"tea-2", "tea-3"}


def test_equal_scores_leave_the_order_to_taste(shop):
    scores = dict.fromkeys(["new", "saw-3", "tea-2"], -1)
    assert search(shop, scores) == ["tea-2", "saw-3", "new"]
    assert search(shop, scores, personal=0) == list(scores)


def test_unknown_ids_and_variants_each_keep_their_own_relevance(shop):
    scores = {"new": 50, "shirt-L": 40, "tea-2": 20, "other": 10, "shirt-S": -10}
    assert search(shop, dict(reversed(scores.items()))) == list(scores)
    assert search(shop, scores, k=2) == ["new", "shirt-L"]


def test_a_search_loses_only_hidden_items_unless_the_caller_asks(shop):
    scores = {item: -at for at, item in enumerate([*SAWS, *TEAS, "unlisted", "new", "gone"])}
    kept = scores.keys() - {"gone"}
    assert {*search(shop, scores)} == kept
    assert kept - {*search(shop, scores, seen="hide")} == {*TEAS[:2], "saw-7", "unlisted"}
    assert kept - {*search(shop, scores, exclude=["saw-7", "new"])} == {"saw-7", "new"}
    assert {*search(shop, scores, categories="saw")} == {*SAWS}
    assert search(shop, scores, per_category=1, personal=0) == ["saw-0", "tea-0", "unlisted", "new"]


def test_a_pin_keeps_its_position_in_a_search(shop):
    shop.set_placement("search", {"pins": [{"item": "saw-1", "position": 2}]})
    scores = {"new": 9, "tea-2": 5, "saw-1": 1}
    assert search(shop, scores, placement="search") == ["new", "saw-1", "tea-2"]


def test_wrong_scores_are_refused(shop):
    for wrong, cause in [
        ({"scores": [1]}, "1 scores for 2 items"),
        ({"scores": [1, float("nan")]}, "finite"),
        ({"scores": [1, 2], "personal": 2}, "from 0 to 1"),
        ({"scores": [1, 2], "k": 0}, "k is 0"),
    ]:
        with pytest.raises(HeadraceError, match=cause):
            shop.recommend("ann", candidates=TEAS[:2], **wrong)
