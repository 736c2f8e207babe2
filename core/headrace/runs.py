"""Rows that lie in runs, as users' events do: run `u` is rows `offsets[u]:offsets[u + 1]`."""

import numpy as np

from headrace.arrays import Longs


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
