"""Lowers the ridge terms while leaving every score as it is."""

import numpy as np

from headrace.arrays import Doubles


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
