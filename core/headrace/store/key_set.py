"""A set of 64-bit keys, at eight bytes a key."""

import numpy as np

from headrace.arrays import Bools, Keys

_MOST_RECENT = 4096


class KeySet:
    """Two sorted runs. Keys join the short one, which is seldom merged into the long one."""

    def __init__(self) -> None:
        self._settled: Keys = np.zeros(0, np.uint64)
        self._recent: Keys = np.zeros(0, np.uint64)

    def holds(self, keys: Keys) -> Bools:
        found = np.zeros(len(keys), np.bool_)
        for run in filter(len, (self._settled, self._recent)):
            found |= run.take(run.searchsorted(keys), mode="clip") == keys
        return found

    def add(self, keys: Keys) -> None:
        self._recent = _merged(self._recent, np.sort(keys))
        if len(self._recent) > _MOST_RECENT:
            self._settled = _merged(self._settled, self._recent)
            self._recent = np.zeros(0, np.uint64)


def _merged(one: Keys, other: Keys) -> Keys:
    both = np.concatenate((one, other))
    both.sort(kind="stable")  # It finds the two runs, and so takes linear time.
    return both
