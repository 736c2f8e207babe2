"""The items that an engine knows. Each has a row, the same in every per-item array."""

from collections.abc import Iterable, Mapping

import numpy as np

from headrace.arrays import Bytes, Ints, Keys, name_key
from headrace.kernels.jit import inline, no_alloc

UNKNOWN = -1


class Items:
    """Rows are handed out in order of first appearance and never change."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._keys: Keys = np.zeros(0, np.uint64)
        self._table: Ints = np.full(1, UNKNOWN, np.int32)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def keys(self) -> Keys:
        return self._keys[: len(self)]

    def rows(self, keys: Keys) -> Ints:
        """The row of each key, or `UNKNOWN`."""
        rows = np.empty(keys.shape, np.int32)
        _look_up(self._table, self._keys, keys.reshape(-1), rows.reshape(-1))
        return rows

    def rows_of(self, names: Iterable[str]) -> Ints:
        return self.rows(np.array([name_key(name) for name in names], np.uint64))

    def add(self, keys: Keys, names: Mapping[int, str]) -> None:
        """Gives a row to each key that has none."""
        missing = keys[self.rows(keys) == UNKNOWN]
        if len(missing):
            new = list(dict.fromkeys(missing.tolist()))
            self.extend(np.array(new, np.uint64), [names[key] for key in new])

    def extend(self, keys: Keys, names: list[str]) -> None:
        """Appends distinct keys that are known to be new."""
        start, stop = len(self), len(self) + len(keys)
        first_to_enter = start
        if stop > len(self._keys):
            capacity = 1 << stop.bit_length()
            self._keys = np.resize(self._keys, capacity)
            self._table = np.full(2 * capacity, UNKNOWN, np.int32)
            first_to_enter = 0
        self._keys[start:stop] = keys
        _enter(self._table, self._keys, first_to_enter, stop)
        self.names.extend(names)


def pack_names(names: Iterable[str]) -> Bytes:
    """UTF-8 never holds the byte 0xFF, so it can end each name."""
    return np.frombuffer(b"".join(name.encode() + b"\xff" for name in names), np.uint8)


def unpack_names(packed: Bytes) -> list[str]:
    return [name.decode() for name in packed.tobytes().split(b"\xff")[:-1]]


@inline
def _place_of(table: Ints, known: Keys, key: np.uint64) -> int:
    """Linear probing. Keys are hashes already, so their low bits are the first place to try."""
    last = len(table) - 1
    place = np.int64(key) & last
    while table[place] != UNKNOWN and known[table[place]] != key:
        place = (place + 1) & last
    return int(place)


@no_alloc
def _look_up(table: Ints, known: Keys, keys: Keys, rows: Ints) -> None:
    for index in range(len(keys)):
        rows[index] = table[_place_of(table, known, keys[index])]


@no_alloc
def _enter(table: Ints, known: Keys, start: int, stop: int) -> None:
    for row in range(start, stop):
        table[_place_of(table, known, known[row])] = row
