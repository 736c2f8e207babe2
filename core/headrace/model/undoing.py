"""Which likes, carts and purchases were taken back."""

import numpy as np

from headrace.arrays import Bools, Bytes, Doubles, Floats, Keys, Longs
from headrace.events.standard_types import UNDOES, StandardType
from headrace.kernels import lean
from headrace.model.histories import Histories

FIRST_UNDOING = int(min(UNDOES))
"""The standard types that undo another come last."""


def undone(histories: Histories, types: Bytes, weights: Floats) -> Longs:
    """The rows that a later event of their user and item undoes. One with a weight undoes none."""
    found = []
    for undoing, target in UNDOES.items():
        undoes = (types == undoing) & (weights == 0)
        rows = np.flatnonzero(undoes | (types == target))
        rows = rows[np.isin(histories.item[rows], histories.item[undoes])]
        # Stable, so each user's events of one item stay together and in time order.
        rows = rows[np.argsort(histories.item[rows], kind="stable")]
        users, gone = histories.offsets.searchsorted(rows, "right"), np.zeros(len(rows), np.bool_)
        columns = users, histories.item[rows], np.abs(histories.value[rows]), undoes[rows]
        _mark_undone(*columns, target == StandardType.PURCHASE, np.empty_like(rows), gone)
        found.append(rows[gone])
    return np.concatenate(found)


@lean
def _mark_undone(
    user: Longs, item: Keys, amount: Doubles, undoes: Bools, one: bool, stack: Longs, gone: Bools
) -> None:
    """Takes back the newest `one` that stands, or all. Taking back part of an amount leaves it."""
    standing = 0
    for event in range(len(user)):
        if event and (user[event] != user[event - 1] or item[event] != item[event - 1]):
            standing = 0
        if not undoes[event]:
            stack[standing] = event
            standing += 1
            continue
        while standing and not amount[event] < amount[stack[standing - 1]]:
            standing -= 1
            gone[stack[standing]] = True
            if one:
                break
