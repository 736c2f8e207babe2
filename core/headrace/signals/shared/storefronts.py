"""The newest events that counted, each with its storefront and no user.

All storefronts share one log of a fixed length, so an invented one takes no room of its own.
"""

from collections.abc import Mapping

import numpy as np

from headrace.arrays import Array, Floats, Ints, Longs
from headrace.signals.shared.tables import State, wrong_shape

_COLUMNS = {"storefront": np.uint32, "row": np.int32, "value": np.float32}
_CELL_BYTES = 4


class StorefrontLog:
    def __init__(self, name: str, most: int) -> None:
        self._names, self._most = [f"storefronts.{name}.{each}" for each in _COLUMNS], most
        # A bytearray grows at its end and drops its start without copying the rest each time.
        self._columns = [bytearray() for _ in _COLUMNS]

    def __len__(self) -> int:
        return len(self._columns[0]) // _CELL_BYTES

    def add(self, *columns: Array) -> None:
        """Takes the storefronts' keys, the items' rows, and a value for each event."""
        for own, new, dtype in zip(self._columns, columns, _COLUMNS.values(), strict=True):
            own.extend(new.astype(dtype).data)
            del own[: -self._most * _CELL_BYTES]

    def of(self, storefront: int | None) -> tuple[Longs, Ints, Floats]:
        """Its events, or all, oldest first: how many came after each, their rows and values."""
        keys, rows, values = self._views()
        places = np.arange(len(keys)) if storefront is None else np.flatnonzero(keys == storefront)
        return len(keys) - 1 - places, rows[places], values[places]

    def state(self) -> State:
        """Copies, because a bytearray cannot grow while there is a view of it."""
        return dict(zip(self._names, map(np.copy, self._views()), strict=True)) if self else {}

    def load(self, state: Mapping[str, Array], rows: Ints) -> None:
        """`rows` are this engine's for the state's items."""
        keys, items, values = (state.get(name, rows[:0]) for name in self._names)
        if not keys.shape == items.shape == values.shape or items.max(initial=-1) >= len(rows):
            raise wrong_shape(self._names[1])
        self._columns = [bytearray() for _ in _COLUMNS]
        self.add(keys, rows[items], values)

    def _views(self) -> list[Array]:
        return list(map(np.frombuffer, self._columns, _COLUMNS.values()))
