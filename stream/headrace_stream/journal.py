"""The journal: a store's writes that are no events, kept in Kafka in case Redis loses them.

Whoever writes to Redis then sends entries that say so. A watermark in Redis tells how much of the
journal it is known to have, and goes back when Redis does.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store import journal
from headrace.store.histories.watermarks import OffsetSpan, Progress
from headrace.store.journal import erasures, links
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.store import Store
from headrace.store.users.aliases import find_linked
from headrace_stream.kafka.journal_topic import JournalTopic, open_journal_topic
from headrace_stream.kafka.list_topic import open_list_topic, with_workers_kafka
from headrace_stream.kafka.membership import refuse_shared_group


class Journal:
    """Connects on first use. For a store with no Kafka it does nothing."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._stack, self._lock = AsyncExitStack(), asyncio.Lock()
        self._topic: JournalTopic | None = None

    async def write(self, entries: Iterable[JournalEntry]) -> None:
        """Returns once Kafka has them."""
        async with self._open() as topic:
            if topic:
                await topic.send(entries)

    async def catch_up(self) -> None:
        """Gives Redis whatever it lacks of the journal. Any number of processes may at once."""
        async with self._open() as topic:
            if topic:
                await self._catch_up(topic)

    async def close(self) -> None:
        self._topic = None
        await self._stack.pop_all().aclose()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[JournalTopic | None]:
        async with self._lock:
            try:
                self._topic = self._topic or await self._connect()
                yield self._topic
            except Exception:
                await self.close()  # A producer stays broken after a refusal.
                raise

    async def _connect(self) -> JournalTopic | None:
        store = self._store
        settings = await asyncio.to_thread(with_workers_kafka, store, self._settings)
        if not settings.has_kafka:
            return None
        if not (await asyncio.to_thread(store.workers.kafka))[0]:
            await refuse_shared_group(store, settings)  # Or this would be another store's journal.
        return await self._stack.enter_async_context(open_journal_topic(settings))

    async def _catch_up(self, topic: JournalTopic) -> None:
        watermarks, found = self._store.watermarks, await topic.find()
        source = f"{found.name}/{found.id}/journal"

        def position() -> tuple[int | None, int | None, str]:
            done = watermarks.read(source, [0])[0]
            return done, watermarks.highest(source, [0])[0], self._store.server.epoch

        done, highest, epoch = await asyncio.to_thread(position)
        if (end := await topic.end()) == (done or 0):
            return
        if (highest or 0) > end:  # Kafka has lost some, and will use their offsets again.
            await asyncio.to_thread(watermarks.reset, source, 0)
            done = None
        entries = await topic.read(done or 0, end)
        recovery = Recovery(self._store, self._settings, torn=done != highest)
        await asyncio.to_thread(self._redo, recovery, entries)
        await topic.send(recovery.corrections)
        progress = Progress(source, {0: OffsetSpan(done, end)})
        await asyncio.to_thread(watermarks.advance, progress, epoch)

    def _redo(self, recovery: Recovery, entries: dict[str, bytes | None]) -> None:
        journal.redo(recovery, entries)
        with open_list_topic(self._store, self._settings, bool(recovery.relisted)) as lists:
            if lists:
                lists.mirror(list(set(recovery.relisted)), {})


class CommandJournal:
    """For a command, which has no event loop."""

    def __init__(self, journal: Journal, runner: asyncio.Runner) -> None:
        self._journal, self._run = journal, runner.run

    def write(self, entries: Iterable[JournalEntry]) -> None:
        self._run(self._journal.write(entries))

    def catch_up(self) -> None:
        """Before a write that builds on what Redis holds."""
        self._run(self._journal.catch_up())


@contextmanager
def open_journal(store: Store, settings: Settings) -> Iterator[CommandJournal]:
    with asyncio.Runner() as runner:
        opened = Journal(store, settings)
        try:
            yield CommandJournal(opened, runner)
        finally:
            runner.run(opened.close())


def forget_entries(store: Store, users: Sequence[str]) -> list[JournalEntry]:
    with store.server.session() as session:
        linked_anew = find_linked(session, users)
    parted = (user for user in users if user not in linked_anew)
    return erasures.user_entries(store, users) + links.withdrawals(parted)


def send_tombstones(
    store: Store, settings: Settings, users: list[str], unlinked: Sequence[str] = ()
) -> None:
    """To the journal and the list topic, for users who were forgotten outside a worker.

    One who has a list again gets that. A second try would no longer find those who are `unlinked`,
    so an error names them.
    """
    if not users:
        return
    try:
        with open_journal(store, settings) as journal:
            journal.write(forget_entries(store, users))
        with open_list_topic(store, settings) as topic:
            if topic:
                topic.mirror(users, {})
    except HeadraceError as error:
        rest = f", and `headrace forget` for {', '.join(map(repr, unlinked))}" if unlinked else ""
        raise HeadraceError(
            f"the erasure is done in Redis, but Kafka has no tombstone yet: {error}; "
            f"then run the command again{rest}"
        ) from None
