"""Arrays that learn between refits, and how they grow, are stored and are loaded."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Generic, TypeVar

import numpy as np

from headrace.arrays import Array, Ints
from headrace.errors import HeadraceError

State = dict[str, Array]
"""Arrays by the names that a generation stores them under."""
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])
_STORED_NAMES = {"top_items": "leaders", "top_lengths": "leader_counts"}
"""The fields that generations store under another name."""


def wrong_shape(name: str) -> HeadraceError:
    return HeadraceError(f"the model's {name} has the wrong shape; run a refit")


def named(arrays: Any, prefix: str) -> State:
    """The fields of a named tuple, by the names that they are stored under."""
    fields = arrays._asdict().items()
    return {prefix + _STORED_NAMES.get(name, name): array for name, array in fields}


class Tables(Generic[Arrays]):
    """`empty(items)` gives a named tuple of zeros. Each array has a row per item or a fixed size.

    The arrays named in `hold_rows` have item rows for values.
    """

    def __init__(self, name: str, empty: Callable[[int], Arrays], *hold_rows: str) -> None:
        self._prefix, self._empty, self._hold_rows = name + ".", empty, hold_rows
        self.arrays, self._capacity = empty(1), 1

    def copy(self) -> "Tables[Arrays]":
        other = copy(self)
        other.grow(self._capacity)
        return other

    def grow(self, capacity: int) -> None:
        old, self.arrays, self._capacity = self.arrays, self._empty(capacity), capacity
        for before, after in zip(old, self.arrays, strict=True):
            after[: len(before)] = before

    def state(self, items: int) -> State:
        """Views, less the rows that are room to grow."""
        shapes = named(self._empty(items), self._prefix)
        own = named(self.arrays, self._prefix)
        return {name: array[: len(shapes[name])] for name, array in own.items()}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        """A generation that is older than these tables leaves them empty.

        Kernels check no bounds, so every shape is checked here.
        """
        own = self.state(items)
        for name, array in own.items() if own.keys() & state.keys() else ():
            if name not in state or state[name].shape != array.shape:
                raise wrong_shape(name)
            array[:] = state[name]

    def replace_with(self, other: "Tables[Arrays]", rows: Ints) -> None:
        """Takes another engine's arrays. `rows` are this engine's for that one's items."""
        self.arrays = self._empty(self._capacity)
        tables = self.arrays._fields, self.arrays, other.arrays, self._empty(0)  # type: ignore[attr-defined]
        for name, array, theirs, of_no_items in zip(*tables, strict=True) if len(rows) else ():
            by_item = not len(of_no_items)
            values = theirs[: len(rows)] if by_item else theirs
            places = rows if by_item else np.s_[:]
            array[places] = rows[values] if name in self._hold_rows else values
