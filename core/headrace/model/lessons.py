"""What events teach: the item, a damped weight and the items before it. No user ids."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import msgpack
import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Keys, Longs
from headrace.kernels import in_parallel, inline, lean
from headrace.model.histories import RECENT, Histories
from headrace.model.simd import Pointer, pointer
from headrace.model.weights import type_weights
from headrace.settings.model import ModelSettings

CONTEXT = 20
"""How many earlier items a lesson carries."""
SECOND = 1_000_000
VISIT_GAP = 1800 * SECOND
"""A longer pause starts a new visit."""

_DAY = 86_400 * SECOND
_BUSY_DAY = 200
_LONG_LIFE = 5_000


class Columns(NamedTuple):
    """A row per lesson. Items are keys, or an engine's rows once it has looked them up."""

    item: Array
    context: Array
    """(lessons, CONTEXT): the user's distinct earlier items, newest first, then zeros."""
    weight: Floats
    time: Longs
    in_visit: Ints
    """How many items of the context belong to the event's own visit."""

    def part(self, start: int, stop: int) -> "Columns":
        return Columns._make([column[start:stop] for column in self])


def _blank(count: int) -> Columns:
    return Columns(
        np.zeros(count, np.uint64),
        np.zeros((count, CONTEXT), np.uint64),
        np.zeros(count, np.float32),
        np.zeros(count, np.int64),
        np.zeros(count, np.int32),
    )


@dataclass(frozen=True, slots=True)
class Lessons:
    """A lesson per event that counts, in time order."""

    columns: Columns
    names: dict[int, str]

    @classmethod
    def of(cls, histories: Histories, names: dict[int, str], settings: ModelSettings) -> Self:
        """What the fresh events of `histories` teach."""
        weights = type_weights(histories.kind, settings)
        events = in_time_order(histories, np.flatnonzero(histories.fresh & (weights > 0)))
        taught = histories.offsets[1:].copy()
        _back_over_fresh(histories.offsets, histories.fresh, taught)
        return cls(draw_lessons(events, histories, weights, taught), names)

    def __len__(self) -> int:
        return len(self.columns.item)

    def pack(self) -> bytes:
        names = {key: self.names[key] for key in set(self.columns.item.tolist())}
        return bytes(msgpack.packb([len(self), names, *(each.data for each in self.columns)]))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        count, names, *packed = msgpack.unpackb(data, strict_map_key=False)
        columns = _blank(count)
        for column, content in zip(map(np.ravel, columns), packed, strict=True):
            column[:] = np.frombuffer(content, column.dtype)
        return cls(columns, names)


def in_time_order(histories: Histories, events: Longs) -> Longs:
    return events[np.argsort(histories.time[events], kind="stable")]


def draw_lessons(events: Longs, histories: Histories, weights: Floats, taught: Longs) -> Columns:
    """What the given rows of `histories` teach, each from the rows before it.

    `taught` is, by user, the row after the last one that was learned earlier. An event that came
    late is damped by those rows too, or a bot whose clock runs backwards would never be.
    """
    columns, left_out = _blank(len(events)), histories.omitted()

    def draw(first: int, last: int) -> None:
        offsets, item, time = histories.offsets, histories.item, histories.time
        met, out = np.empty(2 * CONTEXT + 1, np.uint64), columns.part(first, last)
        _draw(events[first:last], offsets, taught, left_out, item, time, weights, met, out)

    in_parallel(draw, len(events), 10_000)
    return columns


@lean
def _back_over_fresh(offsets: Longs, fresh: Bools, stops: Longs) -> None:
    for user in range(len(stops)):
        while stops[user] > offsets[user] and fresh[stops[user] - 1]:
            stops[user] -= 1


@inline
def _occurrences(keys: Pointer, count: int, key: np.uint64) -> int:
    found = 0
    for index in range(count):
        found += keys[index] == key
    return found


@inline
def _damping(event: int, start: int, stop: int, left_out: int, item: Keys, time: Longs) -> float:
    """1/n^2 for the n-th contact with an item, and less for a hyperactive user.

    Each factor has a bounded sum, so no one user can take over what is learned.
    """
    window = max(start, event - RECENT)
    around = min(stop, event + RECENT) - window
    contacts = _occurrences(pointer(item, window), around, item[event])
    today = event - window - np.searchsorted(time[window:event], time[event] - _DAY)
    busy = min(1.0, (RECENT - today) / (RECENT - _BUSY_DAY))
    worn = _LONG_LIFE / max(stop - 1 - start + left_out, _LONG_LIFE) / contacts
    return float(busy * worn * worn)


@lean
def _draw(
    events: Longs,
    offsets: Longs,
    taught: Longs,
    left_out: Longs,
    item: Keys,
    time: Longs,
    weights: Floats,
    met: Keys,
    out: Columns,
) -> None:
    for lesson, event in enumerate(events):
        user = np.searchsorted(offsets, event, "right") - 1
        start, stop = offsets[user], max(taught[user], event + 1)
        out.item[lesson], out.time[lesson] = item[event], time[event]
        damping = _damping(event, start, stop, left_out[user], item, time)
        out.weight[lesson] = weights[event] * damping
        # A repeat counts at its newest place, and a dislike takes the item back.
        met[0], met_count, found, same_visit = item[event], 1, 0, True
        for earlier in range(event - 1, max(start, event - 2 * CONTEXT) - 1, -1):
            same_visit &= time[earlier + 1] - time[earlier] <= VISIT_GAP
            if weights[earlier] == 0 or _occurrences(pointer(met, 0), met_count, item[earlier]):
                continue
            met[met_count] = item[earlier]
            met_count += 1
            if weights[earlier] > 0:
                out.context[lesson, found] = item[earlier]
                out.in_visit[lesson] += same_visit
                found += 1
                if found == CONTEXT:
                    break
