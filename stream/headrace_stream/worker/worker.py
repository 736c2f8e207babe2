"""A worker's life: connect, join the group, run batches, drain and leave."""

import asyncio
import gc
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from typing import Any, TypeVar

import structlog
import uvloop

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.concurrency import Backoff, StepThread, first_of, wind_up
from headrace_stream.kafka.list_topic import ListTopic
from headrace_stream.kafka.membership import enrol, stay_enrolled
from headrace_stream.kafka.producer import open_sender
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.monitoring.health import STALL_SECONDS, Health, serve_status
from headrace_stream.monitoring.worker_metrics import Metrics
from headrace_stream.worker.announce import ListTopicSender
from headrace_stream.worker.catalog_topic import CatalogTopic
from headrace_stream.worker.consumer import WATCH_SECONDS, EventConsumer
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.step import Step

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
        counters = self.metrics.counters
        return counters.stored + counters.duplicates + counters.dead_letters + counters.skipped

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
        settings, call, counters = self._settings, self._thread.call, self.metrics.counters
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
            announce = ListTopicSender(ListTopic(store, sender).announce)
        step: Step = await self._patiently(
            call, lambda: Step(store, settings, counters, announce=announce, observer=self.metrics)
        )
        stack.push_async_callback(call, step.close)
        await self._patiently(enrol, store, settings)
        gc.freeze()  # Or each full collection stops the batches to walk numba's objects.

        async def stay() -> None:
            topic, thread = await self._wait_for_topic(topics), self._thread
            batches = EventConsumer(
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


def run_worker(settings: Settings) -> None:
    """Consumes Kafka until SIGTERM or SIGINT, then drains, commits and returns."""

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await worker.run(stop)

    worker = Worker(settings)
    with serve_status(worker.health, worker.metrics.registry, settings):
        uvloop.run(until_signalled())


@contextmanager
def worker_in_background(settings: Settings) -> Iterator[Worker]:
    """Enters once the worker is ready. Leaving drains and commits, and raises what it raised."""
    worker, stop, loop = Worker(settings), asyncio.Event(), uvloop.new_event_loop()
    with (
        serve_status(worker.health, worker.metrics.registry, settings) as worker.metrics_port,
        closing(loop),
        ThreadPoolExecutor(1, thread_name_prefix="headrace-worker") as thread,
    ):
        running = thread.submit(loop.run_until_complete, worker.run(stop))
        try:
            _wait_until_ready(worker, running)
            yield worker
        finally:
            loop.call_soon_threadsafe(stop.set)
            running.result()


def _wait_until_ready(worker: Worker, running: Future[None]) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    while (obstacles := worker.health.obstacles()) and not running.done():
        if time.monotonic() > deadline:
            raise HeadraceError(f"The worker did not become ready ({'; '.join(obstacles)})")
        time.sleep(0.02)
    if running.done():
        running.result()
