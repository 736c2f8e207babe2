"""A circuit breaker: the event loop stops using Redis at a failure, until it answers a thread."""

import asyncio
import time

import structlog

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.histories.snapshot import Snapshot
from headrace.store.redis.guard import OtherFormat
from headrace.store.redis.rewinds import RewindWatch
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from headrace_stream.monitoring.monitor import Monitor

log = structlog.get_logger()

CATCH_UP_SECONDS = 0.1


class RedisBreaker:
    """Reads, ranking and learning all run on the loop, so learning runs alone and needs no lock.

    A Redis that hangs holds the loop for one short timeout, and is not asked again until it
    has answered a thread.
    """

    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self.monitor = monitor
        short_timeout = {"redis_timeout_seconds": settings.api_timeout_seconds}
        self.store = Store.open(settings.model_copy(update=short_timeout))
        try:
            self._rewinds = RewindWatch(self.store.server)
            self.live = LiveEngine(self.store, settings, checkpoints=False)
        except BaseException:
            self.store.close()
            raise
        self.up = True

    @property
    def degraded(self) -> bool:
        """Whether histories are out of reach, or lost."""
        return not self.up or self.live.store_lost

    def read(self, users: list[str]) -> Snapshot | None:
        """None while Redis is down."""
        if self.up:
            try:
                return self.store.histories.read(users)
            except (Outage, OtherFormat) as error:
                self._trip(error)
        return None

    def catch_up(self) -> None:
        self.monitor.rewinds += self._rewinds.check()
        self.live.catch_up()
        self.monitor.caught_up(self.live, time.time_ns() // 1000)

    async def follow(self) -> None:
        """Keeps the model and the catalogue current, until cancelled."""
        while True:
            await asyncio.sleep(CATCH_UP_SECONDS)
            try:
                if not self.up:
                    await asyncio.to_thread(self.store.ping)
                self.catch_up()
            except Exception as error:
                self._trip(error)
                continue
            if not self.up:
                log.info("Redis answers again")
            self.up = True

    def close(self) -> None:
        self.live.close()
        self.store.close()

    def _trip(self, error: Exception) -> None:
        if self.up:
            unforeseen = not isinstance(error, HeadraceError)
            log.error("Lists are degraded", reason=str(error), exc_info=unforeseen)
        self.up = False
