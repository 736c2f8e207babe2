import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from headrace.errors import HeadraceError
from headrace.kernels import jit as kernels
from headrace.models.als import ALS


def clicks(users=300, items=200, events=6000):
    """Counts with a long tail of items and ten groups of taste."""
    rng = np.random.default_rng(0)
    user = (users * rng.random(events) ** 1.5).astype(int)
    popular = (items * rng.random(events) ** 3).astype(int)
    item = np.where(rng.random(events) < 0.6, popular // 10 * 10 + user % 10, popular)
    return sparse.csr_array((np.ones(events, np.float32), (user, item)), (users, items))


def scores(als):
    return als.user_factors.astype(np.float64) @ als.item_factors.T


def assert_same_fit(first, second):
    np.testing.assert_array_equal(first.user_factors, second.user_factors)
    np.testing.assert_array_equal(first.item_factors, second.item_factors)


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_loss_is_the_documented_sum(exponent):
    matrix = clicks()
    als = ALS(5, alpha=3, regularization=0.1, regularization_exponent=exponent).fit(matrix)
    values = matrix.toarray().astype(np.float64)
    confidence = 1 + 3 * values
    expected = (confidence * ((values > 0) - scores(als)) ** 2).sum()
    expected += 0.1 * confidence.sum(1) ** exponent @ (als.user_factors**2).sum(1)
    expected += 0.1 * confidence.sum(0) ** exponent @ (als.item_factors**2).sum(1)
    assert als.loss(matrix) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("factors", [1, 7, 32, 64, 100])
def test_loss_is_within_half_a_percent_of_implicit_or_lower(factors):
    matrix = clicks(2000, 800, 40_000)
    als = ALS(factors).fit(matrix)
    ours = als.loss(matrix)
    # implicit reads a stored value as the whole confidence.
    confidence = sparse.csr_matrix(matrix, copy=True)
    confidence.data = 1 + als.alpha * confidence.data
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(factors, als.regularization, random_state=0, num_threads=1)
        peer.fit(confidence, show_progress=False)
    als.user_factors, als.item_factors = peer.user_factors, peer.item_factors
    assert 0.95 < ours / als.loss(matrix) < 1.005


class Rendle:
    """The objective of Rendle et al. with exponent 1, in their terms, solved exactly."""

    def __init__(self, seen, unobserved, ridge):
        self.seen, self.unobserved, self.ridge = seen, unobserved, ridge

    def ridges(self, seen):
        return self.ridge * (seen.sum(1) + self.unobserved * seen.shape[1])

    def solve(self, seen, fixed):
        shared, eye = self.unobserved * fixed.T @ fixed, np.eye(fixed.shape[1])
        return np.array(
            [
                np.linalg.solve(shared + fixed[row].T @ fixed[row] + ridge * eye, row @ fixed)
                for row, ridge in zip(seen, self.ridges(seen), strict=True)
            ]
        )

    def loss(self, users, items):
        predicted = users @ items.T
        loss = ((predicted[self.seen] - 1) ** 2).sum() + self.unobserved * (predicted**2).sum()
        loss += self.ridges(self.seen) @ (users**2).sum(1)
        return loss + self.ridges(self.seen.T) @ (items**2).sum(1)

    def fit_with_als(self, factors, iterations):
        regularization = self.ridge * (1 + self.unobserved)
        als = ALS(factors, 1 / self.unobserved, regularization, 1, iterations)
        als.fit(sparse.csr_array(self.seen))
        shrink = np.sqrt(1 + self.unobserved)
        return als.user_factors / shrink, als.item_factors / shrink


# Their settings for MovieLens 20M, the Million Song Data, MovieLens 1M and Pinterest.
@pytest.mark.parametrize("settings", [(0.1, 0.003), (0.02, 0.002), (0.3, 0.007), (0.007, 0.02)])
def test_exponent_one_does_as_well_as_exact_ials_at_its_published_settings(settings):
    seen, factors = clicks().toarray() > 0, 64
    rendle = Rendle(seen, *settings)
    items = np.random.default_rng(0).normal(0, 0.1 / np.sqrt(factors), (seen.shape[1], factors))
    with threadpool_limits(1, "blas"):
        for _ in range(16):
            users = rendle.solve(seen, items)
            items = rendle.solve(seen.T, users)
    assert rendle.loss(*rendle.fit_with_als(factors, 16)) < 1.005 * rendle.loss(users, items)


def test_exponent_one_converges_to_a_fixed_point_of_exact_ials():
    rendle = Rendle(clicks().toarray() > 0, 0.3, 0.007)
    users, items = rendle.fit_with_als(8, 300)
    np.testing.assert_allclose(rendle.solve(rendle.seen, items), users, atol=1e-3)
    np.testing.assert_allclose(rendle.solve(rendle.seen.T, users), items, atol=1e-3)


def test_result_depends_on_the_seed_but_not_on_the_threads(monkeypatch):
    matrix, fits = clicks(20_000, 3000, 300_000), []
    for threads in 1, 2, 5:
        monkeypatch.setattr(kernels, "cores", lambda threads=threads: threads)
        fits.append(ALS(20, iterations=2).fit(matrix))
        assert_same_fit(fits[0], fits[-1])
    other = ALS(20, iterations=2, seed=1).fit(matrix)
    assert not np.allclose(other.item_factors, fits[0].item_factors)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64])
def test_every_format_and_type_gives_the_same_fit(layout, dtype):
    matrix = clicks(40, 30, 300)
    other = sparse.csr_matrix(matrix).astype(dtype).asformat(layout)
    assert_same_fit(ALS(4, iterations=2).fit(matrix), ALS(4, iterations=2).fit(other))


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_duplicates_are_summed_zeros_ignored_and_the_input_untouched(layout, dtype):
    values, columns = np.array([200, 1, 200, 0, 3], dtype), [2, 0, 2, 1, 0]
    places = (columns, [0, 3, 5]) if layout == "csr" else (([0, 0, 0, 1, 1], columns),)
    messy = getattr(sparse, f"{layout}_array")((values.copy(), *places), (2, 3))
    clean = sparse.csr_array([[1, 0, 400], [3, 0, 0]])
    assert_same_fit(ALS(2).fit(clean), ALS(2).fit(messy))
    assert messy.data.tolist() == values.tolist()
    assert messy.tocoo().col.tolist() == columns


@pytest.mark.parametrize("exponent", [0, 1])
@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (4, 0), (3, 4)])
def test_empty_matrix_gives_zero_factors(shape, exponent):
    als = ALS(5, regularization_exponent=exponent).fit(sparse.csr_array(shape))
    np.testing.assert_array_equal(
        als.user_factors, np.zeros((shape[0], 5), np.float32), strict=True
    )
    np.testing.assert_array_equal(
        als.item_factors, np.zeros((shape[1], 5), np.float32), strict=True
    )
    assert als.loss(sparse.csr_array(shape)) == 0


@pytest.mark.parametrize("regularization", [1e-6, 1e-2])
def test_more_factors_than_rows_fit_exactly_and_empty_rows_stay_zero(regularization):
    values = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [0, 5, 1, 0]])
    als = ALS(regularization=regularization, iterations=50).fit(sparse.csr_array(values))
    np.testing.assert_allclose(scores(als), values > 0, atol=0.02)
    assert not als.user_factors[1].any()
    assert not als.item_factors[3].any()


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, 1e300])
def test_bad_value_is_refused(value):
    with pytest.raises(HeadraceError, match="negative, NaN or infinite"):
        ALS().fit(sparse.csr_array([[1, value]]))


def test_overflow_is_an_error_and_not_nan_factors():
    with pytest.raises(HeadraceError, match="too large"):
        ALS().fit(clicks() * 1e30)


@pytest.mark.parametrize("matrix", [np.eye(2), sparse.coo_array([1]), sparse.csr_array([[1j]])])
def test_anything_but_a_real_sparse_matrix_is_refused(matrix):
    with pytest.raises(HeadraceError, match="sparse matrix of real numbers"):
        ALS().fit(matrix)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("factors", 0),
        ("factors", 2.5),
        ("iterations", 0),
        ("seed", -1),
        ("alpha", -1),
        ("alpha", "20"),
        ("regularization", 0),
        ("regularization", np.nan),
        ("regularization_exponent", np.inf),
    ],
)
def test_bad_setting_is_named(name, value):
    with pytest.raises(HeadraceError, match=f"^{name} must"):
        ALS(**{name: value})


def test_loss_needs_a_fit_of_the_same_shape():
    with pytest.raises(HeadraceError, match="call fit"):
        ALS().loss(clicks())
    with pytest.raises(HeadraceError, match="shape"):
        ALS(2).fit(clicks()).loss(clicks(users=10))
