"""A worker's life: connect, join the group, run batches, drain and leave."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from typing import Any, TypeVar

import structlog

from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.announcing import Announcer
from headrace_stream.backoff import Backoff
from headrace_stream.batches import Batches
from headrace_stream.catalog_topic import CatalogTopic
from headrace_stream.consuming import WATCH_SECONDS
from headrace_stream.health import Health
from headrace_stream.journal_follower import JournalFollower
from headrace_stream.kafka.sending import open_sender
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.list_topic import ListTopic
from headrace_stream.membership import enrol, stay_enrolled
from headrace_stream.metrics import Metrics
from headrace_stream.racing import first_of, wind_up
from headrace_stream.step import Step
from headrace_stream.step_thread import StepThread

log = structlog.get_logger()

Result = TypeVar("Result")


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._thread = StepThread()
        self.health = Health()
        self.metrics = Metrics(settings)
        self.metrics_port = 0

    @property
    def events(self) -> int:
        """The records handled so far."""
        tally = self.metrics.tally
        return tally.stored + tally.duplicates + tally.dead_letters + tally.skipped

    async def run(self, stop: asyncio.Event) -> None:
        """Once `stop` is set, finishes the batch in hand, commits and returns."""

        async def stopped() -> None:
            await stop.wait()
            self.health.block("worker", "stopping")

        with self._thread:
            await first_of(stopped(), self._serve())
        log.info("Stopped", events=self.events)

    async def _serve(self) -> None:
        stack = AsyncExitStack()
        try:
            await self._consume(stack)
        finally:
            await wind_up(stack.aclose())

    async def _consume(self, stack: AsyncExitStack) -> None:
        settings, call, tally = self._settings, self._thread.call, self.metrics.tally
        topics = stack.enter_context(closing(Topics(settings)))
        store = stack.enter_context(await self._patiently(call, Store.open, settings))
        stack.enter_context(self.metrics.syncing(store))
        journal = JournalFollower(store, settings)
        stack.push_async_callback(journal.close)
        announce = None
        if name := settings.kafka_list_topic:
            sender = await self._patiently(
                lambda: stack.enter_async_context(open_sender(name, settings, compacted=True))
            )
            announce = Announcer(ListTopic(store, sender).announce)
        step: Step = await self._patiently(
            call, lambda: Step(store, settings, tally, announce=announce, observer=self.metrics)
        )
        stack.push_async_callback(call, step.close)
        await self._patiently(enrol, store, settings)
        gc.freeze()  # Or each full collection stops the batches to walk numba's objects.

        async def stay() -> None:
            topic, thread = await self._wait_for_topic(topics), self._thread
            batches = Batches(
                store, settings, topic, thread, self.health, self.metrics, step, announce, journal
            )
            await first_of(batches.stay(topics), journal.keep_following())

        async def consume_events() -> None:
            while True:
                await self._patiently(stay)

        items = settings.kafka_catalog_topic
        catalog = [CatalogTopic(store, settings, items, journal).run()] if items else []
        await first_of(consume_events(), stay_enrolled(store, settings), *catalog)

    async def _wait_for_topic(self, topics: Topics) -> Topic:
        name, told = self._settings.kafka_topic, False
        while not (topic := await topics.find(name)):
            self.health.pulse()
            self.health.block("worker", f"waiting for the topic {name} to be created")
            if not told:
                log.warning("The topic does not exist yet; waiting for it", topic=name)
                told = True
            await asyncio.sleep(WATCH_SECONDS / 2)
        return topic

    async def _patiently(self, attempt: Callable[..., Awaitable[Result]], *given: Any) -> Result:
        backoff = Backoff()
        while True:
            self.health.pulse()
            try:
                return await attempt(*given)
            except Outage as outage:
                self.health.block("worker", str(outage))
                self.metrics.outages += 1
                await asyncio.sleep(backoff.after(outage))
