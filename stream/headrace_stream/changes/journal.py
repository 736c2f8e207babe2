"""The journal: a store's changes other than events, kept in Kafka in case Redis loses them.

A watermark in Redis tells how much of the journal Redis has, and goes back when Redis does.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Self

import structlog
from anyio.from_thread import start_blocking_portal

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store import journal
from headrace.store.histories.watermarks import OffsetSpan, Progress, Rewound
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.journal.listings import fitted
from headrace.store.redis.faults import RESTARTED, RedisOutage
from headrace.store.redis.session import pages
from headrace.store.store import Store
from headrace_stream.kafka.finding import with_workers_kafka
from headrace_stream.kafka.journal_topic import open_journal_topic
from headrace_stream.kafka.list_topic import open_list_topic
from headrace_stream.kafka.membership import refuse_shared_group

log = structlog.get_logger()


class _Position(NamedTuple):
    """How much of the journal Redis had, when it was last asked."""

    source: str
    offset: int | None
    epoch: str
    restore: bytes | None


class Journal:
    """Safe to share between threads. It connects on first use, if the store has a Kafka."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self._settings = store, settings
        self._lock, self._connection = threading.RLock(), ExitStack()
        self._is_found = self._is_connected = False
        self._position: _Position | None = None
        self._failure: tuple[float, HeadraceError] | None = None
        """When and why the last catch-up failed."""
        self.name = ""
        """The topic's name and id, as of the last catch-up."""

    def settings(self) -> Settings:
        """With the store's Kafka, if it has one. That is remembered, in case Redis is lost."""
        if not self._is_found:
            found = with_workers_kafka(self.store, self._settings)
            if found.has_kafka:
                self._settings, self._is_found = found, True
        return self._settings

    @property
    def is_kept(self) -> bool:
        """Whether the store has a Kafka, as far as the change that is under way knows."""
        return bool(self._position or self._failure)

    @contextmanager
    def changing(self, urgent: bool = False) -> Iterator[None]:
        """Gives Redis what it lacks of the journal. The caller then writes to Redis and `append`s.

        An erasure or a recall is `urgent`. It reaches Redis even if Kafka is away, and fails only
        at `append`. Every change is safe to make again after a failure.
        """
        arrived = time.monotonic()
        with self._lock:
            # Callers that waited during a failure share it, so that they do not wait again in turn.
            if not self._failure or self._failure[0] < arrived:
                self._position = self._failure = None
                try:
                    self._catch_up()
                except HeadraceError as error:
                    self.close()  # A producer stays broken after a refusal.
                    self._failure = time.monotonic(), error
            if self._failure and not urgent:
                raise self._failure[1]
            yield

    def catch_up(self) -> None:
        with self.changing():
            pass

    def try_to_catch_up(self) -> None:
        """For work that must go on while Kafka is away."""
        try:
            self.catch_up()
        except HeadraceError as error:
            log.warning("Redis may lack some of the journal's changes", reason=str(error))

    def confirm(self) -> None:
        """Call it between a read and the write that builds on it, in case Redis has gone back."""
        if self._position:
            _advanced(self.store, self._position, self._position.offset or 0)

    def append(self, entries: Iterable[JournalEntry]) -> None:
        """Returns once Kafka has them, and Redis is known to have kept the change until then.

        That is checked with no entries too, since a Redis that has lost the change gives none.
        """
        if self._failure:
            raise self._failure[1]
        if self._position:
            sent, offset = self._send(entries), self._position.offset or 0
            # Unless another process has appended too, nobody needs to read these back.
            is_alone = sent and self._run(self._topic.end) == offset + sent
            self._position = _advanced(self.store, self._position, offset + sent * is_alone)

    def fill(self) -> None:
        """Within a change, adds what the store held before it had this journal."""
        known = self._run(self._topic.read, 0, self._run(self._topic.end))
        self.append(entry for entry in journal.stored_entries(self.store) if entry[0] not in known)

    def close(self) -> None:
        with self._lock, suppress(HeadraceError):
            self._is_connected = False
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, settings: Settings) -> None:
        """aiokafka needs an event loop that keeps running, so it gets a thread of its own."""
        portal = self._connection.enter_context(start_blocking_portal())
        self._run = portal.call
        if not self.store.workers.kafka()[0]:  # It may be another store's journal.
            self._run(refuse_shared_group, self.store, settings)
        opening = portal.wrap_async_context_manager(open_journal_topic(settings))
        self._topic, self._is_connected = self._connection.enter_context(opening), True

    def _catch_up(self) -> None:
        """Any number of processes may do this at once."""
        if not (settings := self.settings()).has_kafka:
            return
        if not self._is_connected:
            self._connect(settings)
        store, found = self.store, self._run(self._topic.find)
        self.name = f"{found.name}/{found.id}"
        source, restore = f"{self.name}/journal", store.last_restore()
        done = store.watermarks.read(source, [0])[0]
        highest, epoch = store.watermarks.highest(source, [0])[0], store.server.epoch
        position, is_torn = _Position(source, done, epoch, restore), done != highest
        if (highest or 0) > (end := self._run(self._topic.end, highest or 0)):
            store.watermarks.reset(source, 0)  # Kafka has lost some, and reuses their offsets.
            done, is_torn = None, True
        if done is None:  # So that `restore` knows where the data that follows came from.
            position = _advanced(store, position._replace(offset=None), done := 0)
        if done != end:
            recovery = Recovery(store, settings, is_torn)
            journal.redo(recovery, self._run(self._topic.read, done, end))
            with open_list_topic(store, settings, bool(recovery.relisted)) as lists:
                if lists:
                    lists.mirror(list(set(recovery.relisted)), {})
            self._send(recovery.corrections)
            position = _advanced(store, position, end)
        self._position = position

    def _send(self, entries: Iterable[JournalEntry]) -> int:
        sent = 0
        for page in pages(map(fitted, entries)):
            try:
                self._run(self._topic.send, page)
            except HeadraceError:
                self.close()
                raise
            sent += len(page)
        return sent


def _advanced(store: Store, position: _Position, offset: int) -> _Position:
    """Fails if Redis has restarted or gone back since it was at `position`."""
    progress = Progress(position.source, {0: OffsetSpan(position.offset, offset)})
    if store.last_restore() == position.restore:
        with suppress(Rewound):
            store.watermarks.advance(progress, position.epoch)
            return position._replace(offset=offset)
    raise RedisOutage("Redis went back to older data; try again", RESTARTED)
