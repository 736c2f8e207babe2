"""What the catalogue adds to lists: likeness, categories that follow, and embeddings."""

import base64

import msgspec
import numpy as np
import pytest

from headrace import HeadraceError, Listing, Recommender
from headrace.data.catalog import Catalog
from headrace.data.counts import count_event, empty_counts
from headrace.data.histories import visit
from headrace.engine import Engine
from headrace.events.edits import to_edit
from headrace.ranking.kernel import ListMode
from headrace.ranking.rules.exploration import Bandit, newness_of
from headrace.ranking.scoring import Scope
from headrace.settings import Settings


def ids(entries):
    return [entry.item for entry in entries]


def features(engine, items, candidates, placement="for-you"):
    scorer, rows = engine.scorers[placement], engine.items.rows_of(candidates)
    found = scorer.feature_rows(engine.encode(visit(items, 0)), Scope(0, ListMode(), given=rows))
    return dict(zip(scorer.ranker.features, found.features.T, strict=True))


def test_likeness_is_the_tf_idf_cosine():
    titles = ["red wool hat", "red wool scarf", "red mug", "blue cotton hat", "saw"]
    catalog, engine = Catalog(), Engine(Settings())
    catalog.update(Listing(title, title) for title in titles)
    engine.use_catalog(catalog)
    words = sorted({*" ".join(titles).split()})
    holds = np.array([[word in title.split() for word in words] for title in titles])
    vectors = holds * np.log2(2 + 5000 / holds.sum(0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = features(engine, titles[:1], titles[1:], "similar")["likeness"]
    assert found == pytest.approx(vectors[1:] @ vectors[0], abs=1e-5)


def test_a_new_item_is_similar_to_its_like_at_once_with_no_refit():
    recommender = Recommender()
    recommender.update_catalog(
        [{"item": i, "title": f"Thing {i}", "category": "things"} for i in range(3000)]
    )
    recommender.update_catalog([{"item": "old", "title": "Enamel camping kettle"}])
    recommender.learn([{"user": user, "item": user % 300} for user in range(3000)])
    recommender.update_catalog([{"item": "new", "title": "Steel camping kettle"}])
    assert ids(recommender.similar("new"))[0] == "old"
    assert ids(recommender.similar("old"))[0] == "new"
    assert recommender.similar("unknown") == []


@pytest.mark.parametrize("placement", ["for-you", "next-purchase", "bought-together"])
def test_content_fills_the_lists_of_a_site_with_no_events(placement):
    recommender, stands = Recommender(), ["Glass cake stand", "Tin cake stand", "Oak cake stand"]
    titles = [*(f"Thing {number}" for number in range(300)), *stands, "Red mug"]
    recommender.update_catalog([{"item": title, "title": title} for title in titles])
    recommender.learn([{"user": "ann", "item": stands[0], "event": "view"}])
    listed = ids(recommender.recommend("ann", 3, placement=placement, exclude=stands[:1]))
    assert set(listed[:2]) == set(stands[1:])


def test_the_categories_that_follow_a_users_own_are_counted_and_retrieved():
    recommender = Recommender(Settings(signals=["ranker"]))
    kinds = "tent", "stove", "sofa"
    recommender.update_catalog(
        [{"item": f"{kind}{i}", "category": kind} for kind in kinds for i in range(40)]
    )
    events = [(i, f"tent{i}", f"{'stove' if i < 6 else 'sofa'}{i}") for i in range(8)]
    recommender.learn(
        [
            {"user": user, "item": item, "timestamp": 10**9 + at}
            for user, *items in events
            for at, item in enumerate(items)
        ]
    )
    engine = recommender._engine
    logs = features(engine, ["tent30"], ["stove30", "sofa30", "tent31"])["follows_last"]
    assert np.exp2(logs) - 0.003 == pytest.approx([0.6, 0.2, 0], abs=0.03)
    scorer = engine.scorers["for-you"]
    rows = scorer.feature_rows(engine.encode(visit(["tent30"], 0)), Scope(0, ListMode())).rows
    assert {f"stove{i}" for i in range(6)} <= {engine.names[row] for row in rows}


@pytest.mark.parametrize("length", [8, 768])
def test_items_with_only_an_embedding_are_similar_by_it(length):
    random = np.random.default_rng(0)
    topics, shared = random.standard_normal((4, length)), 3 * np.ones(length)
    embeddings = shared + topics[np.arange(200) % 4] + 0.1 * random.standard_normal((200, length))
    recommender = Recommender()
    recommender.update_catalog(
        [{"item": i, "embedding": each} for i, each in enumerate(embeddings)]
    )
    assert {int(item) % 4 for item in ids(recommender.similar(1, 20))} == {1}
    recommender.update_catalog([Listing("1", embedding=embeddings[2].tolist())])
    assert {int(item) % 4 for item in ids(recommender.similar(1, 20))} == {2}
    recommender.learn([{"user": "ann", "item": 3}])
    assert {int(item) % 4 for item in ids(recommender.recommend("ann", candidates=range(200)))} == {
        3
    }


def test_an_embedding_is_read_as_people_write_it_and_as_the_api_gives_it():
    packed = np.array([0.5, -1e-3, 2], "<f4").tobytes()
    written = (
        [0.5, -1e-3, 2],
        "[0.5, -0.001, 2]",
        "0.5|-1e-3|2",
        "[ 0.5 -0.001\n 2. ]",
        "{0.5,-0.001,2}",
    )
    for content in *written, base64.b64encode(packed).decode():
        listing = to_edit({"item": "a", "embedding": content}).onto(None)
        assert listing.embedding == packed
    assert to_edit(msgspec.json.decode(msgspec.json.encode(listing))).onto(None) == listing
    for content in (
        "blue",
        "[1, 2, ..., 9]",
        [1, float("nan")],
        [[1, 2], [3, 4]],
        [1e300, 1],
        [0] * 9000,
    ):
        with pytest.raises(HeadraceError, match=r"embedding .* is not a list"):
            to_edit({"item": "a", "embedding": content})


@pytest.mark.parametrize("newness_pays", [True, False])
def test_exploration_favours_new_items_where_newness_pays(newness_pays):
    counts, bandit, random = empty_counts(5010), Bandit(0), np.random.default_rng(0)
    bandit.grow(5010)
    people = random.integers(4950, 5000, 3000) if newness_pays else random.integers(5000, size=3000)
    for row in [*range(5000), *people.tolist()]:
        count_event(counts, row, 1.0, 0.0, True, True)
    bandit.newness = newness_of(counts, np.arange(1.0, 5011))
    arms = np.concatenate(
        [bandit.arms(counts, np.full(5010, 64, np.uint8), 5010) for _ in range(50)]
    )
    share = np.mean(arms >= 5000)
    assert share > 0.3 if newness_pays else share < 0.05
