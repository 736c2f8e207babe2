"""BPR with a second term, for what tends to follow the user's last item."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Ints
from headrace.challengers.bpr import BPR
from headrace.errors import HeadraceError
from headrace.runs import owners


@dataclass(eq=False)
class FPMC(BPR):
    """Factorised personalised Markov chains (Rendle, Freudenthaler and Schmidt-Thieme, 2010).

    A basket is one item, and `fit` needs `times`. Likes at the same time follow each other in a
    random order. `predict` and `recommend` are for what comes after the row's newest like.
    """

    factors: int = 32
    max_steps: int = 40_000_000
    transition_factors: int = 32

    def _order(self, likes: csr_array, times: Doubles | None) -> tuple[Ints, Ints, int]:
        if times is None:
            raise HeadraceError(
                "FPMC learns from the order of events, and got no times; "
                "call fit(matrix, times=...) with a time for each cell"
            )
        previous, newest, _ = super()._order(likes, times)
        counts = np.diff(likes.indptr)
        shuffled = np.random.default_rng(self.seed).permutation(likes.nnz)
        by_time = shuffled[np.argsort(times[shuffled])]
        users = owners(likes.indptr)
        # One sort of packed keys is several times as fast as a lexsort.
        order = by_time[np.sort(users[by_time] << 32 | np.arange(likes.nnz)) & 0xFFFFFFFF]
        items = likes.indices[order]
        previous[order[1:]] = np.where(users[1:] == users[:-1], items[:-1], -1)
        newest[counts > 0] = items[likes.indptr[1:][counts > 0] - 1]
        return previous, newest, self.transition_factors
