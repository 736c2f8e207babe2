"""SVD++: which items a user chose to rate says something of their taste."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from headrace.model.ratings.model import RatingModel
from headrace.model.ratings.sides import Traits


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
