"""Rows that wait on disk, to be read back as they came or in another grouping."""

import os
import pickle
import weakref
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from headrace.arrays import Bytes
from headrace.events.batch import InputRows
from headrace.events.formats.sources import writing_temporary_file

SHARDS = 256


class Spill:
    """Each batch is kept as a piece for each shard. The text behind keys stays in `names`."""

    @writing_temporary_file()
    def __init__(self, names: dict[int, str]) -> None:
        self._names = names
        self._file = TemporaryFile()  # noqa: SIM115
        # Closing the buffer would try a write that has failed once more.
        weakref.finalize(self, self._file.raw.close)
        self._batches: list[tuple[range, list[range]]] = []
        """Where in the file each batch has its rows' shards, and its pieces."""
        self._sizes = np.zeros(SHARDS, np.int64)

    @writing_temporary_file()
    def add(self, rows: InputRows, shard: Bytes) -> None:
        sizes = np.bincount(shard, minlength=SHARDS)
        pieces = replace(rows, names={}).cut(np.argsort(shard, kind="stable"), sizes)
        self._batches.append((self._write(shard), list(map(self._write, pieces))))
        self._sizes += sizes
        self._file.flush()

    def batches(self) -> Iterator[InputRows]:
        for shard, pieces in self._batches:
            order = np.argsort(self._read(shard), kind="stable")
            yield self._joined(pieces).pick(np.argsort(order))

    def shards(self, size: int) -> Iterator[InputRows]:
        """Whole shards in order, about `size` rows at a time. A shard's rows keep their order."""
        filled = np.flatnonzero(self._sizes)
        ends = np.flatnonzero(np.diff(self._sizes[filled].cumsum() // size)) + 1
        for some in np.split(filled, ends):
            yield self._joined([pieces[at] for at in some for _, pieces in self._batches])

    def _joined(self, pieces: list[range]) -> InputRows:
        return replace(InputRows.join(list(map(self._read, pieces))), names=self._names)

    def _write(self, value: object) -> range:
        start = self._file.tell()
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return range(start, self._file.tell())

    def _read(self, span: range) -> Any:
        # Written by this process, to a file that has no name.
        return pickle.loads(os.pread(self._file.fileno(), len(span), span.start))
