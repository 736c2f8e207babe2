"""SVD++ and the factorisation machine, whose rows borrow from their traits."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from headrace import BiasedMF, FactorizationMachine, SVDpp
from headrace.models.ratings.als import Side, Traits


def sparse(whole, seen):
    return csr_array((whole[seen], np.nonzero(seen)), whole.shape)


def rmse(model, whole, cells):
    return np.sqrt(np.mean((model.predict(*np.nonzero(cells)) - whole[cells]) ** 2))


@pytest.fixture(scope="module")
def films():
    """Ratings that follow genres. Of 300 films, 100 are often rated, 100 rarely and 100 never."""
    random = np.random.default_rng(0)
    genres = (random.random((300, 6)) < 0.3).astype(float)
    whole = 3 + random.normal(0.2, 0.6, (200, 6)) @ genres.T + random.normal(0, 0.4, (200, 300))
    return whole, random.random(whole.shape) < np.repeat([0.4, 0.01, 0], 100), genres


def test_trait_vectors_reach_numpys_ridge_regression():
    random = np.random.default_rng(0)
    traits, seen = random.random((30, 8), np.float32), random.random((30, 9)) < 0.2
    side = Side(30, 16, Traits(csr_array(traits), 2))
    side.observe(sparse(np.ones(seen.shape), seen))
    side.vectors[:] = random.normal(size=(30, 16))
    for _ in range(30):
        side.improve_traits(np.array([2, 3, 0.5], np.float32))
    counts = seen.sum(1)
    for column, weights, own in (0, 2 * (counts > 0), 4), (5, (3 + counts / 2) * (counts > 0), 6):
        weighted = traits.T * weights
        gram = weighted @ traits + own * np.eye(8)
        right = np.linalg.solve(gram, weighted @ side.vectors[:, column])
        np.testing.assert_allclose(side.trait_vectors[:, column], right, atol=1e-3)


def test_features_put_the_machine_ahead_on_rare_and_unrated_items(films):
    whole, seen, genres = films
    machine = FactorizationMachine().fit(sparse(whole, seen), features=csr_array(genres))
    plain = BiasedMF().fit(sparse(whole, seen))
    for group in 1, 2:
        cells = ~seen & (np.arange(300) // 100 == group)
        assert rmse(machine, whole, cells) < 0.75 * rmse(plain, whole, cells)


def test_a_features_unit_and_unused_columns_change_nothing(films):
    whole, seen, genres = films
    other = np.c_[np.zeros((300, 50)), genres * [1, 1e6, 1e-6, 2000, -3, 1]]
    first, second = (
        FactorizationMachine().fit(sparse(whole, seen), features=csr_array(each)).rated.vectors
        for each in (genres, other)
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_svdpp_reads_taste_from_what_a_user_chose_to_rate():
    random = np.random.default_rng(0)
    camps, kinds = random.choice([-1, 1], (600, 1)), np.repeat([1, -1, 0], 20)
    whole = 3 + camps * np.r_[np.zeros(40), np.tile([1, -1], 10)] + random.normal(0, 0.3, (600, 60))
    # Only the first 40 films show a user's camp, and only by being rated at all.
    seen = random.random(whole.shape) < np.where(kinds, 0.3 * (camps == kinds), 0.4)
    seen[500:, 40:] = False
    asked = np.zeros_like(seen)
    asked[500:, 40:] = True
    model, plain = SVDpp().fit(sparse(whole, seen)), BiasedMF().fit(sparse(whole, seen))
    assert rmse(model, whole, asked) < 0.7 * rmse(plain, whole, asked)
    folded = model.score_items(np.flatnonzero(seen[550]), whole[550, seen[550]])
    np.testing.assert_allclose(folded, model.predict(550, np.arange(60)), atol=0.05)
