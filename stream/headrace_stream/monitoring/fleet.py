"""Figures of the fleet, which is all the workers and API processes that share a store.

Each process adds samples of its lists and clicks to Redis, and reads the figures from there.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from headrace.arrays import name_key
from headrace.data.lists import TRENDING, Lists
from headrace.data.products import Products
from headrace.settings import Settings
from headrace.store.samples import STAGES, Listed, Monitoring, read_figures
from headrace.store.store import Store
from headrace_stream.monitoring.coverage import survey
from headrace_stream.monitoring.item_stats import ItemStats
from headrace_stream.monitoring.series import Reading

Clock = Callable[[], float]
"""Unix seconds."""


class RateLimit:
    """A token bucket. Past `rate` a second only a sample is taken, which bounds the cost."""

    def __init__(self, clock: Clock, rate: float, burst: int, least: int) -> None:
        self._clock, self._rate, self._burst, self._least = clock, rate, burst, least
        self._left, self._at = float(burst), clock()

    def take(self, offered: int) -> slice | None:
        """An evenly spread sample of `offered` things, or None if the limit is nearly used up."""
        now = self._clock()
        self._left = min(self._left + max(now - self._at, 0) * self._rate, self._burst)
        self._at, count = now, min(offered, int(self._left))
        if not count or count < min(offered, self._least):
            return None
        self._left -= count
        step = offered // count
        return slice(0, count * step, step)


SAMPLES_A_SECOND = 200
"""The limit for each process, so that a busy one cannot fill the shared window alone."""
SURVEY_SECONDS = 10

Sample = TypeVar("Sample")


class Fleet:
    """Samples wait in memory, at most a window of them, until `exchange` is called."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._clock, self._size, self._k = clock, settings.coverage_window, settings.list_size
        self._lists = {stage: deque[Listed](maxlen=self._size) for stage in STAGES}
        self._clicks: deque[int] = deque(maxlen=self._size)
        self._list_limits = {stage: self._rate_limit() for stage in STAGES}
        self.click_limit = self._rate_limit()
        self._unsurveyed: set[str] = set()

    def add_lists(self, stage: str, items: Products, lists: Lists, users: Sequence[int]) -> None:
        if not (some := self._list_limits[stage].take(len(users))):
            return
        keys = items.ids.keys
        if lists.names is not items.ids.names:  # They were ranked along with a caller's own ids.
            keys = np.array([name_key(name) for name in lists.names], np.uint64)
        for user in users[some]:
            rows = lists.rows[user, : min(lists.lengths.item(user), self._k)]
            self._lists[stage].append(
                Listed(lists.sources.item(user) == TRENDING, items.product_keys(keys[rows]))
            )

    def add_clicks(self, items: list[int]) -> None:
        self._clicks.extend(items)

    def exchange(
        self, store: Store, item_stats: ItemStats | None, last: bool = False
    ) -> list[Reading]:
        """The `last` one, at exit, computes the figures even if another process just has."""
        shared, now = Monitoring(store.server, self._size, self._k), self._clock()
        shared.add_clicks(_drained(self._clicks))
        for stage, waiting in self._lists.items():
            if lists := _drained(waiting):
                shared.add_lists(stage, lists)
                self._unsurveyed.add(stage)
            due = stage in self._unsurveyed
            if item_stats and due and shared.claim(stage, now, 0 if last else SURVEY_SECONDS):
                window, reference = shared.window(stage), shared.reference(stage)
                shared.save(stage, *survey(window, self._size, item_stats, reference, now))
                self._unsurveyed.remove(stage)
        surveyed = [
            Reading(name, (stage,), value)
            for stage, figures in read_figures(store.server).items()
            for name, value in figures.items()
        ]
        return [*surveyed, *_store_readings(store)]

    def _rate_limit(self) -> RateLimit:
        burst = max(self._size, SAMPLES_A_SECOND)
        return RateLimit(self._clock, SAMPLES_A_SECOND, burst, least=SAMPLES_A_SECOND // 4)


def _drained(waiting: deque[Sample]) -> list[Sample]:
    return [waiting.popleft() for _ in range(len(waiting))]


def _store_readings(store: Store) -> Iterator[Reading]:
    yield Reading("dead_letters", (), store.dead_letters.counts().kept)
    for generation in store.generations.manifest().generations[:1]:
        yield Reading("generation_created_timestamp_seconds", (), generation.created)
    if not (refit := store.refits.last_outcome()):
        return
    yield Reading("refit_success", (), int(refit.succeeded))
    yield Reading("refit_duration_seconds", (), refit.seconds)
    yield Reading("refit_end_timestamp_seconds", (), refit.started + refit.seconds)
    if refit.gate and (scores := refit.gate.scores).events:
        yield Reading("refit_gate_score", ("refit",), scores.ndcg)
        for model, baseline in ("trending", scores.trending), ("current", scores.current):
            if baseline:
                yield Reading("refit_gate_score", (model,), baseline.theirs)
                yield Reading("refit_gate_score", (f"refit_against_{model}",), baseline.ours)
