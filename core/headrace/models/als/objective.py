"""What ALS minimises: the matrix's confidences, its ridge terms and the loss."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from headrace.arrays import Array, Doubles, Floats
from headrace.errors import HeadraceError
from headrace.kernels.jit import in_parallel, kernel
from headrace.models.base import check_sparse

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_BLOCK = 1 << 16


def boosts_of(matrix: Any, alpha: float) -> csr_array:
    """A new float32 matrix of alpha * value, with one entry for each positive cell."""
    check_sparse(matrix, "the matrix of users by items")
    # Entries are converted before they are summed, since small integer types would overflow.
    entries = matrix if matrix.format in ("csr", "csc") else matrix.tocoo()
    with np.errstate(over="ignore"):
        values = entries.data.astype(np.float32)
    if not 0 <= values.min(initial=0) <= values.max(initial=0) < np.inf:
        raise HeadraceError(
            "the matrix has a negative, NaN or infinite value; ALS reads each value as a strength "
            "of interest, so drop those entries or make them 0"
        )
    if entries.format == "coo":
        boosts = csr_array((values, entries.coords), entries.shape)
    else:
        parts = (values, entries.indices.copy(), entries.indptr.copy())
        boosts = csr_array(type(entries)(parts, entries.shape))
    boosts.sum_duplicates()
    boosts.eliminate_zeros()
    with np.errstate(over="ignore"):
        boosts.data *= np.float32(alpha)
    return boosts


def is_clean(matrix: Any) -> bool:
    """Whether `boosts_of` would only scale this matrix's values."""
    if not issparse(matrix) or matrix.format != "csr" or matrix.ndim != 2:
        return False
    values = matrix.data
    if values.dtype.kind not in "biuf" or not matrix.has_canonical_format:
        return False
    return bool(values.min(initial=1) > 0 and float(values.max(initial=0)) < _LARGEST_FLOAT32)


def ridges_of(boosts: Any, regularization: float, exponent: float) -> Doubles:
    """For each row, regularization * (the sum of its confidences) ** exponent."""
    rows, columns = boosts.shape
    if exponent == 0:
        return np.full(rows, float(regularization))
    confidence: Doubles = columns + boosts @ np.ones(columns)
    return regularization * confidence**exponent


def loss_of(
    boosts: csr_array, users: Floats, items: Floats, ridge: float, exponent: float
) -> float:
    """The sum that `ALS` minimises."""

    def observed(first: int, last: int) -> float:
        rows = boosts.indptr[first : last + 1], boosts.indices, boosts.data
        return observed_loss(*rows, users[first:last], items)

    loss, grams = sum(in_parallel(observed, len(users), _BLOCK)), []
    for rows, factors in (boosts, users), (boosts.T, items):
        blocks = (factors[at : at + _BLOCK].astype(float) for at in range(0, len(factors), _BLOCK))
        grams.append(sum(block.T @ block for block in blocks))
        loss += ridges_of(rows, ridge, exponent) @ np.einsum("ij,ij->i", factors, factors)
    return float(loss + np.sum(grams[0] * grams[1]))


@kernel
def observed_loss(
    starts: Array, columns: Array, boosts: Floats, users: Floats, items: Floats
) -> float:
    """The sum over entries of (1 + b)(1 - score)² - score²: what they add to an all-zero matrix."""
    loss = 0.0
    for user in range(len(users)):
        for entry in range(starts[user], starts[user + 1]):
            item, score = columns[entry], 0.0
            for factor in range(users.shape[1]):
                score += users[user, factor] * items[item, factor]
            loss += (1.0 + boosts[entry]) * (1.0 - score) ** 2 - score**2
    return loss


def balance(first: Doubles, second: Doubles) -> tuple[Doubles, Doubles]:
    """S and T with S T' = I that make the ridge terms of X S and Y T least.

    `first` and `second` are the ridge-weighted Gram matrices of X and Y; the least is where they
    become equal. Alternation alone takes many iterations to move scale from one side to the other.
    """
    # Directions that one side does not use would otherwise be stretched without bound.
    floor = (1e-6 * np.trace(first + second) + 1e-30) * np.eye(len(first))
    first_root, second_root = np.linalg.cholesky(first + floor), np.linalg.cholesky(second + floor)
    left, strengths, right = np.linalg.svd(first_root.T @ second_root)
    return second_root @ right.T / np.sqrt(strengths), first_root @ left / np.sqrt(strengths)
