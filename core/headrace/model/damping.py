"""How much one event may teach, given its user's others."""

import numpy as np

from headrace.arrays import Keys, Longs
from headrace.kernels import inline
from headrace.model.histories import RECENT
from headrace.model.simd import Pointer, pointer

_DAY = 86_400 * 1_000_000
_BUSY_DAY = 200
_LONG_LIFE = 5_000


@inline
def occurrences(keys: Pointer, count: int, key: np.uint64) -> int:
    found = 0
    for index in range(count):
        found += keys[index] == key
    return found


@inline
def damping(event: int, start: int, stop: int, left_out: int, item: Keys, time: Longs) -> float:
    """1/n^2 for the n-th contact with an item, and less for a hyperactive user.

    Each factor has a bounded sum, so no one user can take over what is learned.
    """
    window = max(start, event - RECENT)
    around = min(stop, event + RECENT) - window
    contacts = occurrences(pointer(item, window), around, item[event])
    today = event - window - np.searchsorted(time[window:event], time[event] - _DAY)
    busy = min(1.0, (RECENT - today) / (RECENT - _BUSY_DAY))
    worn = _LONG_LIFE / max(stop - 1 - start + left_out, _LONG_LIFE) / contacts
    return float(busy * worn * worn)
