"""A rating as a mean and two biases, which is what neighbours correct (Koren, 2010, §2.1)."""

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats, Ints

_USER_RIDGE, _ITEM_RIDGE, _ROUNDS = 15, 10, 10


class Baselines:
    """Biases by alternating least squares. Each side ends with a 0, which is where -1 points."""

    def __init__(self, ratings: csr_array) -> None:
        def with_values(values: Doubles) -> csr_array:
            return csr_array((values, ratings.indices, ratings.indptr), ratings.shape)

        values = ratings.data.astype(np.float64)
        self.mean = float(values.mean()) if len(values) else 0.0
        rated, centred = with_values(np.ones_like(values)), with_values(values - self.mean)
        item_sums, item_counts = centred.sum(axis=0), rated.sum(axis=0) + _ITEM_RIDGE
        user_sums, user_counts = centred.sum(axis=1), rated.sum(axis=1) + _USER_RIDGE
        users = np.zeros(ratings.shape[0])
        for _ in range(_ROUNDS):
            items = (item_sums - users @ rated) / item_counts
            users = (user_sums - rated @ items) / user_counts
        self.users, self.items = np.append(users, 0), np.append(items, 0)
        left = centred.data - np.repeat(users, np.diff(ratings.indptr)) - items[ratings.indices]
        self.residuals = with_values(left.astype(np.float32))

    def predict(self, rows: Ints, columns: Ints) -> Doubles:
        return np.asarray(self.mean + self.users[rows] + self.items[columns])

    def residuals_of(self, items: Ints, ratings: Floats) -> Floats:
        """For a user who was not fitted."""
        left: Doubles = ratings - self.mean - self.items[items]
        return np.asarray(left - left.sum() / (len(items) + _USER_RIDGE), np.float32)
