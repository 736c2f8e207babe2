"""Posted events: read by the worker's rules, then handed to Kafka or to the worker's own step."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from secrets import randbits

import numpy as np

from headrace.answers import Problem
from headrace.client.requests import Record
from headrace.errors import HeadraceError, Outage
from headrace.events.batch import Events, RowError
from headrace.events.columns import place_timeless
from headrace.events.export import keyed_records
from headrace.events.fields import FIELDS
from headrace.events.records import read_records
from headrace.settings import Settings
from headrace.settings.events import EventSettings
from headrace.store.store import Store
from headrace_stream.api.errors import refuse_any
from headrace_stream.api.redis_breaker import RedisBreaker
from headrace_stream.kafka.errors import KafkaOutage
from headrace_stream.kafka.producer import Sender, open_sender
from headrace_stream.worker.remake import Remaker
from headrace_stream.worker.step import Step
from headrace_stream.worker.stored_placement import StoredPlacement
from headrace_stream.worker.upkeep import WATCH_SECONDS, Upkeep

KAFKA_SECONDS = 10


def read_posted(records: list[Record], settings: EventSettings) -> tuple[Events, int]:
    """The events, and how many records were skipped as their type carries no item."""
    events, errors, *_ = read_records(records, settings)
    refuse_any([_problem(row, error) for row, error in sorted(errors.items()) if not error.skipped])
    place_timeless(events, np.arange(len(events)), lambda: randbits(64))
    return events.split(), len(errors)


def _problem(row: int, error: RowError) -> Problem:
    role = error.missing or error.reason.partition(" ")[0]
    field = f"events[{row}].{role}" if role in FIELDS else f"events[{row}]"
    return Problem(f"event {row}: {error.reason}", field)


class ToKafka:
    """Connects at the first event, so that lists are served while Kafka is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()
        self._sender: Sender | None = None

    async def send(self, events: Events) -> int:
        """Gives how many are known to be dropped: none, as only a worker will find out."""
        try:
            async with asyncio.timeout(KAFKA_SECONDS):
                await (await self._open()).send(keyed_records(events))
        except TimeoutError:
            raise KafkaOutage(
                f"Kafka did not acknowledge the events in {KAFKA_SECONDS} s"
            ) from None
        except Outage:
            raise
        except HeadraceError:
            await self.close()  # A producer stays broken after a refusal.
            raise
        return 0

    async def close(self) -> None:
        self._sender = None
        await self._stack.pop_all().aclose()

    async def _open(self) -> Sender:
        async with self._opening:
            if not self._sender:
                opening = open_sender(self._settings.kafka_topic, self._settings)
                self._sender = await self._stack.enter_async_context(opening)
            return self._sender


class ToRedis:
    """The worker's step and sweeps, on the API's own engine."""

    def __init__(self, store: Store, settings: Settings, breaker: RedisBreaker) -> None:
        self._store, self._settings = store, settings
        self._monitor, self._live = breaker.monitor, breaker.live
        self._step: Step | None = None
        self._upkeep: Upkeep | None = None
        # Now, so that a wrong name stops the start and not the first event.
        self._placement = StoredPlacement(settings, store.placements.read().current)

    async def send(self, events: Events) -> int:
        """Gives how many were dropped, as duplicates or erased."""
        return len(events) - await self._live.in_thread(self._run, events)

    async def keep_lists_fresh(self) -> None:
        """Events share the thread, so each waits for one page of lists at most."""
        pause = WATCH_SECONDS
        while self._settings.remake_share:
            await asyncio.sleep(pause)
            pause = WATCH_SECONDS
            with suppress(HeadraceError):  # The breaker reports an outage.
                pause = await self._live.in_thread(self._remake_some)

    def _loaded(self) -> Step:
        self._step = self._step or Step(
            self._store,
            self._settings,
            self._monitor.counters,
            observer=self._monitor,
            placement=self._placement,
            live=self._live,
        )
        return self._step

    def _run(self, events: Events) -> int:
        step, began = self._loaded(), time.monotonic()
        appended = step.run(events)
        if self._upkeep:
            self._upkeep.note_batch(began)
        return int(np.count_nonzero(appended.snapshot.histories.fresh))

    def _remake_some(self) -> float:
        """Gives the seconds to wait."""
        if self._store.workers.kafka()[0]:  # The store has workers, and maybe a list topic.
            return WATCH_SECONDS
        if not self._upkeep:
            remaker = Remaker(self._store, self._loaded().live, self._placement, None)
            self._upkeep = Upkeep(remaker, self._settings.remake_share, self._monitor.counters)
        if not self._upkeep.pause():
            self._upkeep.work()
        return self._upkeep.pause()
