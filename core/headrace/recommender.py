"""The whole loop in memory, with no servers."""

import time
from typing import Any

from headrace.events.clock import EventClock
from headrace.events.memory import to_events
from headrace.model.engine import Engine
from headrace.model.fitting import fit
from headrace.model.lessons import Lessons
from headrace.model.lists import Entry
from headrace.settings import Settings
from headrace.store.memory import MemoryHistories


class Recommender:
    """The worker's engine, over histories in memory.

    >>> recommender = Recommender()
    >>> clicks = [("ann", "tea"), ("ann", "mug"), ("bo", "soap"), ("cy", "tea")]
    >>> recommender.learn([{"user": user, "item": item} for user, item in clicks])
    >>> recommender.refit()
    >>> [entry.item for entry in recommender.recommend("cy", 10)]
    ['mug', 'soap']
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._histories = MemoryHistories()
        self._engine = Engine(self.settings)
        self._clock = EventClock()

    def learn(self, events: Any) -> None:
        """Takes a polars or pandas frame, or an iterable of mappings. Lists change at once.

        An event that was learned before changes nothing. If one is bad, none is learned.
        """
        batch = to_events(events, self.settings)
        arrival = time.time_ns() // 1000
        self._clock(batch, arrival)
        histories = self._histories.append(batch, arrival)
        self._engine.learn(Lessons.of(histories, batch.names, self.settings))

    def refit(self) -> None:
        """Does the nightly job on everything learned so far."""
        self._engine = fit(*self._histories.everything(), self.settings)

    def recommend(self, user: str | int, k: int = 10) -> list[Entry]:
        """The user's best `k` items, best first. An unknown user gets trending items."""
        return self._engine.recommend(
            self._histories.read([str(user)]), k, self._clock.now
        ).entries(0)
