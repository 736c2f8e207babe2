"""The distinct texts of a column, so that each is checked and hashed only once."""

import numpy as np
import polars as pl

from headrace.arrays import Ints, Keys, name_key
from headrace.data.items import UNKNOWN, Items
from headrace.events.batch import numbered
from headrace.events.cells.values import PLACEHOLDERS, are_clean_ids
from headrace.events.reader import FieldColumn
from headrace.kernels.jit import kernel


def numbered_texts(texts: pl.Series) -> tuple[list[str], Ints]:
    """As `numbered`, with a Python object only for each distinct text."""
    firsts, rows = _number_hashes(texts.hash().to_numpy(writable=True))
    distinct = texts.gather(firsts)
    is_exact = distinct.gather(rows).equals(texts)  # Unless two texts have one hash.
    return (distinct.to_list(), rows) if is_exact else numbered(texts.to_list())


@kernel
def _number_hashes(hashes: Keys) -> tuple[Ints, Ints]:
    """Where each distinct hash first stands, and each hash's position among those."""
    size = 2
    while size < 2 * len(hashes):
        size *= 2
    table, count = np.full(size, UNKNOWN, np.int32), 0
    firsts, rows = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int32)
    for row in range(len(hashes)):
        slot = np.int64(hashes[row]) & (size - 1)
        while table[slot] != UNKNOWN and hashes[firsts[table[slot]]] != hashes[row]:
            slot = (slot + 1) & (size - 1)
        if table[slot] == UNKNOWN:
            table[slot], firsts[count] = count, row
            count += 1
        rows[row] = table[slot]
    return firsts[:count], rows


class Vocabulary:
    """A file's item ids, which recur from block to block."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        """The text behind the keys of all blocks so far, those of refused rows too."""
        self._ids = Items()  # By polars' own hash, which needs no Python object for a row.
        self._keys: Keys = np.zeros(0, np.uint64)

    def column(self, texts: pl.Series) -> FieldColumn | None:
        """None if a cell is no id as it stands."""
        hashes = texts.hash().to_numpy(writable=True)
        rows = self._ids.rows(hashes)
        if len(unknown := np.flatnonzero(rows == UNKNOWN)):
            firsts = unknown[_number_hashes(hashes[unknown])[0]]
            new = texts.gather(firsts).to_list()
            if not (are_clean_ids(new) and PLACEHOLDERS.isdisjoint(new)):
                return None
            keys = list(map(name_key, new))
            self.names.update(zip(keys, new, strict=True))
            self._keys = np.append(self._keys, np.array(keys, np.uint64))
            self._ids.extend(hashes[firsts], new)
            rows[unknown] = self._ids.rows(hashes[unknown])
        return FieldColumn(self._ids.names, rows, self._keys[rows])
