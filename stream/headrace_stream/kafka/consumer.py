"""One member of the consumer group: records come in, finished offsets go back."""

import asyncio
from bisect import bisect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

import structlog
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, OffsetOutOfRangeError

from headrace.errors import Outage
from headrace.settings import Settings
from headrace_stream.kafka.connection import kafka_errors, new_consumer, within
from headrace_stream.kafka.unpacking import KafkaRecord

log = structlog.get_logger()

_COMMIT_SECONDS = 0.2
_BATCHES_AHEAD, _BYTES_AHEAD = 2, 16_000_000
_BATCH_BYTES = 2_000_000
"""Parsed, JSON can take 25 times its size."""
_PAUSE_SECONDS = 0.02
_size = attrgetter("size")
_LAG_SECONDS, _BOUNDS_SECONDS = 5, 30


class Bounds(NamedTuple):
    earliest: int
    end: int
    committed: int | None


class Fetched(NamedTuple):
    """One batch."""

    records: list[KafkaRecord]
    stops: dict[int, int]
    """By partition, the offset that follows it."""
    epoch: int
    """The consumer's epoch when the batch was taken."""


class GroupConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    """Fetches ahead, up to a limit. Partitions stay paused until `seek` says where to start."""

    def __init__(self, settings: Settings) -> None:
        session_ms = int(1000 * settings.kafka_session_timeout)
        self._settings = settings
        self._consumer = new_consumer(
            settings,
            group_id=settings.kafka_group,
            auto_offset_reset="none",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 500),  # How soon a rebalance is heard of.
        )
        self.partitions: list[int] | None = None
        """None while the group is rebalancing."""
        self._has_position = False
        self.epoch = 0
        """Rises at each `reset`. Batches and offsets from an earlier epoch are out of date."""
        self.finished: dict[int, int] = {}
        """By partition, the offset before which events, lists and dead letters are stored."""
        self.busy = asyncio.Lock()
        """Held during a batch, so that a rebalance can wait for it."""
        self._taken: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._finished_before_rebalance: dict[int, int] = {}
        self._waiting: list[KafkaRecord] = []
        self._waiting_bytes = 0
        self._changed = asyncio.Event()
        """Set when records arrive or the assignment changes."""
        self._has_room, self._batch_done = asyncio.Event(), asyncio.Event()

    @property
    def is_reading(self) -> bool:
        return self.partitions is not None and self._has_position

    async def start(self) -> None:
        with kafka_errors(self._settings):
            await self._consumer.start()
        self._consumer.subscribe([self._settings.kafka_topic], listener=self)

    async def close(self) -> None:
        """Leaves the group at once, so that the others need not wait for a timeout."""
        self._has_position = False
        try:
            await self._within_session(self._hand_over)
        finally:
            await self._within_session(self._consumer.stop)

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # Or aiokafka would look for a position itself.
        self.partitions = sorted(partition.partition for partition in assigned)
        self.finished, self._committed = {}, {}
        self.reset()
        log.info("Partitions assigned", partitions=self.partitions)

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Lost partitions come here too. Their commit is refused, and the new owner reads again."""
        self.partitions = None
        await self._within_session(self._hand_over)
        self._finished_before_rebalance, self.finished = self.finished, {}
        self.reset()

    def reset(self) -> None:
        """Drops what was fetched and waits for `seek`. Every recovery from a fault starts here."""
        self._consumer.pause(*self._consumer.assignment())
        self._has_position, self._waiting, self._waiting_bytes = False, [], 0
        self.epoch += 1
        self._has_room.set()
        self._changed.set()

    def seek(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(self._named(partition), offset)
        self._consumer.resume(*self._consumer.assignment())
        self._has_position, self.finished, self._taken = True, dict(offsets), dict(offsets)

    async def bounds(self, partitions: list[int]) -> dict[int, Bounds]:
        named = [self._named(partition) for partition in partitions]
        async with within(_BOUNDS_SECONDS, self._settings):
            commits = await asyncio.gather(*map(self._consumer.committed, named))
            earliest = await self._consumer.beginning_offsets(named)
            end = await self._consumer.end_offsets(named)
        return {
            partition.partition: Bounds(earliest[partition], end[partition], commit)
            for partition, commit in zip(named, commits, strict=True)
        }

    async def lag(self) -> int:
        """Asks the brokers, because a stalled worker makes no fetches that would tell it."""
        # A worker that stalls for long loses its partitions, or has no position in its new ones.
        done = self.finished or (self._finished_before_rebalance if self.partitions is None else {})
        async with within(_LAG_SECONDS, self._settings):
            if self.partitions and not done:
                bounds = (await self.bounds(self.partitions)).values()
                return sum(max(end - max(first, at or 0), 0) for first, end, at in bounds)
            ends = await self._consumer.end_offsets(list(map(self._named, done)))
        done = done | self.finished
        return sum(max(end - done[at.partition], 0) for at, end in ends.items())

    @property
    def has_records(self) -> bool:
        return bool(self._waiting)

    def fetch_now(self) -> None:
        """Says that the batch in hand is done."""
        if not self._waiting:
            self._batch_done.set()

    async def wait(self, seconds: float) -> None:
        """Returns early if there are records or the assignment has changed."""
        self.fetch_now()
        if not (self._waiting and self.is_reading):
            await _wait_for_event(seconds, self._changed)
        self._changed.clear()

    async def take(self, most: int) -> Fetched | None:
        """Whatever has arrived, up to `most` records. None until `seek`."""
        if not self.is_reading:
            return None
        ends = list(accumulate(map(_size, self._waiting[:most]), initial=0))
        count = min(max(bisect(ends, _BATCH_BYTES) - 1, 1), len(self._waiting))
        records, self._waiting = self._waiting[:count], self._waiting[count:]
        self._waiting_bytes -= ends[count]
        self._has_room.set()
        if self._waiting:
            stops = {record.partition: record.offset + 1 for record in records}
        else:
            # Every partition has a position, so this does not suspend and no fetch comes between.
            # Positions also pass over transaction markers, which no record shows.
            stops = {at: await self._consumer.position(self._named(at)) for at in self._taken}
        self._taken = self._taken | stops
        return Fetched(records, self._taken, self.epoch)

    def commit_soon(self, batch: Fetched) -> None:
        """Call it only once everything up to the batch's end is stored."""
        if batch.epoch == self.epoch:
            self.finished = batch.stops

    async def keep_fetching(self) -> None:
        while True:
            while not self._room_left():
                self._has_room.clear()
                await self._has_room.wait()
            await self._fetch()
            is_full = len(self._waiting) >= self._settings.batch_size
            if self._waiting and not is_full and self._waiting_bytes < _BATCH_BYTES / 2:
                await self._pause_during_batch()

    async def _pause_during_batch(self) -> None:
        """Otherwise aiokafka would fetch again at once, and the next batch would lack the events
        that arrive while this one is processed."""
        self._consumer.pause(*self._consumer.assignment())
        self._batch_done.clear()
        await _wait_for_event(_PAUSE_SECONDS, self._batch_done)
        if self._has_position:
            self._consumer.resume(*self._consumer.assignment())

    async def _fetch(self) -> None:
        most = min(self._room_left(), self._settings.batch_size)
        with kafka_errors(self._settings), suppress(OffsetOutOfRangeError):
            try:
                fetched = await self._consumer.getmany(timeout_ms=1000, max_records=most)
            except Exception:
                self.reset()  # Positions may have passed records that were not handed over.
                raise
            for records in fetched.values():
                self._waiting += records
                self._waiting_bytes += sum(map(_size, records))
                self._changed.set()

    def _room_left(self) -> int:
        most = _BATCHES_AHEAD * self._settings.batch_size
        return max(most - len(self._waiting), 0) if self._waiting_bytes < _BYTES_AHEAD else 0

    async def keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            await self._commit()

    async def _hand_over(self) -> None:
        async with self.busy:
            await self._commit()

    async def _commit(self) -> None:
        if (offsets := self.finished) in ({}, self._committed):
            return
        # If the partitions have moved on, their new owner reads a little again.
        with kafka_errors(self._settings), suppress(CommitFailedError, IllegalStateError):
            await self._consumer.commit({self._named(at): offsets[at] for at in offsets})
            self._committed = offsets

    async def _within_session(self, work: Callable[[], Awaitable[None]]) -> None:
        with suppress(TimeoutError, Outage):  # The next owner then reads a little again.
            await asyncio.wait_for(work(), self._settings.kafka_session_timeout / 2)

    def _named(self, partition: int) -> TopicPartition:
        return TopicPartition(self._settings.kafka_topic, partition)


async def _wait_for_event(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
