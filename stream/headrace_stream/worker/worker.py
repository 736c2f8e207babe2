"""A worker's life: connect, run the group loops, drain and leave.

The path of a batch is in event_topic.py.
"""

import asyncio
import gc
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, closing, contextmanager
from functools import partial

import structlog
import uvloop

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.concurrency import StepThread, finish_shielded, first_of
from headrace_stream.kafka.list_topic import ListTopic
from headrace_stream.kafka.membership import enrol, stay_enrolled
from headrace_stream.kafka.producer import open_sender
from headrace_stream.monitoring.health import STALL_SECONDS, Health, serve_status
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.catalog_topic import CatalogTopic
from headrace_stream.worker.event_topic import EventTopic
from headrace_stream.worker.group_loop import GroupLoop, with_retry
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.step import Step

log = structlog.get_logger()


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._thread = StepThread()
        self.health = Health()
        self.metrics = WorkerMonitor(settings)
        self.metrics_port = 0

    @property
    def events(self) -> int:
        """The records handled so far."""
        counters = self.metrics.counters
        return counters.stored + counters.duplicates + counters.dead_letters + counters.skipped

    async def run(self, stop: asyncio.Event) -> None:
        """Once `stop` is set, finishes the batch in hand, commits and returns."""
        with self._thread:
            await first_of(self._wait_for(stop), self._serve())
        log.info("Stopped", events=self.events)

    async def _wait_for(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self.health.block("worker", "stopping")

    async def _serve(self) -> None:
        stack = AsyncExitStack()
        try:
            await self._consume(stack)
        finally:
            await finish_shielded(stack.aclose())

    async def _consume(self, stack: AsyncExitStack) -> None:
        settings, thread, health, metrics = self._settings, self._thread, self.health, self.metrics
        retry = partial(with_retry, health, metrics)
        store = stack.enter_context(await retry(thread.call, Store.open, settings))
        stack.enter_context(metrics.syncing(store))
        follower = await stack.enter_async_context(aclosing(JournalFollower(store, settings)))
        list_topic = await retry(self._open_list_topic, stack, store)
        announce = list_topic.announce if list_topic else None
        await retry(enrol, store, settings)
        # Before the engine loads, since Redis may have lost the catalogue and the placements.
        await retry(asyncio.to_thread, follower.journal.catch_up)
        new_step = partial(
            Step, store, settings, metrics.counters, announce=announce, observer=metrics
        )
        step = await retry(thread.call, new_step)
        stack.push_async_callback(thread.call, step.close)
        gc.freeze()  # Or each full collection stops the batches to walk numba's objects.

        loops: list[GroupLoop] = [
            EventTopic(settings, follower, health, metrics, step, thread, list_topic)
        ]
        if settings.kafka_catalog_topic:
            loops.append(CatalogTopic(settings, follower))
        await first_of(
            *(loop.run() for loop in loops),
            follower.keep_following(),
            stay_enrolled(store, settings),
        )

    async def _open_list_topic(self, stack: AsyncExitStack, store: Store) -> ListTopic | None:
        if not (name := self._settings.kafka_list_topic):
            return None
        opening = open_sender(name, self._settings, compacted=True)
        return ListTopic(store, await stack.enter_async_context(opening))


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
    while (reasons := worker.health.not_ready_reasons()) and not running.done():
        if time.monotonic() > deadline:
            raise HeadraceError(f"The worker did not become ready ({'; '.join(reasons)})")
        time.sleep(0.02)
    if running.done():
        running.result()
