import numpy as np
import pytest
from implicit.nearest_neighbours import CosineRecommender
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, csr_matrix

from headrace import ItemKNN, UserKNN
from headrace.models.item_scores import score_all

K, SHRINKAGE = 17, 3


def ratings():
    """A long tail on both sides, so that sums are collected in both ways. No two are equal."""
    random = np.random.default_rng(0)
    chance = np.outer(random.random(300) ** 3, random.random(200) ** 2)
    return random.uniform(1, 5, chance.shape) * (random.random(chance.shape) < chance)


def residuals_of(stars):
    rated = stars > 0
    centred, users = (stars - stars[rated].mean()) * rated, np.zeros((len(stars), 1))
    for _ in range(10):
        items = ((centred - users) * rated).sum(0) / (rated.sum(0) + 10)
        users = ((centred - items) * rated).sum(1, keepdims=True) / (rated.sum(1)[:, None] + 15)
    return (centred - users - items) * rated, stars[rated].mean() + users + items


def similarities(kind, similarity, stars):
    rows = stars if similarity == "cosine" else residuals_of(stars)[0]
    rows = rows.T if kind is ItemKNN else rows
    if similarity == "cosine":
        norms = np.linalg.norm(rows, axis=1)
        table = rows @ rows.T / (np.outer(norms, norms) + SHRINKAGE)
    else:
        has = 1.0 * (rows != 0)
        squares, support = rows**2 @ has.T, (has @ has.T - 1).clip(0)
        table = rows @ rows.T / np.sqrt(squares * squares.T + 1e-30)
        table *= support / (support + SHRINKAGE)
    np.fill_diagonal(table, 0)
    return table.clip(0)


def only_best(table, count=K):
    return table * (np.argsort(np.argsort(-table)) < count)


def dense(indices, weights, width):
    table = np.zeros((len(indices), width))
    np.add.at(table, (np.arange(len(indices))[:, None], indices), weights)
    return table


every_kind = pytest.mark.parametrize("kind", [ItemKNN, UserKNN])
every_similarity = pytest.mark.parametrize("similarity", ["cosine", "pearson"])


@every_kind
@every_similarity
def test_neighbours_are_the_most_similar(kind, similarity):
    table = similarities(kind, similarity, ratings())
    model = kind(K, similarity, SHRINKAGE).fit(csr_array(ratings()))
    indices, weights = model._space.table(K)
    assert_allclose(np.sort(weights), np.sort(table)[:, -K:], atol=1e-5)
    assert_allclose(np.take_along_axis(table, indices, 1) * (weights > 0), weights, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Method expects CSR")
def test_cosine_neighbours_are_those_of_implicit():
    stars = ratings()[:, (ratings() > 0).sum(0) > 5]
    peer = CosineRecommender(K + 1, num_threads=1)
    peer.fit(csr_matrix(stars), show_progress=False)
    theirs = peer.similarity.toarray() * (1 - np.eye(stars.shape[1]))
    ours = ItemKNN(K, shrinkage=0).fit(csr_array(stars)).table
    assert_allclose(dense(*ours, len(theirs)), theirs, atol=1e-5)


def test_a_tie_fills_the_list_with_distinct_others():
    indices, weights = ItemKNN(40, shrinkage=0).fit(csr_array(np.ones((3, 90)))).table
    assert_allclose(weights, 1, rtol=1e-6)
    assert all(len(set(row) - {item}) == 40 for item, row in enumerate(indices.tolist()))


@every_kind
@every_similarity
def test_a_rating_is_the_baseline_plus_the_vote_of_the_nearest_that_have_one(kind, similarity):
    stars = ratings()
    table, (residuals, baselines) = similarities(kind, similarity, stars), residuals_of(stars)
    rows, columns = np.random.default_rng(1).integers(200, size=(2, 500))
    if kind is ItemKNN:
        nearness, offered = table[columns], residuals[rows]
    else:
        nearness, offered = table[rows], residuals.T[columns]
    weights = only_best(nearness * (offered != 0))
    expected = baselines[rows, columns] + (weights * offered).sum(1) / (weights.sum(1) + 1e-30)
    model = kind(K, similarity, SHRINKAGE).fit(csr_array(stars))
    assert_allclose(model.predict(rows, columns), expected, atol=1e-3)
    assert model.predict(-1, -1) == pytest.approx(stars[stars > 0].mean())


@every_kind
def test_a_list_is_scored_by_the_neighbours(kind):
    stars = ratings()
    table = only_best(similarities(kind, "cosine", stars))
    expected = stars @ table if kind is ItemKNN else table @ stars
    model = kind(K, shrinkage=SHRINKAGE).fit(csr_array(stars))
    for row in range(20):
        items, scores = model.recommend(row, 200)
        assert_array_equal(np.sort(items), np.flatnonzero(stars[row] == 0))
        assert_allclose(scores, expected[row, items], atol=1e-4)


def test_the_item_signal_scores_likes_as_the_model_does():
    model, liked = ItemKNN().fit(csr_array(ratings())), np.arange(0, 200, 9)
    assert_allclose(score_all(model.signal(), liked), model.score_items(liked), atol=1e-5)


def test_the_user_signal_is_the_vote_of_all_users_from_item_to_item():
    stars = ratings()
    table = stars.T @ (stars / np.linalg.norm(stars, axis=1, keepdims=True).clip(1e-9))
    np.fill_diagonal(table, 0)
    signal = UserKNN().fit(csr_array(stars)).signal()
    assert_allclose(dense(signal.partners, signal.weights, 200), only_best(table, 64), rtol=1e-4)


def test_a_user_with_no_items_gets_the_most_popular():
    model = ItemKNN().fit(csr_array([[0, 1, 1], [0, 0, 1], [0, 0, 0]]))
    assert model.recommend(2).items.tolist() == model.recommend(99).items.tolist() == [2, 1, 0]
