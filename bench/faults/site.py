"""A site in simulated time: the real step, refit and metrics on a real Redis, with no Kafka."""

import shutil
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import redis
from pydantic import SecretStr

from bench.faults.alerts import scrape
from headrace.data.query import Query
from headrace.store.samples import SERVED
from headrace.store.store import Store
from headrace_batch.refit import Rejected, refit
from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.step import Step

DAY = 86_400
TICK = 300
"""Seconds between scrapes. Each tick's events are one batch."""
SURVEY_SECONDS = 1800
"""In place of every 10 s, which would take most of the run."""


class Site:
    """`events` are in time order. A fault changes them, `refitting`, `working` or `ranker`."""

    def __init__(self, settings, events, now, saved=None):
        self.events, self.now, self.scrapes = events, now, []
        self.refitting, self.working, self.ranker = True, True, None
        self._read = int(events.time.searchsorted(now * 10**6))
        self._stack = stack = ExitStack()
        self._redis = LocalRedis()
        if saved:
            shutil.copy(saved, self._redis.directory / "dump.rdb")
        stack.enter_context(self._redis)
        stack.enter_context(
            patch("headrace_stream.monitoring.fleet.SURVEY_SECONDS", SURVEY_SECONDS)
        )
        self._settings = settings.model_copy(update={"redis_url": SecretStr(self._redis.url)})
        self._store = stack.enter_context(Store.open(self._settings))
        if self._read and not saved:
            self._store.histories.load(events.take(np.arange(self._read)))
            self._refit()
        self._metrics = metrics = WorkerMonitor(self._settings, lambda: self.now)
        self._step = Step(
            self._store,
            self._settings,
            metrics.counters,
            lambda *_: self.now * 10**6,
            observer=metrics,
        )
        stack.callback(self._step.close)

    def run_until(self, end):
        hour, minute = map(int, self._settings.refit_at.split(":"))
        while self.now < end:
            self.now += TICK
            arrived = int(self.events.time.searchsorted(self.now * 10**6))
            due = (self.now - hour * 3600 - minute * 60) % DAY < TICK
            if due and self.refitting and self._read:
                self._take_up(self._refit())
            if self.working:
                self._work(self.events.take(np.arange(self._read, arrived)))
                self._read = arrived
            self._metrics.lag = arrived - self._read  # What a worker asks the brokers.
            self._metrics.sync(self._store)
            self.scrapes.append(scrape(self._metrics.registry))

    def save(self, path):
        """Redis's data, from which another site can go on."""
        with redis.Redis.from_url(self._redis.url) as client:
            client.save()
        shutil.copy(self._redis.directory / "dump.rdb", path)

    def close(self):
        self._stack.close()

    def _work(self, batch):
        step, now = self._step, self.now * 10**6
        step.catch_up(now)
        if self.ranker:
            # Over the same features, so that the candidates stay as they were.
            scorers = step.live.engine.scorers
            usual = scorers["for-you"].ranker
            scorers.use("for-you", self.ranker.over(usual.features, usual.user_features))
        if len(batch):
            # Each user is served a list before they click.
            engine, histories = step.live.engine, self._store.histories.read(batch.users).histories
            lists = engine.recommend(histories, Query(explore=True), now)
            self._metrics.record_lists(SERVED, engine, lists, histories, range(len(histories)))
            step.run(batch)
        self._metrics.progressed()

    def _refit(self):
        """The new generation's number, or None if the gate rejects it."""
        clock = SimpleNamespace(time=lambda: self.now)
        with patch("headrace_batch.refit.time", clock), suppress(Rejected):
            return refit(self._store, self._settings).number

    def _take_up(self, generation):
        """It loads in the background, and simulated hours would pass meanwhile."""
        while generation and self._step.live.generation != generation:
            self._step.live.catch_up()
            time.sleep(0.01)
