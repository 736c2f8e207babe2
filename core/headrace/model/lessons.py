"""What events teach: the item, a damped weight and the items before it. No user ids."""

from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import msgpack
import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Keys, Longs
from headrace.kernels import in_parallel, lean
from headrace.model.damping import damping, occurrences
from headrace.model.histories import Histories
from headrace.model.rating_lessons import RatingColumns, blank_ratings, draw_ratings
from headrace.model.simd import pointer
from headrace.model.weights import weigh
from headrace.settings.model import ModelSettings

CONTEXT = 20
"""How many earlier items a lesson carries."""
SECOND = 1_000_000
VISIT_GAP = 1800 * SECOND
"""A longer pause starts a new visit."""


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


Table = TypeVar("Table", Columns, RatingColumns)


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
    ratings: RatingColumns | None = None
    """What the ratings among the events teach besides, low ones too."""

    @classmethod
    def of(cls, histories: Histories, names: dict[int, str], settings: ModelSettings) -> Self:
        """What the fresh events of `histories` teach."""
        weights, ratings = weigh(histories, settings)
        events = in_time_order(histories, np.flatnonzero(histories.fresh & (weights > 0)))
        taught = histories.offsets[1:].copy()
        _back_over_fresh(histories.offsets, histories.fresh, taught)
        columns = draw_lessons(events, histories, weights, taught)
        if len(ratings) and len(rated := np.flatnonzero(histories.fresh & ~np.isnan(ratings))):
            rated = in_time_order(histories, rated)
            return cls(columns, names, draw_ratings(rated, histories, ratings, taught))
        return cls(columns, names)

    def __len__(self) -> int:
        return len(self.columns.item) + (len(self.ratings.item) if self.ratings else 0)

    def pack(self) -> bytes:
        """Ratings go last, and only where there are any."""
        keys, rated = set(self.columns.item.tolist()), []
        if self.ratings:
            keys.update(self.ratings.item.tolist())
            rated = [len(self.ratings.item), *(each.data for each in self.ratings)]
        names, liked = {key: self.names[key] for key in keys}, (each.data for each in self.columns)
        return bytes(msgpack.packb([len(self.columns.item), names, *liked, *rated]))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        count, names, *packed = msgpack.unpackb(data, strict_map_key=False)
        liked, rated = packed[: len(Columns._fields)], packed[len(Columns._fields) :]
        ratings = _filled(blank_ratings(rated[0]), rated[1:]) if rated else None
        return cls(_filled(_blank(count), liked), names, ratings)


def _filled(columns: Table, packed: list[bytes]) -> Table:
    for column, content in zip(map(np.ravel, columns), packed, strict=True):
        column[:] = np.frombuffer(content, column.dtype)
    return columns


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
        share = damping(event, start, stop, left_out[user], item, time)
        out.weight[lesson] = weights[event] * share
        # A repeat counts at its newest place, and a dislike takes the item back.
        met[0], met_count, found, same_visit = item[event], 1, 0, True
        for earlier in range(event - 1, max(start, event - 2 * CONTEXT) - 1, -1):
            same_visit &= time[earlier + 1] - time[earlier] <= VISIT_GAP
            if weights[earlier] == 0 or occurrences(pointer(met, 0), met_count, item[earlier]):
                continue
            met[met_count] = item[earlier]
            met_count += 1
            if weights[earlier] > 0:
                out.context[lesson, found] = item[earlier]
                out.in_visit[lesson] += same_visit
                found += 1
                if found == CONTEXT:
                    break
