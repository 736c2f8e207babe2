"""How many users each pair of items shares, as a dense matrix."""

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Floats, Ints
from headrace.kernels import in_parallel, lean
from headrace.model.simd import pointer


def shared_users(likes: csr_array) -> Floats:
    """likes' likes on and below the diagonal, and 0 above it. Each row's indices are sorted."""
    gram, by_item = np.zeros((likes.shape[1],) * 2, np.float32), likes.tocsc()
    parts = [np.asarray(part, np.int32) for m in (likes, by_item) for part in (m.indptr, m.indices)]
    starts, items, item_starts, users = parts
    in_parallel(lambda a, b: _count(starts, items, item_starts, users, a, b, gram), len(gram), 64)
    return gram


@lean
def _count(
    starts: Ints, items: Ints, item_starts: Ints, users: Ints, first: int, last: int, gram: Floats
) -> None:
    for item in range(first, last):
        row = pointer(gram, item * len(gram))
        row[item] = item_starts[item + 1] - item_starts[item]
        for entry in range(item_starts[item], item_starts[item + 1]):
            # The user has this item, so the walk ends inside their row.
            theirs, at = pointer(items, starts[users[entry]]), 0
            while theirs[at] < item:
                row[theirs[at]] += np.float32(1)
                at += 1
