"""Rows that lie in runs, as users' events do: run `u` is rows `offsets[u]:offsets[u + 1]`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from headrace.arrays import Bytes, Longs


def owners(offsets: Longs) -> Longs:
    """Each row's run.

    >>> owners(np.array([0, 2, 2, 3])).tolist()
    [0, 0, 2]
    """
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def rows_between(starts: Longs, stops: Longs) -> tuple[Longs, Longs]:
    """The rows from each start to its stop, end to end, and the offsets of those runs.

    >>> [each.tolist() for each in rows_between(np.array([5, 1, 0]), np.array([7, 1, 1]))]
    [[5, 6, 0], [0, 2, 2, 3]]
    """
    lengths = stops - starts
    offsets = np.append(0, lengths.cumsum())
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


def joined(parts: Sequence[bytes | bytearray]) -> tuple[bytes, Longs]:
    """The parts end to end, and their bounds."""
    bounds = np.zeros(len(parts) + 1, np.int64)
    np.fromiter(map(len, parts), np.int64, len(parts)).cumsum(out=bounds[1:])
    return b"".join(parts), bounds


def split(data: Bytes, bounds: Longs) -> list[bytes]:
    whole = data.tobytes()
    return [whole[start:stop] for start, stop in pairwise(bounds.tolist())]
