import numpy as np
import pytest
from scipy import sparse

from headrace.errors import HeadraceError
from headrace.models.als import ALS


def clicks(seed, users=80, items=600):
    """Rows from empty to longer than the rank."""
    random = np.random.default_rng(seed)
    chance = np.linspace(0, 0.3, users)[:, None] * random.random(items) ** 3
    return sparse.csr_array((random.random((users, items)) < chance) * random.integers(1, 4, items))


@pytest.mark.parametrize(("exponent", "form"), [(0, "csr"), (0, "coo"), (0.5, "csr")])
def test_lists_are_the_exact_top_of_an_exact_fold_in(exponent, form):
    als = ALS(20, alpha=3, regularization=0.5, regularization_exponent=exponent).fit(clicks(0))
    als.recommend(clicks(1))
    als.fit(clicks(2))  # Nothing of the first fit may linger.
    top, factors = als.recommend(clicks(1).asformat(form), 9), als.item_factors.astype(float)
    for row, items, scores, length in zip(clicks(1).toarray(), *top, strict=True):
        confidence = 1 + 3 * row
        system = factors.T * confidence @ factors + 0.5 * confidence.sum() ** exponent * np.eye(20)
        exact = factors @ np.linalg.solve(system, factors.T @ (confidence * (row > 0)))
        exact[row > 0] = 0
        assert length == min(9, (exact > 1e-9).sum())
        best = np.sort(exact)[::-1][:length]
        np.testing.assert_allclose(exact[items[:length]], best, rtol=1e-3)
        np.testing.assert_allclose(scores[:length], best, rtol=1e-3)


@pytest.mark.parametrize(
    ("matrix", "k", "cause"),
    [
        (clicks(0, items=601), 5, "601 items"),
        (clicks(0), 0, "k must"),
        (-clicks(0), 5, "negative"),
        (np.ones(600), 5, "scipy.sparse"),
    ],
)
def test_bad_input_is_named(matrix, k, cause):
    with pytest.raises(HeadraceError, match=cause):
        ALS(4, iterations=1).fit(clicks(0)).recommend(matrix, k)
