"""The events that a placement should have predicted, and what was known before each."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from headrace.arrays import ODD, Array, Ints, Longs
from headrace.data.histories import SECOND
from headrace.data.orders import order_starts
from headrace.data.profile import VISIT, EncodedHistories
from headrace.placements.built_in import LEARNED
from headrace.training.timeline import LocalTimeline, Timeline

LARGEST_CART = 3
LEAST_PURCHASES = 0.001
BEFORE_ORDER = 3600 * SECOND
"""A cart's case is set this long before its order, so the model has not seen the buyer's views."""


@dataclass(frozen=True, slots=True)
class Cases:
    """Every array has a row per event to predict, in the order in which they are asked."""

    positions: Longs
    """In the timeline."""
    instants: Longs
    """Each is asked when the positions before this one have been learned."""
    users: Longs
    starts: Longs
    stops: Longs
    """What is known of the user is rows `starts:stops` of `events`."""
    answers: Ints
    """The item's row."""
    events: EncodedHistories

    @classmethod
    def at(cls, timeline: Timeline, positions: Longs, placement: str = "for-you") -> Self:
        """For ascending `positions`. The timeline does not move."""
        rows = timeline.events_at(positions)
        events = timeline.encoded
        instants = timeline.times.searchsorted(timeline.times[positions])
        cases = cls(positions, instants, *earlier_rows(events, rows), events.row[rows], events)
        return cases._of_carts(timeline, rows) if placement == "bought-together" else cases

    @classmethod
    def sample(cls, timeline: LocalTimeline, start: int, stop: int, most: int, seed: int) -> Self:
        """At most `most` of the events at positions `start:stop` that a list could have held."""
        pool = np.flatnonzero(timeline.predictable()[start:stop]) + start
        chosen = np.random.default_rng(seed).choice(pool, min(most, len(pool)), replace=False)
        return cls.at(timeline, np.sort(chosen))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice | Array) -> Self:
        return replace(
            self, **{each.name: getattr(self, each.name)[part] for each in fields(self)[:-1]}
        )

    def ask(self, timeline: Timeline, case: int) -> tuple[EncodedHistories, int]:
        """Advances the timeline to a case, and returns its user's events and the time."""
        timeline.advance(instant := self.instants.item(case))
        now = timeline.times.item(max(instant - 1, 0))
        return self.events.between(self.starts[case], self.stops[case]), now

    def _of_carts(self, timeline: Timeline, rows: Longs) -> Self:
        """Makes each purchase a case whose history is a cart of a few other items of its order."""
        events, orders, carts = self.events, order_starts(timeline.histories), []
        keys = timeline.histories.item
        for row, stop in zip(rows.tolist(), events.offsets[self.users + 1].tolist(), strict=True):
            lines = orders[row] + np.flatnonzero(orders[orders[row] : stop] == orders[row])
            liked = (events.weight[lines] > 0) & (events.row[lines] >= 0)
            lines = lines[liked & (keys[lines] != keys[row])]
            # Hashes take the place of random numbers, so that every refit draws the same cart.
            seconds = np.uint64(events.time[row] // SECOND)
            draws = (keys[lines] ^ keys[row]) * ODD + keys[row : row + 1] * seconds
            size = 1 + int(draws[:1].sum() >> 40) % LARGEST_CART
            carts.append(events.row[lines[np.argsort(draws)[:size]]])
        lengths = np.array(list(map(len, carts)), np.int64)
        items, offsets = np.concatenate([events.row[:0], *carts]), np.append(0, lengths.cumsum())
        instants = timeline.times.searchsorted(events.time[orders[rows]] - BEFORE_ORDER)
        times = timeline.times[(instants - 1).clip(0)].repeat(lengths)
        kinds, weights = np.full(len(items), VISIT, np.uint8), np.ones(len(items), np.float32)
        visits = EncodedHistories(offsets, items, weights, times, kinds)
        cases = replace(
            self, instants=instants, starts=offsets[:-1], stops=offsets[1:], events=visits
        )
        order = np.argsort(instants, kind="stable")
        return cases[order[lengths[order] > 0]]


def targets_in(timeline: Timeline, positions: Longs, placement: str) -> Longs:
    """Those of the positions whose events the placement should predict.

    Where hardly anything is bought, the next purchase is whatever is played or read next.
    """
    targets = positions[timeline.targets[positions] >> LEARNED.index(placement) & 1 > 0]
    if placement == "next-purchase" and len(targets) < len(positions) * LEAST_PURCHASES:
        return positions
    return targets


def earlier_rows(events: EncodedHistories, rows: Longs) -> tuple[Longs, Longs, Longs]:
    """Each row's user, and where that user's strictly earlier events start and stop."""
    users = events.offsets.searchsorted(rows, "right") - 1
    starts, time = events.offsets[users], events.time
    stops = [a + time[a:b].searchsorted(time[b]) for a, b in zip(starts, rows, strict=True)]
    return users, starts, np.array(stops, np.int64)
