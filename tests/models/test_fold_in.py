import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from headrace.models.als.fold_in import eigenbasis, fold_in, fold_in_scratch

RIDGE = 2.0


@pytest.fixture(autouse=True)
def serial_blas():
    """Threads only slow down the many small solves of the reference."""
    with threadpool_limits(1, "blas"):
        yield


def item_factors(k):
    rng = np.random.default_rng(k)
    return (rng.standard_normal((1500, k)) @ rng.standard_normal((k, k)) / k).astype(np.float32)


def assert_exact(factors, eigenvalues, rows, boosts, tolerance=2e-4):
    k, count = factors.shape[1], len(rows)
    everything = factors.astype(np.float64)
    seen = everything[rows]
    system = everything.T @ everything + RIDGE * np.eye(k) + seen.T * boosts @ seen
    expected = np.linalg.solve(system, seen.T @ (1.0 + boosts))
    # Whatever an earlier user left behind must not matter.
    scratch, out = fold_in_scratch(k), np.full(k, np.nan, np.float32)
    scratch[:] = np.nan
    rows, boosts = np.append(rows, 2**30).astype(np.int32), np.append(boosts, np.nan)
    fold_in(factors, eigenvalues + RIDGE, rows, boosts.astype(np.float32), count, scratch, out)
    assert np.linalg.norm(out - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("k", [16, 48, 64, 128])
def test_fold_in_is_the_exact_ridge_solution_at_every_length(k):
    rng, (factors, eigenvalues) = np.random.default_rng(0), eigenbasis(item_factors(k))
    for count in [*range(k + 2), 2 * k, 2 * k + 1, 1024]:
        rows = rng.choice(len(factors), count, replace=False)
        assert_exact(factors, eigenvalues, rows, rng.uniform(0, 100, count))


@pytest.mark.parametrize("count", [1, 40, 200])
@pytest.mark.parametrize("decay", [0.0, 0.01, 0.5])
def test_boosts_may_fade_to_zero(count, decay):
    boosts = 20 * decay ** np.arange(1, count + 1)
    assert_exact(*eigenbasis(item_factors(64)), np.arange(count), boosts)


@pytest.mark.parametrize("count", [9, 40])
def test_zero_columns_and_twin_items_are_solved(count):
    factors = np.pad(item_factors(20), ((0, 0), (0, 12)))
    factors[:5], factors[5] = factors[6], 0
    assert_exact(*eigenbasis(factors), np.arange(count), np.full(count, 1000.0))


def test_eigenbasis_keeps_dot_products_and_makes_the_gram_matrix_diagonal():
    factors = item_factors(20)
    rotated, eigenvalues = eigenbasis(factors)
    np.testing.assert_allclose(rotated[:50] @ rotated.T, factors[:50] @ factors.T, atol=1e-5)
    np.testing.assert_allclose(rotated.T @ rotated, np.diag(eigenvalues), atol=1e-3)
    assert rotated.dtype == eigenvalues.dtype == np.float32
