"""Reading a topic in a consumer group, and what to do when Kafka or Redis is in trouble."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace.store.watermarks import Rewound
from headrace_stream.backoff import Backoff
from headrace_stream.bookmarks import Bookmarks
from headrace_stream.health import Health
from headrace_stream.journal import Journal
from headrace_stream.kafka.feed import Feed, Fetched
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.racing import first_of, wind_up

log = structlog.get_logger()

WATCH_SECONDS = 1
_IDLE_SECONDS = 0.25


class Consumer(ABC):
    """One stay in the group, which lasts as long as the topic does."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        topic: Topic,
        call: Callable[..., Awaitable[Any]],
        health: Health,
        journal: Journal,
    ) -> None:
        """`call` runs work on a thread."""
        self._topic, self._call, self._health = topic, call, health
        self._journal = journal
        self._feed, self._bookmarks = Feed(settings), Bookmarks(store, settings.kafka_group, topic)

    async def stay(self, topics: Topics) -> None:
        feed = self._feed
        try:
            await feed.start()
            self._health.block("batches", "joining the consumer group")
            self._health.clear("worker")
            watching = self._watch(topics)
            await first_of(self._run(), feed.keep_fetching(), feed.keep_committing(), watching)
        finally:
            await wind_up(feed.close())

    @abstractmethod
    def _store_all(self, batches: list[Fetched]) -> bool:
        """Runs on a thread, and gives whether their offsets may be committed."""

    async def _place(self, partitions: list[int]) -> None:
        await self._bookmarks.place(self._feed, partitions, self._call)
        # Before any record is read again, so that what was erased stays out.
        await self._journal.catch_up()

    async def _unassigned(self) -> None:
        self._health.block("batches", "waiting for the group to assign partitions")

    def _failed(self, outage: Outage) -> None:
        self._health.block("batches", str(outage))

    async def _topic_found(self) -> None:
        self._health.clear("kafka")

    async def _run(self) -> None:
        feed, backoff = self._feed, Backoff()
        while True:
            self._health.pulse()
            try:
                if feed.partitions is not None and not feed.placed:
                    await self._place(feed.partitions)
                if feed.partitions is not None and feed.placed:
                    await asyncio.shield(self._next_batches())  # Stopping lets them finish.
                    self._health.clear("batches")
                    backoff.reset()
                else:
                    await self._unassigned()
                await feed.wait(_IDLE_SECONDS)
            except Rewound:
                log.warning(
                    "Redis went back to older data; imports and refits may be lost",
                    topic=self._topic.name,
                )
                self._bookmarks.behind = True
                feed.unplace()
            except Outage as outage:
                self._failed(outage)
                feed.unplace()
                await asyncio.sleep(backoff.after(outage))

    async def _next_batches(self) -> None:
        feed = self._feed
        async with feed.busy:
            if feed.placed:
                epoch, batches = feed.epoch, await feed.take()
                # The only place where offsets become fit to commit: after everything is stored.
                if await self._call(self._store_all, batches) and feed.epoch == epoch:
                    feed.finished = batches[-1].stops

    async def _watch(self, topics: Topics) -> None:
        """Returns when the topic has been deleted."""
        name = self._topic.name
        while True:
            try:
                if not (found := await topics.find(name)) or found.id != self._topic.id:
                    log.error("The topic was deleted; a new one is read from its start", topic=name)
                    self._feed.unplace()
                    self._feed.finished = {}  # These offsets mean nothing in the next topic.
                    return
                await self._topic_found()
            except Outage as outage:
                self._health.block("kafka", str(outage))
            await asyncio.sleep(WATCH_SECONDS)
