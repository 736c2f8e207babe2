"""What ratings teach: each comes with its user's ratings before it, and with no user id."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints, Keys, Longs
from headrace.kernels import lean
from headrace.model.damping import damping
from headrace.model.histories import RECENT, Histories

EARLIER = 32
"""How many earlier ratings a lesson carries. They stand in for the user's vector, which would
mean nothing to the next generation."""


class RatingColumns(NamedTuple):
    """A row per rating. Items are keys, or an engine's rows once it has looked them up."""

    item: Array
    context: Array
    """(lessons, EARLIER): other items that the user has rated, newest first, then zeros."""
    given: Floats
    """Their ratings."""
    known: Ints
    """How many of them there are."""
    rating: Floats
    weight: Floats
    time: Longs

    def part(self, rows: slice | Longs) -> "RatingColumns":
        return RatingColumns._make([column[rows] for column in self])


def blank_ratings(count: int) -> RatingColumns:
    return RatingColumns(
        np.zeros(count, np.uint64),
        np.zeros((count, EARLIER), np.uint64),
        np.zeros((count, EARLIER), np.float32),
        np.zeros(count, np.int32),
        np.zeros(count, np.float32),
        np.zeros(count, np.float32),
        np.zeros(count, np.int64),
    )


def draw_ratings(
    events: Longs, histories: Histories, ratings: Floats, taught: Longs
) -> RatingColumns:
    """As `draw_lessons`, for rows whose `ratings` stand."""
    out, left_out = blank_ratings(len(events)), histories.omitted()
    _draw(events, histories.offsets, taught, left_out, histories.item, histories.time, ratings, out)
    return out


@lean
def _draw(
    events: Longs,
    offsets: Longs,
    taught: Longs,
    left_out: Longs,
    item: Keys,
    time: Longs,
    ratings: Floats,
    out: RatingColumns,
) -> None:
    for lesson, event in enumerate(events):
        user = np.searchsorted(offsets, event, "right") - 1
        start, stop, found = offsets[user], max(taught[user], event + 1), 0
        out.item[lesson], out.time[lesson] = item[event], time[event]
        out.rating[lesson] = ratings[event]
        out.weight[lesson] = damping(event, start, stop, left_out[user], item, time)
        for earlier in range(event - 1, max(start, event - RECENT) - 1, -1):
            if not np.isnan(ratings[earlier]):
                out.context[lesson, found] = item[earlier]
                out.given[lesson, found] = ratings[earlier]
                found += 1
                if found == EARLIER:
                    break
        out.known[lesson] = found
