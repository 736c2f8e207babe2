import numpy as np
import pytest
from scipy import sparse

from headrace.models.als.cg import STEPS, improve_rows
from headrace.models.als.dense import BLOCK, add_gram, pack_rotation, rotate
from headrace.models.als.half_step import entries_of
from headrace.models.als.objective import balance

K = 48


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def scratch():
    return np.full(BLOCK * K, np.nan, np.float32)


def test_rotate_is_a_matrix_product():
    factors, axes = normal(3 * BLOCK, K), normal(K, K)
    expected = np.vstack([factors[:BLOCK], factors[BLOCK:] @ axes])
    rotate(factors, BLOCK, 3 * BLOCK, scratch(), pack_rotation(axes, K))
    np.testing.assert_allclose(factors, expected, atol=1e-4)


def test_add_gram_weighs_each_row():
    factors, weights, gram = normal(2 * BLOCK, K), normal(50), np.ones((K, K), np.float32)
    add_gram(factors, 0, 50, scratch(), gram, weights)
    expected = 1 + factors[:50].T * weights @ factors[:50]
    np.testing.assert_allclose(np.triu(gram), np.triu(expected), atol=1e-4)


def conjugate_gradients(system, target, x, diagonal):
    direction, previous = 0, 1
    for _ in range(STEPS):
        residual = target - system @ x
        size = residual @ (residual / diagonal)
        direction, previous = residual / diagonal + size / previous * direction, size
        x = x + size / (direction @ system @ direction) * direction
    return x


def test_improve_rows_takes_preconditioned_conjugate_gradient_steps():
    lengths = np.array([*range(BLOCK - 1), 2000])
    boosts = abs(normal(BLOCK, 2000)) * (np.arange(2000) < lengths[:, None])
    matrix, ridges, eigenvalues = sparse.csr_array(boosts), abs(normal(BLOCK)), 1 + abs(normal(K))
    rows = entries_of(matrix), ridges
    factors, fixed, axes = normal(BLOCK, K), normal(2000, K) / 8, normal(K, K) / 8
    expected, gram = factors @ axes, np.zeros((K, K), np.float32)
    expected[0] = 0
    for row in range(1, BLOCK):
        diagonal = eigenvalues.astype(np.float64) + ridges[row]
        system = np.diag(diagonal) + fixed.T * boosts[row] @ fixed
        target = (boosts[row] + (boosts[row] > 0)) @ fixed
        expected[row] = conjugate_gradients(system, target, expected[row], diagonal)
    rotation = pack_rotation(axes, K)
    improve_rows(factors, 0, BLOCK, scratch(), gram, *rows, fixed, rotation, eigenvalues, (0, 0, 0))
    np.testing.assert_allclose(factors, expected, atol=1e-4)
    np.testing.assert_allclose(np.triu(gram), np.triu(expected.T @ expected), atol=1e-3)


def test_balance_keeps_the_scores_and_reaches_the_least_ridge_term():
    users, items = 5 * normal(40, 6).astype(np.float64), normal(30, 6).astype(np.float64)
    first, second = balance(users.T @ users, items.T @ items)
    np.testing.assert_allclose(first @ second.T, np.eye(6), atol=1e-9)
    least = 2 * np.linalg.norm(users @ items.T, "nuc")
    assert ((users @ first) ** 2).sum() + ((items @ second) ** 2).sum() == pytest.approx(least)
