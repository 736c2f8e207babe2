"""Events that bring no time, and have no Kafka record to take one from."""

import threading
from collections.abc import Callable
from time import time_ns

import numpy as np

from headrace.arrays import Longs
from headrace.events import identity
from headrace.events.batch import Events
from headrace.events.times import NO_TIME

_last_placed = threading.local()


def place_timeless(events: Events, places: Longs, source: Callable[[], int]) -> None:
    """Gives events with no time an identity by place, and rising times that end now."""
    rows = np.flatnonzero(events.time == NO_TIME)
    if len(rows):
        identity.by_place(events.fingerprint, events.item, events.kind, np.uint64(source()), places)
        # Rows are read faster than one a microsecond, and must not slip before an earlier batch.
        start = max(time_ns() // 1000 - len(rows), getattr(_last_placed, "end", 0))
        _last_placed.end = start + len(rows)
        events.time[rows] = start + np.arange(len(rows))
