"""Plays stored histories through an engine in time order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Floats, Longs
from headrace.kernels import lean
from headrace.model.engine import Engine
from headrace.model.histories import RECENT, Histories
from headrace.model.lessons import draw_lessons, in_time_order
from headrace.model.lists import Lists
from headrace.model.live import learn
from headrace.model.profile import Past
from headrace.model.repeats import free_to_list
from headrace.model.weights import type_weights

LONGEST_HISTORY = 20_000
"""More events than this are a bot's, and a replay takes only the newest `RECENT` of them."""

_CHUNK = 50_000


class Moment(NamedTuple):
    """The instant before an event: its user's rows of strictly earlier times, and the clock."""

    event: int
    start: int
    stop: int
    now: int


class Replay:
    """A position is an index into `order`, the liked events in time order."""

    def __init__(self, engine: Engine, histories: Histories, names: dict[int, str]) -> None:
        self.engine, self.histories = engine, histories
        weights = type_weights(histories.kind, engine.settings)
        self.order = in_time_order(histories, counted_events(histories, weights))
        self.times = histories.time[self.order]
        # Items that are yet to come get their rows now. No signal offers one before its time.
        for first in range(0, len(self.order), _CHUNK):
            engine.items.add(histories.item[self.order[first : first + _CHUNK]], names)
        engine.make_room()
        self.past = engine.past(histories)
        self.position = 0
        self._chunk_stop = 0

    def __len__(self) -> int:
        return len(self.order)

    def start_of_instant(self, position: int) -> int:
        """The first position with the same time, so that a basket is never cut in two."""
        if position >= len(self):
            return len(self)
        return int(np.searchsorted(self.times, self.times[position]))

    def predictable(self) -> Bools:
        """By position: whether a list could have held the event's item."""
        if self.engine.settings.repeats:
            return np.ones(len(self), np.bool_)
        first = np.zeros(len(self.past.row), np.bool_)
        last_user = np.full(len(self.engine.items), -1, np.int64)
        _mark_first_contacts(self.histories.offsets, self.past, last_user, first)
        return first[self.order]

    def listable(self) -> Bools:
        """As `predictable`, with the repeats that `repeat_after_days` allows."""
        if not len(self.past.until):
            return self.predictable()
        return free_to_list(self.histories, self.past.row, self.past.until)[self.order]

    def advance(self, stop: int) -> None:
        """Learns every event before position `stop`."""
        while self.position < stop:
            if self.position >= self._chunk_stop:
                self._draw_chunk()
            last = min(stop, self._chunk_stop)
            first = self._chunk_start
            lessons = self._chunk.part(self.position - first, last - first)
            learn(self.engine.live, self.engine.switches, lessons)
            self.position = last

    def moments(self, positions: Longs) -> Iterator[Moment]:
        """Advances to the instant before each of the ascending `positions`."""
        offsets, events = self.histories.offsets, self.order[positions]
        starts = offsets[np.searchsorted(offsets, events, "right") - 1]
        instants = np.searchsorted(self.times, self.times[positions])
        for event, start, instant in zip(
            events.tolist(), starts.tolist(), instants.tolist(), strict=True
        ):
            self.advance(instant)
            stop = start + int(self.past.time[start:event].searchsorted(self.past.time[event]))
            yield Moment(event, start, stop, int(self.times[max(instant - 1, 0)]))

    def recommend(self, moment: Moment, k: int) -> Lists:
        """The list that the moment's user would get."""
        return self.engine.rank(self.past, np.array([moment.start, moment.stop]), k, moment.now)

    def _draw_chunk(self) -> None:
        self._chunk_start, self._chunk_stop = self.position, self.position + _CHUNK
        events = self.order[self._chunk_start : self._chunk_stop]
        none_taught = self.histories.offsets[:-1]
        lessons = draw_lessons(events, self.histories, self.past.weight, none_taught)
        self._chunk = self.engine.look_up(lessons)


def counted_events(histories: Histories, weights: Floats) -> Longs:
    """The rows that a refit learns from. A bot would otherwise fill the ranker's examples."""
    counted, offsets = weights > 0, histories.offsets
    for user in np.flatnonzero(np.diff(offsets) > LONGEST_HISTORY):
        counted[offsets[user] : offsets[user + 1] - RECENT] = False
    return np.flatnonzero(counted)


@lean
def _mark_first_contacts(offsets: Longs, past: Past, last_user: Longs, first: Bools) -> None:
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            row = past.row[event]
            if row >= 0:
                first[event] = last_user[row] != user
                last_user[row] = user
