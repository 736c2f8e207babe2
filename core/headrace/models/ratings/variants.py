"""Factorisation that also learns from which items a user rated, or from items' features."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from headrace.models.ratings.als import Traits
from headrace.models.ratings.model import RatingModel


@dataclass(eq=False)
class SVDpp(RatingModel):
    """Biased factorisation in which a user who rated the n items j has the vector (Koren, 2008)

        their own  +  (the sum of y_j) / sqrt(n).

    Here y_j also has a part for the user's bias. Alternating least squares solves the whole
    vector, with its ridges pulling towards the sum, and then regresses the y on the result.
    """

    regularization: float = 0.09
    iterations: int = 12
    implied_regularization: float = 6
    """The ridges on a y, as a multiple of those on a user with no ratings."""

    def _traits(self, matrix: csr_array, features: csr_array | None) -> tuple[Traits, None]:
        counts = np.diff(matrix.indptr)
        weights = 1 / np.sqrt(np.repeat(counts, counts), dtype=np.float32)
        rated = csr_array((weights, matrix.indices, matrix.indptr), matrix.shape)
        return Traits(rated, self.implied_regularization), None


@dataclass(eq=False)
class FactorizationMachine(RatingModel):
    """Biased factorisation in which an item with the features x has the vector

        its own  +  the sum of x_f v_f,

    so an item that few have rated, or nobody, borrows from those like it. These are the terms of
    Rendle's (2010) machine, less the products of an item's features with each other and with the
    item: those are the same for every user, and so are left to the item's bias.

    Each feature is scaled to a largest size of 1. With no features, only the own vectors are left.
    """

    regularization: float = 0.08
    iterations: int = 20
    feature_regularization: float = 16
    """The ridges on a v, as a multiple of those on an item with no ratings."""

    def _traits(self, matrix: csr_array, features: csr_array | None) -> tuple[None, Traits | None]:
        if features is None or not features.nnz:
            return None, None
        # Only the columns in use get vectors: hashed features leave most of theirs empty.
        used, columns = np.unique(features.indices, return_inverse=True)
        largest = np.full(len(used), np.finfo(np.float32).tiny)
        np.maximum.at(largest, columns, abs(features.data))
        entries = features.data / largest[columns], columns, features.indptr
        scaled = csr_array(entries, (features.shape[0], len(used)))
        return None, Traits(scaled, self.feature_regularization)
