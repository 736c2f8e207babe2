"""What ratings teach: each comes with its user's ratings before it, and with no user id."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.kernels import lean
from headrace.model.damping import Contacts, damping
from headrace.model.histories import RECENT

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

    def part(self, rows: slice | Longs | Bools) -> "RatingColumns":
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


def draw_ratings(events: Longs, contacts: Contacts, ratings: Floats) -> RatingColumns:
    """As `draw_lessons`, for rows whose `ratings` stand."""
    out = blank_ratings(len(events))
    _draw(events, contacts, ratings, out)
    return out


@lean
def _draw(events: Longs, contacts: Contacts, ratings: Floats, out: RatingColumns) -> None:
    offsets, item, time = contacts.offsets, contacts.item, contacts.time
    for lesson, event in enumerate(events):
        user = np.searchsorted(offsets, event, "right") - 1
        start, found = offsets[user], 0
        out.item[lesson], out.time[lesson] = item[event], time[event]
        out.rating[lesson] = ratings[event]
        out.weight[lesson], _ = damping(contacts, user, event)
        for earlier in range(event - 1, max(start, event - RECENT) - 1, -1):
            if not np.isnan(ratings[earlier]):
                out.context[lesson, found] = item[earlier]
                out.given[lesson, found] = ratings[earlier]
                found += 1
                if found == EARLIER:
                    break
        out.known[lesson] = found
