"""A worker's part in the journal: it keeps Redis and the journal each up with the other."""

import asyncio
from contextlib import suppress

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.settings.connections import PLACE
from headrace.store.store import Store
from headrace_stream.changes.erase import forget_entries
from headrace_stream.changes.journal import Journal

_FOLLOW_SECONDS = 1


class JournalFollower:
    def __init__(self, store: Store, settings: Settings) -> None:
        # Every one counts as given, so that none is taken from what an earlier worker noted.
        self._place = {name: getattr(settings, name) for name in PLACE}
        given = self._place | {"kafka_journal_topic": settings.journal_topic}
        self.journal = Journal(store, settings.model_copy(update=given))
        self._store, self._is_noted = store, False
        self.forgotten: list[str] = []
        """The users whom events have erased, until the journal has their entries."""

    async def catch_up(self) -> None:
        await asyncio.to_thread(self._catch_up)

    async def keep_following(self) -> None:
        """An outage is left for the batches to report."""
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            if self._is_noted:  # Not before a group loop has found its topic, and caught up.
                with suppress(Outage):
                    await self.catch_up()

    async def aclose(self) -> None:
        """Call it after the last batch, whose erasures the journal may still lack."""
        if self.forgotten:
            with suppress(HeadraceError):
                await self.catch_up()
        await asyncio.to_thread(self.journal.close)

    def _catch_up(self) -> None:
        workers = self._store.workers
        with self.journal.changing():
            if users := self.forgotten[:]:
                # If Redis has lost the erasure, its event is read again.
                self.journal.append(forget_entries(self._store, users))
                del self.forgotten[: len(users)]
            name, noted = self.journal.name, workers.kafka()[0]
            if name != noted:
                # First, so that other processes use the journal while it is being filled.
                workers.note_kafka(None, self._place)
                self.journal.fill()
            if name != noted or not self._is_noted:
                workers.note_kafka(name, self._place)
                self._is_noted = True
