"""The events to predict, and what may be known at the instant before each."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headrace.arrays import Array, Ints, Longs
from headrace.training.timeline import LocalTimeline, Timeline


@dataclass(frozen=True, slots=True)
class Cases:
    """Every array has a row per event to predict, in time order."""

    positions: Longs
    """In the timeline."""
    instants: Longs
    """The positions before this one have strictly earlier times."""
    users: Longs
    starts: Longs
    stops: Longs
    """The user's strictly earlier events are rows `starts:stops` of the histories."""
    answers: Ints
    """The item's row."""

    @classmethod
    def at(cls, timeline: Timeline, positions: Longs) -> Self:
        """For ascending `positions`. The timeline does not move."""
        events = timeline.events_at(positions)
        offsets = timeline.histories.offsets
        users = np.searchsorted(offsets, events, "right") - 1
        starts = offsets[users]
        instants = np.searchsorted(timeline.times, timeline.times[positions])
        stops = starts + earlier_events(timeline.encoded.time, starts, events)
        return cls(positions, instants, users, starts, stops, timeline.encoded.row[events])

    @classmethod
    def sample(cls, timeline: LocalTimeline, start: int, stop: int, most: int, seed: int) -> Self:
        """At most `most` of the events at positions `start:stop` that a list could have held."""
        pool = np.flatnonzero(timeline.predictable()[start:stop]) + start
        chosen = np.random.default_rng(seed).choice(pool, min(most, len(pool)), replace=False)
        return cls.at(timeline, np.sort(chosen))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice | Array) -> Self:
        return type(self)(*(getattr(self, column.name)[part] for column in fields(self)))


def earlier_events(time: Longs, starts: Longs, events: Longs) -> Longs:
    """For each event, how many of its history, from row `starts`, have a strictly earlier time."""
    earlier = [time[a:b].searchsorted(time[b]) for a, b in zip(starts, events, strict=True)]
    return np.array(earlier, np.int64)
