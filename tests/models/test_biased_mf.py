import numpy as np
import pytest
from scipy.sparse import csr_array

from headrace import BiasedMF, HeadraceError
from headrace.models.base import Csr
from headrace.models.ratings.als import equations_scratch, solve_rows
from headrace.models.ratings.items import learn_rating
from headrace.models.ratings.sgd import descend

RIDGES = np.array([2, 3, 0.1], np.float32)
SOLVERS = pytest.mark.parametrize("solver", ["als", "sgd"])


def low_rank(seed=0, shape=(200, 150), share=0.3, noise=0):
    """A matrix of rank 4 and spread 1, and which of its cells are seen."""
    random = np.random.default_rng(seed)
    whole = random.normal(size=(shape[0], 4)) @ random.normal(size=(4, shape[1])) / 2
    return whole + noise * random.normal(size=shape), random.random(shape) < share


def sparse(whole, seen):
    return csr_array((whole[seen], np.nonzero(seen)), whole.shape)


def rmse(model, whole, cells):
    return np.sqrt(np.mean((model.predict(*np.nonzero(cells)) - whole[cells]) ** 2))


def with_one(vectors):
    return np.concatenate([np.ones_like(vectors[..., :1]), vectors[..., 1:]], -1)


def diagonal(ridges, count, width):
    return np.r_[ridges[0], np.full(width - 1, ridges[1] + ridges[2] * count)]


def ridge_solution(others, values, ridges, expected=0):
    inputs, d = with_one(others).astype(float), diagonal(ridges, len(values), others.shape[1])
    right = inputs.T @ (values - others[:, 0]) + d * expected
    return np.linalg.solve(inputs.T @ inputs + np.diag(d), right)


@pytest.fixture(scope="module")
def stars():
    whole, seen = low_rank(noise=0.5)
    whole = np.clip(np.round(3 + whole), 1, 5)
    return whole, seen, BiasedMF().fit(sparse(whole, seen))


@pytest.mark.parametrize("width", [16, 48])
def test_rows_are_solved_as_numpy_solves_them(width):
    random = np.random.default_rng(0)
    seen = random.random((37, 150)) < np.linspace(0, 1, 37)[:, None]
    matrix = sparse(random.normal(size=seen.shape), seen)
    fixed, expected = (random.normal(size=(n, width)).astype(np.float32) for n in (150, 37))
    ratings = Csr.of(matrix)
    solved = expected.copy()
    solve_rows(solved, 0, 36, ratings, fixed, RIDGES, equations_scratch(width))
    for row in range(36):
        right = ridge_solution(fixed[seen[row]], matrix[[row]].data, RIDGES, expected[row])
        np.testing.assert_allclose(solved[row], right, atol=2e-4)
    assert np.array_equal(solved[36], expected[36])


def test_descent_takes_the_steps_of_its_formula():
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, 5, (2, 40), np.int32)
    values = random.normal(size=40).astype(np.float32)
    users, items = random.normal(0, 0.3, (2, 5, 32)).astype(np.float32)
    counts = [np.bincount(side).astype(np.float32) for side in (rows, columns)]
    p, q = users.astype(float), items.astype(float)
    for u, i, value in zip(rows, columns, values, strict=True):
        p1, q1 = with_one(p[u]), with_one(q[i])
        step = 0.05 * (value - p[u] @ q1 - q[i, 0]) / (1 + 0.05 * (p1 @ p1 + q1 @ q1))
        for own, other, count in (p[u], q1, counts[0][u]), (q[i], p1, counts[1][i]):
            own[:] = (own + step * other) / (1 + 0.05 * diagonal(RIDGES, count, 32) / count)
    descend(rows, columns, values, users, counts[0], items, counts[1], RIDGES, 0.05)
    np.testing.assert_allclose([users, items], [p, q], atol=1e-5)


def test_fold_in_is_a_ridge_regression_in_which_a_new_item_tells_of_the_bias(stars):
    rated = stars[2].signal()
    (mean, spread, *_), ratings = rated.scale, np.array([5, 1, 4, 5, 5])
    others = np.vstack([rated.vectors[[3, 9, 20]], np.zeros((2, 16))])
    right = ridge_solution(others, (ratings - mean) / spread, rated.ridges)
    np.testing.assert_allclose(rated.fold_in([3, 9, 20, -1, 150], ratings), right, atol=1e-5)
    assert not rated.fold_in([], []).any()


def test_an_items_step_follows_its_formula_and_spares_the_model(stars):
    model = stars[2]
    rated, user, before = model.signal(), model.user_vectors[0], model.rated.vectors.copy()
    item, count, (bias, base, each) = before[4], rated.counts[4] + 0.5, rated.ridges
    error, p = (1 - rated.rate(user, item)) / rated.scale[1], user[1:]
    factors = item[1:] + 0.5 * (error * p - each * item[1:]) / (base + each * count + p @ p)
    right = before.copy()
    right[4] = np.r_[item[0] + 0.5 * error / (bias + count), factors]
    for row in 4, -1, 150:
        learn_rating(rated, row, user, 1.0, 0.5)
    np.testing.assert_allclose(rated.vectors, right, atol=1e-6)
    assert rated.counts[4] == count and np.array_equal(model.rated.vectors, before)


def test_steps_teach_a_new_item_who_likes_it(stars):
    whole, _, model = stars
    rated = model.signal()
    rated.vectors[0], rated.counts[0] = 0, 0
    for row in range(100):
        learn_rating(rated, 0, model.user_vectors[row], whole[row, 0], 1.0)
    errors = rated.rate(model.user_vectors[100:200], rated.vectors[0]) - whole[100:, 0]
    assert np.sqrt(np.mean(errors**2)) < 0.8 * whole[100:, 0].std()


@SOLVERS
@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (50, 20), (-7000, 3), (0.001, 1e-5)])
def test_a_matrix_of_low_rank_is_completed_whatever_its_offset_and_scale(solver, offset, spread):
    whole, seen = low_rank()
    whole = offset + spread * whole
    assert rmse(BiasedMF(solver=solver).fit(sparse(whole, seen)), whole, ~seen) < 0.05 * spread


@pytest.mark.parametrize("seed", range(3))
def test_a_small_matrix_of_low_rank_is_not_taken_for_noise(seed):
    whole, seen = low_rank(seed, (40, 30), 0.6)
    assert rmse(BiasedMF().fit(sparse(whole, seen)), whole, ~seen) < 0.25


@SOLVERS
def test_noise_is_not_learned(solver):
    whole, seen = low_rank(noise=1000, share=0.1)
    assert rmse(BiasedMF(solver=solver).fit(sparse(whole, seen)), whole, ~seen) < 1.05 * 1000


def test_another_scale_gives_the_same_predictions_on_it(stars):
    whole, seen, model = stars
    cells, percent = np.nonzero(~seen), BiasedMF().fit(sparse(25 * (whole - 1), seen))
    np.testing.assert_allclose(percent.predict(*cells), 25 * (model.predict(*cells) - 1), atol=0.05)


def test_a_stored_zero_is_a_rating_and_a_missing_cell_is_none():
    seen = np.ones((40, 3), bool)
    seen[2:, 2] = False
    model = BiasedMF().fit(sparse(np.tile([0.0, 10, 10], (40, 1)), seen))
    np.testing.assert_allclose(model.predict(30, [0, 1, 2]), [0, 10, 10], atol=0.5)


def test_a_folded_in_user_is_predicted_nearly_as_well_as_a_fitted_one(stars):
    whole, seen, model = stars
    folded = np.zeros_like(whole)
    for fold in np.split(np.arange(200), 20):
        without = BiasedMF().fit(sparse(np.delete(whole, fold, 0), np.delete(seen, fold, 0)))
        for row in fold:
            folded[row] = without.score_items(np.flatnonzero(seen[row]), whole[row, seen[row]])
    assert np.sqrt(np.mean((folded - whole)[~seen] ** 2)) < 1.02 * rmse(model, whole, ~seen)


def test_predictions_stay_on_the_scale(stars):
    whole, seen, model = stars
    cells = np.indices(whole.shape)
    wider = BiasedMF(scale=(0, 10)).fit(sparse(whole, seen)).predict(*cells)
    assert wider.min() < 1 and wider.max() > 5
    assert np.array_equal(model.predict(*cells), wider.clip(1, 5))


def test_with_nothing_to_go_on_the_answer_is_the_mean_or_the_scales_middle(stars):
    whole, seen, model = stars
    assert model.predict(999, 999) == pytest.approx(whole[seen].mean())
    assert BiasedMF(scale=(1, 5)).fit(csr_array((2, 2))).predict(0, 0) == 3
    assert BiasedMF().fit(csr_array([[4, 0], [0, 4]])).predict(0, 1) == 4


def test_biases_and_factors_are_regularised_apart(stars):
    matrix = sparse(*stars[:2])
    items = abs(BiasedMF(bias_regularization=1e6).fit(matrix).rated.vectors)
    assert items[:, 0].max() < 1e-3 < 0.1 < items[:, 1:].max()
    items = abs(BiasedMF(regularization=1e6).fit(matrix).rated.vectors)
    assert items[:, 1:].max() < 1e-3 < 0.1 < items[:, 0].max()


def test_the_fit_does_not_depend_on_how_rows_are_shared_among_threads(stars, monkeypatch):
    monkeypatch.setattr("headrace.models.ratings.als._LEAST_SPAN_COST", 500)
    assert np.array_equal(BiasedMF().fit(sparse(*stars[:2])).rated.vectors, stars[2].rated.vectors)


@pytest.mark.parametrize(
    "setting",
    [
        {"scale": (5, 1)},
        {"scale": "15"},
        {"scale": (1, np.inf)},
        {"regularization": 0},
        {"bias_regularization": -1},
        {"learning_rate": 0},
        {"solver": "adam"},
        {"factors": 0},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(HeadraceError, match=f"^{next(iter(setting))} must be"):
        BiasedMF(**setting)


@pytest.mark.parametrize(("value", "cause"), [(7, "7, outside the scale 1 to 5"), (np.nan, "NaN")])
def test_a_bad_rating_is_refused(value, cause):
    with pytest.raises(HeadraceError, match=cause):
        BiasedMF(scale=(1, 5)).fit(csr_array([[3, value]]))
