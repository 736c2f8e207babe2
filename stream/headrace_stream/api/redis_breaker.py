"""A circuit breaker: after a failure the event loop avoids Redis until a thread can ping it."""

import asyncio
import time

import structlog

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.histories.snapshot import Snapshot
from headrace.store.redis.faults import FULL, FaultCause, RedisFault, RedisOutage, cause_of
from headrace.store.redis.guard import why_writes_fail
from headrace.store.redis.rewinds import RewindWatch
from headrace.store.store import Store
from headrace_stream.api.shared_engine import SharedEngine
from headrace_stream.changes.journal import Journal
from headrace_stream.monitoring.monitor import Monitor

log = structlog.get_logger()

CATCH_UP_SECONDS = 0.1
WRITE_CHECK_SECONDS = 1


class RedisBreaker:
    """A Redis that hangs blocks the loop for one short timeout. After that only a thread tries it,
    until it answers again."""

    def __init__(self, settings: Settings, monitor: Monitor, journal: Journal) -> None:
        self.monitor, self._journal = monitor, journal
        journal.try_to_catch_up()
        short_timeout = {"redis_timeout_seconds": settings.api_timeout_seconds}
        self.store = Store.open(settings.model_copy(update=short_timeout))
        try:
            self._rewinds = RewindWatch(self.store.server)
            self.live = SharedEngine(self.store, settings)
        except BaseException:
            self.store.close()
            raise
        monitor.caught_up(self.live, time.time_ns() // 1000)
        self.up = True
        self.trouble: FaultCause | None = None
        """Why Redis is not `up`, or else why it refuses writes."""
        self._write_check_due = 0.0

    @property
    def degraded(self) -> bool:
        """Whether histories are out of reach, or lost."""
        return not self.up or self.live.store_lost

    def require_redis(self) -> None:
        """Refuses at once what would only wait and fail. A full Redis still takes some writes."""
        if not self.up and self.trouble and self.trouble != FULL:
            raise RedisOutage(str(self.trouble), self.trouble)

    def read(self, users: list[str]) -> Snapshot | None:
        """None while Redis is down."""
        if self.up:
            try:
                return self.store.histories.read(users)
            except (Outage, RedisFault) as error:
                self._trip(error)
        return None

    async def catch_up(self) -> None:
        await self.live.catch_up_in_turn()
        self.monitor.caught_up(self.live, time.time_ns() // 1000)

    async def follow(self) -> None:
        """Keeps the model and the catalogue current, until cancelled."""
        while True:
            await asyncio.sleep(CATCH_UP_SECONDS)
            try:
                if not self.up:
                    await asyncio.to_thread(self.store.ping)
                epoch, is_rewound = self._rewinds.epoch, self._rewinds.check()
                self.monitor.rewinds += is_rewound
                if is_rewound or epoch != self._rewinds.epoch or not self.up:
                    # Redis may have lost that an item is hidden, so the journal is read first.
                    await asyncio.to_thread(self._journal.try_to_catch_up)
                await self.catch_up()
                if not self.up or time.monotonic() > self._write_check_due:
                    self._check_writes()
            except Exception as error:
                self._trip(error)
                continue
            if not self.up:
                log.info("Redis answers again")
            self.up = True

    async def aclose(self) -> None:
        await self.live.stop()
        self.store.close()

    def _check_writes(self) -> None:
        before, self.trouble = self.trouble, why_writes_fail(self.store.server)
        self._write_check_due = time.monotonic() + WRITE_CHECK_SECONDS
        if self.trouble and self.trouble != before:
            log.error("Redis refuses writes", reason=str(self.trouble))

    def _trip(self, error: Exception) -> None:
        if self.up or cause_of(error) != self.trouble:
            unforeseen = not isinstance(error, HeadraceError)
            log.error("Lists are degraded", reason=str(error), exc_info=unforeseen)
        self.up, self.trouble = False, cause_of(error)
