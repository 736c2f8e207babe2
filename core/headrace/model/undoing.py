"""Which likes, carts and purchases were taken back."""

import numpy as np

from headrace.arrays import Bytes, Doubles, Floats, Keys, Longs
from headrace.events.standard_types import UNDOES, StandardType
from headrace.kernels import lean
from headrace.model.histories import Histories

FIRST_UNDOING = int(min(UNDOES))
"""The standard types that undo another come last."""
_PURCHASE = int(StandardType.PURCHASE)
_SUBJECT = np.array(
    [each if each in UNDOES.values() else UNDOES.get(each, 0) for each in StandardType], np.uint8
)
"""By standard type: the type that it undoes, or itself if it can be undone, or 0."""


def zero_undone(histories: Histories, types: Bytes, weights: Floats) -> None:
    """Zeroes the weight of each event that a later one of its user and item undoes."""
    offsets = histories.offsets
    longest = int((offsets[1:] - offsets[:-1]).max())
    table, below = np.full(2 * longest + 1, -1), np.empty(longest, np.int64)
    _zero_undone(offsets, histories.item, histories.value, types, table, below, weights)


@lean
def _zero_undone(
    offsets: Longs,
    item: Keys,
    value: Doubles,
    types: Bytes,
    table: Longs,
    below: Longs,
    weights: Floats,
) -> None:
    """A refund takes back one purchase, and other undoings all. Part of an amount takes back none.

    `table` is a hash table of the newest event of each item and subject, where earlier users'
    count as empty places. `below` chains each event to the newest earlier one that stands.
    """
    for user in range(len(offsets) - 1):
        start, stop = offsets[user], offsets[user + 1]
        places = 2 * (stop - start) + 1
        for event in range(start, stop):
            subject, undoes = _SUBJECT[types[event]], types[event] >= FIRST_UNDOING
            if subject == 0 or (undoes and weights[event] != 0):
                continue
            place = np.int64(item[event] % np.uint64(places))
            while table[place] >= start and (
                item[table[place]] != item[event] or _SUBJECT[types[table[place]]] != subject
            ):
                place = (place + 1) % places
            last = table[place]
            if last >= start and types[last] >= FIRST_UNDOING:
                last = below[last - start]
            while undoes and last >= start and not abs(value[event]) < abs(value[last]):
                weights[last] = 0
                last = below[last - start]
                if subject == _PURCHASE:
                    break
            table[place], below[event - start] = event, last
