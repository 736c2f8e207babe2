"""A worker's part in the journal: it keeps Redis and the journal each up with the other."""

import asyncio
from contextlib import suppress
from itertools import islice

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.settings.connections import PLACE
from headrace.store import journal
from headrace.store.histories.watermarks import Rewound
from headrace.store.journal.listings import ITEM
from headrace.store.store import Store
from headrace_stream.journal import Journal, forget_entries
from headrace_stream.kafka.journal_topic import JournalTopic

_FOLLOW_SECONDS, _LAST_SEND_SECONDS = 1, 5
_ENTRIES_A_SEND = 10_000


class JournalFollower(Journal):
    def __init__(self, store: Store, settings: Settings) -> None:
        # Every one counts as given, so that none is taken from what an earlier worker noted.
        self._place = {name: getattr(settings, name) for name in PLACE}
        super().__init__(store, settings.model_copy(update=self._place))
        self._workers, self._is_noted = store.workers, False
        self.forgotten: list[str] = []
        """The users whom events have erased, until the journal has their entries."""

    async def keep_following(self) -> None:
        """An outage is left for the batches to report."""
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            if self._is_noted:  # Not before a group loop has found its topic, and caught up.
                with suppress(Outage, Rewound):
                    await self.catch_up()

    async def aclose(self) -> None:
        """Call it after the last batch, whose erasures the journal may still lack."""
        if self.forgotten:
            with suppress(HeadraceError, TimeoutError):
                await asyncio.wait_for(self.catch_up(), _LAST_SEND_SECONDS)
        await self.close()

    async def _catch_up(self, topic: JournalTopic) -> None:
        await super()._catch_up(topic)
        if users := self.forgotten[:]:
            # If Redis has lost the erasure, its event is read again.
            await topic.send(await asyncio.to_thread(forget_entries, self._store, users))
            del self.forgotten[: len(users)]
        found = await topic.find()
        name = f"{found.name}/{found.id}"
        is_filled = (await asyncio.to_thread(self._workers.kafka))[0] == name
        if not is_filled:
            await self._fill(topic)
        if not (is_filled and self._is_noted):
            await asyncio.to_thread(self._workers.note_kafka, name, self._place)
            self._is_noted = True

    async def _fill(self, topic: JournalTopic) -> None:
        """With what was written before the store had this journal."""
        known = await topic.read(0, await topic.end())
        # A catalogue that a topic keeps must not outrank that topic's unread records.
        kinds = [k for k in journal.KINDS if k != ITEM or not self._settings.kafka_catalog_topic]
        entries = journal.unlisted(self._store, known, kinds)
        while some := await asyncio.to_thread(list, islice(entries, _ENTRIES_A_SEND)):
            await topic.send(some)
