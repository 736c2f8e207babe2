import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from headrace import EASE, HeadraceError
from headrace.kernels import jit as kernels


def likes(items):
    random = np.random.default_rng(0)
    return 1.0 * (random.random((400, items)) < 0.02 + 0.3 * random.random(items) ** 2)


def closed_form(dense, ridge):
    inverse = np.linalg.inv(dense.T @ dense + ridge * np.eye(dense.shape[1]))
    return np.eye(len(inverse)) - inverse / inverse.diagonal()


@pytest.mark.parametrize("items", [1, 37, 128, 801])
def test_scores_are_those_of_the_closed_form(items):
    dense = likes(items)
    model, expected = EASE(20).fit(csr_array(dense * 5)), dense[:9] @ closed_form(dense, 20)
    assert_allclose(model.predict(*np.indices(expected.shape)), expected, atol=1e-5)
    assert_allclose(model.score_items(np.flatnonzero(dense[0])), expected[0], atol=1e-5)


def test_only_the_most_liked_items_are_modelled():
    dense = likes(150)
    head = np.argsort(-dense.sum(0), kind="stable")[:100]
    weights = np.zeros((150, 150))
    weights[np.ix_(head, head)] = closed_form(dense[:, head], 20)
    model = EASE(20, max_items=100).fit(csr_array(dense))
    assert_allclose(model.predict(*np.indices(dense.shape)), dense @ weights, atol=1e-5)
    signal = model.signal()
    assert_allclose(
        np.take_along_axis(weights, signal.partners, 1)[head], signal.weights[head], atol=1e-6
    )
    largest = np.sort(weights[:, head])[:, -64:]
    assert_allclose(np.sort(signal.weights), largest, atol=1e-6)


def test_the_result_does_not_depend_on_the_number_of_threads(monkeypatch):
    matrix = csr_array(likes(300))
    spread = EASE().fit(matrix).weights
    monkeypatch.setattr(kernels, "cores", lambda: 1)
    assert_array_equal(EASE().fit(matrix).weights, spread)


def test_twin_items_with_no_regularization_get_a_clear_error():
    with pytest.raises(HeadraceError, match="raise regularization"):
        EASE(0).fit(csr_array(np.ones((4, 2))))
