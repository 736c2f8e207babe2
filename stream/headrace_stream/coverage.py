"""Cold start and catalogue coverage, over the newest lists."""

import numpy as np

from headrace.arrays import Keys
from headrace.model.lists import TRENDING, Lists
from headrace.names import name_key

REFERENCE_HALF_LIFE = 7 * 24 * 3600
"""In seconds. Counted in lists, a busy site's reference would follow any slow narrowing."""


class ListWindow:
    """The last `size` lists. Items are held by key, since a new generation renumbers them."""

    def __init__(self, size: int, list_size: int) -> None:
        self._items = np.zeros((size, list_size), np.uint64)  # 0 is an empty slot
        self._cold = np.zeros(size, np.bool_)
        self._added = 0
        self._names: list[str] = []
        self._keys = np.zeros(0, np.uint64)
        self._sampled_at: float | None = None
        self._reference_sum = self._reference_weight = 0.0

    def __len__(self) -> int:
        return min(self._added, len(self._cold))

    def add(self, lists: Lists, now: float) -> None:
        """`now` is in seconds, on any clock that never steps back."""
        size = len(self._cold)
        slots = (self._added + np.arange(len(lists)))[-size:] % size
        self._items[slots, : lists.rows.shape[1]] = self._keys_of(lists)[-size:]
        self._items[slots, lists.rows.shape[1] :] = 0
        self._cold[slots] = lists.sources[-size:] == TRENDING
        windows = self._added // size
        self._added += len(lists)
        if self._added // size > windows:
            self._update_reference(now)

    def cold_start_ratio(self) -> float:
        """The share of lists that came from the fallback."""
        return np.count_nonzero(self._cold) / max(len(self), 1)

    def coverage(self) -> float:
        """The share of the items that the engine knows that are in some list."""
        listed = np.count_nonzero(np.unique(self._items))
        return min(listed / max(len(self._names), 1), 1.0)

    def drift(self) -> float:
        """Coverage over its trailing mean, less 1. It is 0 until the window has filled."""
        if not self._reference_sum:
            return 0.0
        return self.coverage() * self._reference_weight / self._reference_sum - 1

    def _update_reference(self, now: float) -> None:
        # A sample weighs as much as the time that it stands for, and at least a second is let pass.
        elapsed = 1.0 if self._sampled_at is None else now - self._sampled_at
        if elapsed >= 1:
            kept = 0.5 ** (elapsed / REFERENCE_HALF_LIFE)
            self._reference_sum = kept * self._reference_sum + (1 - kept) * self.coverage()
            self._reference_weight = kept * self._reference_weight + (1 - kept)
            self._sampled_at = now

    def _keys_of(self, lists: Lists) -> Keys:
        """A name is hashed when it is first listed, so that a swap costs little."""
        if lists.names is not self._names:
            self._names, self._keys = lists.names, np.zeros(0, np.uint64)
        if len(self._keys) <= len(self._names):
            self._keys = np.pad(self._keys, (0, len(self._names) + 1))
        filled = np.arange(lists.rows.shape[1]) < lists.lengths[:, None]
        rows = np.where(filled, lists.rows, -1)  # The last key is spare, and stays 0.
        keys: Keys = self._keys[rows]
        new = np.unique(rows[filled & (keys == 0)])
        if len(new):
            self._keys[new] = [name_key(self._names[row]) for row in new.tolist()]
            keys = self._keys[rows]
        return keys
