"""What one process holds, and what it does between requests."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from multiprocessing import parent_process
from typing import Concatenate, ParamSpec, TypeVar

import structlog

from headrace.client.requests import ListOptions
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.reports.damage import DamageWatch
from headrace.reports.traffic import Kafka
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.api.ingest import ToKafka, ToRedis
from headrace_stream.api.item_search import ItemSearch
from headrace_stream.api.recommend import ListRequest, ListService
from headrace_stream.api.redis_breaker import RedisBreaker
from headrace_stream.changes.journal import Journal
from headrace_stream.changes.site import start_control
from headrace_stream.kafka.backlog import BacklogWatch
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.monitoring.multiprocess import REPORT_SECONDS, Reporter

log = structlog.get_logger()

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
StatusOf = Callable[[Store, Kafka], object]

COUNT_SECONDS = 0.25
MOST_UNCOUNTED = 500_000
"""How many served lists wait to be counted while Redis is down."""
_CHANGING_THREADS = 64
_START_SECONDS = 5


class Service:
    def __init__(
        self, settings: Settings, journal: Journal, breaker: RedisBreaker, status: StatusOf | None
    ) -> None:
        self.settings, self.breaker, self.status = settings, breaker, status
        self.journal, self.store, self.live = journal, journal.store, breaker.live
        self.lists = ListService(breaker, settings)
        self.items = ItemSearch(breaker.live)
        self.backlog, self.damage = BacklogWatch(), DamageWatch(self.store)
        self.to_kafka: ToKafka | None = ToKafka(settings) if settings.has_kafka else None
        self.to_redis = None if self.to_kafka else ToRedis(self.store, settings, breaker)
        # Changes may wait for Kafka, and must not use up the threads that reads need.
        self._changing = ThreadPoolExecutor(_CHANGING_THREADS, "headrace-change")

    async def send(self, events: Events) -> int:
        """Uses Kafka if the store has one by now, or else Redis. Gives how many were dropped."""
        if self.to_redis and not self.to_kafka:
            if not (settings := await self.in_thread(self.journal.settings)).has_kafka:
                return await self.to_redis.send(events)
            self.to_kafka = self.to_kafka or ToKafka(settings)
        assert self.to_kafka
        return await self.to_kafka.send(events)

    async def kafka(self) -> Kafka:
        self.breaker.require_redis()
        return await self.backlog.look(self.store, self.journal.settings)

    async def in_thread(
        self, work: Callable[Arguments, Result], *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        """For work on `store`, which may wait for Redis too long to run on the event loop."""
        self.breaker.require_redis()
        return await asyncio.to_thread(work, *given, **named)

    async def change(
        self,
        work: Callable[Concatenate[Journal, Arguments], Result],
        *given: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result:
        """For the functions of `headrace_stream.changes`."""
        self.breaker.require_redis()
        job = partial(work, self.journal, *given, **named)
        return await asyncio.get_running_loop().run_in_executor(self._changing, job)

    def warm_up(self) -> None:
        """Loads or compiles the kernels, so that no request waits for them."""
        items = (*self.live.engine.names[:1], "-")
        options = ListOptions(explain=True, track=False)
        kinds = Query(explore=True), Query(categories=("-",)), Query(candidates=items)
        queries = [query._replace(conceals=True) for query in kinds]
        self.lists.for_users([ListRequest(options, query, "-") for query in queries])
        self.lists.for_visits([ListRequest(options, query, items=items) for query in queries])
        self.live.engine.warm_up()

    async def count_served(self) -> None:
        """A failure is not retried, since Redis may have counted the lists already."""
        served = self.lists.served
        del served[MOST_UNCOUNTED:]
        if served and self.breaker.up:
            self.lists.served = []
            try:
                await asyncio.to_thread(self.store.outcomes.served, served)
            except HeadraceError as error:
                log.warning("Served lists went uncounted", lists=len(served), reason=str(error))

    async def start_control_group(self) -> None:
        """Stores `control_share` as an experiment, which every server then follows."""
        while share := self.settings.control_share:
            try:
                if await self.change(start_control, share):
                    return await self.breaker.catch_up()
            except HeadraceError as error:
                log.warning("control_share is not stored yet", reason=str(error))
                await asyncio.sleep(_START_SECONDS)

    async def keep_counting(self) -> None:
        while True:
            await asyncio.sleep(COUNT_SECONDS)
            await self.count_served()

    async def keep_reporting(self, reporter: Reporter) -> None:
        while True:
            reporter.report(self.breaker.monitor.readings())
            await asyncio.sleep(REPORT_SECONDS)


@asynccontextmanager
async def running(
    settings: Settings, status: StatusOf | None, monitor: Monitor, reporter: Reporter | None
) -> AsyncIterator[Service]:
    """Starts the service and its tasks. It has a `reporter` if it runs in a process of its own."""
    if reporter:
        gc.set_threshold(20_000)  # The default would scan a loading catalogue and every batch.
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store.open(settings))
        journal = stack.enter_context(Journal(store, settings))
        breaker = RedisBreaker(settings, monitor, journal)
        stack.push_async_callback(breaker.aclose)
        stack.enter_context(monitor.syncing(store))
        service = Service(settings, journal, breaker, status)
        service.warm_up()
        tasks = [asyncio.create_task(job) for job in (breaker.follow(), service.keep_counting())]
        tasks.append(asyncio.create_task(service.start_control_group()))
        await asyncio.wait(tasks[-1:], timeout=_START_SECONDS)  # Lists do not wait for an outage.
        if service.to_redis:
            tasks.append(asyncio.create_task(service.to_redis.keep_lists_fresh()))
        if reporter:
            tasks.append(asyncio.create_task(service.keep_reporting(reporter)))
            _stop_with_parent()
            gc.freeze()  # A full collection of what was imported would stall requests.
            log.info("model loaded", generation=service.live.generation)
        try:
            yield service
        finally:
            for task in tasks:
                task.cancel()
            await service.count_served()
            if service.to_kafka:
                await service.to_kafka.close()
            await service.backlog.close()
            if reporter:
                reporter.report(monitor.readings())


def _stop_with_parent() -> None:
    """If the supervisor is killed, its processes must stop too, or they would keep the port."""
    if parent := parent_process():
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.remove_reader(parent.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(parent.sentinel, stop)
