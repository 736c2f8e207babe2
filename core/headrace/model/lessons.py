"""What events teach: the item, a damped weight and the items before it. No user ids."""

from dataclasses import dataclass
from typing import Self

import msgpack
import numpy as np

from headrace.arrays import Floats, Keys, Longs
from headrace.kernels import in_parallel, inline, lean
from headrace.model.histories import RECENT, Histories
from headrace.model.weights import type_weights
from headrace.settings.model import ModelSettings

CONTEXT = 10
"""How many earlier items a lesson carries."""
SECOND = 1_000_000
VISIT_GAP = 1800 * SECOND
"""A longer pause starts a new visit."""

_DAY = 86_400 * SECOND
_BUSY_DAY = 200
_LONG_LIFE = 5_000


@dataclass(frozen=True, slots=True)
class Lessons:
    """One row per event that counts, in time order."""

    item: Keys
    weight: Floats
    time: Longs
    context: Keys
    """(lessons, CONTEXT): the user's distinct earlier items, newest first, then zeros."""
    pause: Floats
    """(lessons, CONTEXT): seconds from each context item to the event; infinite past the last."""
    names: dict[int, str]

    @classmethod
    def of(cls, histories: Histories, names: dict[int, str], settings: ModelSettings) -> Self:
        """What the fresh events of `histories` teach."""
        weights = type_weights(histories.kind, settings)
        events = in_time_order(histories, np.flatnonzero(histories.fresh & (weights > 0)))
        return cls.at(events, histories, weights, names)

    @classmethod
    def at(
        cls, events: Longs, histories: Histories, weights: Floats, names: dict[int, str]
    ) -> Self:
        """What the given rows of `histories` teach, each from the rows before it alone."""
        starts = histories.offsets[np.searchsorted(histories.offsets, events, "right") - 1]
        item, time = histories.item, histories.time
        damped = np.empty(len(events), np.float32)
        context = np.zeros((len(events), CONTEXT), np.uint64)
        pause = np.full((len(events), CONTEXT), np.inf, np.float32)

        def draw(first: int, last: int) -> None:
            part = slice(first, last)
            outputs = damped[part], context[part], pause[part]
            _draw(events[part], starts[part], item, time, weights, *outputs)

        in_parallel(draw, len(events), 10_000)
        return cls(item[events], damped, time[events], context, pause, names)

    def __len__(self) -> int:
        return len(self.item)

    def pack(self) -> bytes:
        columns = (self.item, self.weight, self.time, self.context, self.pause)
        names = {key: self.names[key] for key in set(self.item.tolist())}
        return bytes(msgpack.packb([*(column.tobytes() for column in columns), names]))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        *packed, names = msgpack.unpackb(data, strict_map_key=False)
        # Writable copies: numba would compile every kernel again for read-only arrays.
        item, weight, time, context, pause = map(bytearray, packed)
        return cls(
            np.frombuffer(item, np.uint64),
            np.frombuffer(weight, np.float32),
            np.frombuffer(time, np.int64),
            np.frombuffer(context, np.uint64).reshape(-1, CONTEXT),
            np.frombuffer(pause, np.float32).reshape(-1, CONTEXT),
            names,
        )


def in_time_order(histories: Histories, events: Longs) -> Longs:
    return events[np.argsort(histories.time[events], kind="stable")]


@inline
def _damping(event: int, start: int, item: Keys, time: Longs) -> float:
    """1/n^2 for the n-th contact with an item, and less for a hyperactive user.

    Each factor has a bounded sum, so no one user can take over what is learned.
    """
    window = max(start, event - RECENT)
    contacts, today = 1, 0
    for earlier in range(np.uint64(window), np.uint64(event)):
        contacts += item[earlier] == item[event]
        today += time[earlier] > time[event] - _DAY
    busy = min(1.0, (RECENT - today) / (RECENT - _BUSY_DAY))
    worn = _LONG_LIFE / max(event - start, _LONG_LIFE) / contacts
    return busy * worn * worn


@lean
def _draw(
    events: Longs,
    starts: Longs,
    item: Keys,
    time: Longs,
    weights: Floats,
    damped: Floats,
    context: Keys,
    pause: Floats,
) -> None:
    for lesson in range(len(events)):
        event, start = events[lesson], starts[lesson]
        damped[lesson] = weights[event] * _damping(event, start, item, time)
        found = 0
        for earlier in range(event - 1, max(start, event - 4 * CONTEXT) - 1, -1):
            usable = weights[earlier] > 0
            for later in range(earlier + 1, event + 1):
                # A repeat counts at its newest place, and a dislike takes the item back.
                usable &= item[later] != item[earlier] or weights[later] == 0
            if usable:
                context[lesson, found] = item[earlier]
                pause[lesson, found] = (time[event] - time[earlier]) / SECOND
                found += 1
                if found == CONTEXT:
                    break
