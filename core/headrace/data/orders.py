"""Which purchases make up one order."""

import numpy as np

from headrace.arrays import Bools, Keys, Longs
from headrace.data.event_types import standard_types
from headrace.data.histories import ORDER_GAP, Histories
from headrace.data.profile import PURCHASE
from headrace.kernels.jit import no_alloc


def order_starts(histories: Histories) -> Longs:
    """By event, the row of its order's first purchase, or -1. Empty if there is no purchase.

    An order is a user's run of purchases with one order id or, if they have none, no long pause.
    """
    purchases = standard_types(histories.kind) == PURCHASE
    starts = np.full(len(purchases) * purchases.any(), -1)
    if len(starts):
        _find_starts(histories.offsets, purchases, histories.time, histories.order, starts)
    return starts


@no_alloc
def _find_starts(offsets: Longs, purchases: Bools, time: Longs, ids: Keys, starts: Longs) -> None:
    for user in range(len(offsets) - 1):
        last = -1
        for event in range(offsets[user], offsets[user + 1]):
            if not purchases[event]:
                continue
            if last >= 0 and len(ids) and (ids[event] or ids[last]):
                goes_on = ids[event] == ids[last]
            else:
                goes_on = last >= 0 and time[event] - time[last] <= ORDER_GAP
            starts[event], last = starts[last] if goes_on else event, event
