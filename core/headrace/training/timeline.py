"""Every stored event in time order, as a refit reads it, wherever the histories are held."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from headrace.arrays import Bools, Doubles, Ints, Longs
from headrace.data.histories import Histories
from headrace.data.profile import EncodedHistories
from headrace.data.query import Lists, Query
from headrace.data.updates import RatingUpdates, UpdateColumns
from headrace.engine import Engine
from headrace.signals.live import learn

if TYPE_CHECKING:
    from headrace.training.als import AlsTrainer
    from headrace.training.local import LocalTimeline

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CHUNK = 50_000
"""About how many updates are drawn at a time."""
_END = int(np.iinfo(np.int64).max)


class ExamplePoint(NamedTuple):
    """The instant before an event: its user's rows of strictly earlier times, and the clock."""

    event: int
    start: int
    stop: int
    now: int


class Timeline(ABC):
    """Plays the liked events through an engine. A position is an index into `times`.

    `LocalTimeline` holds every event. Another kind may hold only the newest: the `older` ones
    then have negative positions, and can be learned and counted but not looked at.
    """

    times: Longs
    histories: Histories
    """Those of the users of all events that `events_at` was asked for, at least."""
    past: EncodedHistories
    most_gathered: int | None = None
    """The most cells of a matrix that may be brought into this process."""

    def __init__(self, engine: Engine, older: int = 0) -> None:
        self.engine, self.older = engine, older
        self.position = self._chunk_stop = -older
        self._ratings_until = -_END

    def __len__(self) -> int:
        return len(self.times)

    @property
    @abstractmethod
    def first_time(self) -> int:
        """Of the oldest event, held or not."""

    @abstractmethod
    def events_at(self, positions: Longs) -> Longs:
        """The events' rows in `histories` and `past`, both of which this may lengthen."""

    @abstractmethod
    def items_at(self, positions: Longs | slice) -> Ints:
        """The engine's row for each event's item."""

    @abstractmethod
    def users_at(self, positions: slice) -> Longs:
        """A number for each event's user."""

    @abstractmethod
    def listable(self) -> Bools:
        """By position: whether a list could have held the event's item."""

    @abstractmethod
    def older_counts(self, half_life: float) -> Doubles:
        """By item: log2 of the older events' sum of 2^((time - `times[0]`) / `half_life`)."""

    @abstractmethod
    def factoring(self) -> "AlsTrainer":
        """A new ALS model of these events."""

    @abstractmethod
    def each(
        self,
        work: Callable[Concatenate["LocalTimeline", Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """Calls a module's function on each share of the users, where that share is held.

        Every share has the item rows of the engine that is being fitted.
        """

    @abstractmethod
    def through(self, engine: Engine) -> Self:
        """The same events from their start, for another engine with the same weights."""

    @abstractmethod
    def _chunk_at(self, position: int) -> tuple[int, UpdateColumns]:
        """Some updates that include that of `position`, after the position of the first."""

    def start_of_instant(self, position: int) -> int:
        """The first position with the same time, so that a basket is never cut in two."""
        if position >= len(self):
            return len(self)
        return int(np.searchsorted(self.times, self.times[position]))

    def time_at(self, position: int) -> int:
        """Events of earlier times lie before the position's instant, liked or not."""
        return int(self.times[position]) if position < len(self) else _END

    def advance(self, stop: int) -> None:
        """Learns every event before position `stop`."""
        while self.position < stop:
            if self.position >= self._chunk_stop:
                self._chunk_start, self._chunk = self._chunk_at(self.position)
                self._chunk_stop = self._chunk_start + len(self._chunk.item)
            last = min(stop, self._chunk_stop)
            first = self._chunk_start
            updates = self._chunk.part(slice(self.position - first, last - first))
            learn(self.engine.live, self.engine.switches, updates)
            if self.engine.extras.ratings:
                self._learn_ratings(last)
            self.position = last

    def _learn_ratings(self, stop: int) -> None:
        """Low ratings have no position, so ratings go by their times."""
        since, until = self.time_at(self.position), self.time_at(stop)
        if until > self._ratings_until:
            self._ratings_until = self.time_at(max(stop, self.position + CHUNK))
            parts = self.each(_rating_updates, since, self._ratings_until)
            drawn = RatingUpdates._make(map(np.concatenate, zip(*parts, strict=True)))
            self._ratings = drawn.part(np.argsort(drawn.time, kind="stable"))
        span = slice(*self._ratings.time.searchsorted([since, until]))
        self.engine.learn_ratings(self._ratings.part(span))

    def moments(self, positions: Longs) -> Iterator[ExamplePoint]:
        """Advances to the instant before each of the ascending `positions`."""
        events = self.events_at(positions)
        offsets = self.histories.offsets
        starts = offsets[np.searchsorted(offsets, events, "right") - 1]
        instants = np.searchsorted(self.times, self.times[positions])
        for event, start, instant in zip(
            events.tolist(), starts.tolist(), instants.tolist(), strict=True
        ):
            self.advance(instant)
            stop = start + int(self.past.time[start:event].searchsorted(self.past.time[event]))
            yield ExamplePoint(event, start, stop, int(self.times[max(instant - 1, 0)]))

    def recommend(self, moment: ExamplePoint, query: Query | int) -> Lists:
        """The list that the moment's user would get."""
        return self.engine.rank(self.past, np.array([moment.start, moment.stop]), query, moment.now)


def _rating_updates(share: "LocalTimeline", since: int, until: int) -> RatingUpdates:
    return share.rating_updates(since, until)
