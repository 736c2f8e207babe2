"""Keeping the catalogue from a topic, in a consumer group of its own."""

import asyncio
from collections.abc import Callable
from contextlib import closing

import structlog
from aiokafka import ConsumerRecord

from headrace.errors import HeadraceError, Outage
from headrace.events.catalog import BadField, listing_roles, to_edit
from headrace.events.cells.values import Invalid
from headrace.events.formats.messages import Decoder
from headrace.events.presets.base import Record
from headrace.settings import Settings
from headrace.store.catalog import Change, apply, item_of
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.concurrency import Backoff
from headrace_stream.journal import Journal
from headrace_stream.kafka.consumer import Fetched
from headrace_stream.kafka.topics import COMPACTED, Topic, Topics
from headrace_stream.monitoring.health import Health
from headrace_stream.worker.consumer import Consumer
from headrace_stream.worker.decode import origin

log = structlog.get_logger()


class CatalogTopic:
    """Redis is called from threads of its own, so that a change never waits for a batch."""

    def __init__(self, store: Store, settings: Settings, name: str, journal: Journal) -> None:
        if name in (settings.kafka_topic, settings.kafka_list_topic, settings.journal_topic):
            raise HeadraceError("kafka_catalog_topic must differ from the other topics")
        own = {"kafka_topic": name, "kafka_group": f"{settings.kafka_group}-catalog"}
        self._store, self._settings = store, settings.model_copy(update=own)
        self._journal = journal

    async def run(self) -> None:
        backoff = Backoff()
        with closing(Topics(self._settings)) as topics:
            while True:
                try:
                    topic = await topics.ensure(self._settings.kafka_topic, COMPACTED)
                    await _Changes(self._store, self._settings, topic, self._journal).stay(topics)
                except Outage as outage:
                    await asyncio.sleep(backoff.after(outage))


class _Changes(Consumer):
    def __init__(self, store: Store, settings: Settings, topic: Topic, journal: Journal) -> None:
        # A health of its own: the worker is ready whether or not the catalogue's topic is.
        super().__init__(store, settings, topic, asyncio.to_thread, Health(), journal)
        self._store, self._settings, self._decoder = store, settings, Decoder(settings)

    def _store_all(self, batches: list[Fetched]) -> bool:
        for batch in batches:
            self._store_batch(batch)
        return True

    def _store_batch(self, batch: Fetched) -> None:
        records, changes, letters = [], [], []
        parsed, faults = self._decoder.parse([record.value for record in batch.records])
        for at, record in enumerate(batch.records):
            try:
                if at in faults and record.value is not None:
                    raise Invalid(faults[at].reason)
                changes.append(self._change(record, parsed[at]))
                records.append(record)
            except (Invalid, BadField) as error:
                kept = origin(record), record.value or b"", str(error), record.key, record.timestamp
                letters.append(DeadLetter(*kept, catalog=True))

        # A record that is read again must not undo a later change by a command or the API.
        stamps = zip(records, self._store.catalog.stamps(list(map(item_of, changes))), strict=True)
        is_later = [not stamp or record.timestamp >= stamp // 1000 for record, stamp in stamps]

        def still_due() -> Callable[[int], bool]:
            # Or a worker that stalled would undo what the partition's next owner has stored.
            done = self._bookmarks.finished(list(batch.stops))
            return lambda at: (
                is_later[at] and records[at].offset >= (done[records[at].partition] or 0)
            )

        apply(self._store.catalog, changes, whole=True, still_due=still_due)
        if letters:
            self._store.dead_letters.add(letters)
            first = letters[0]
            log.warning("Dead letters", count=len(letters), first=first.origin, reason=first.reason)
        self._store.watermarks.advance(self._bookmarks.appending(batch.stops))
        self._bookmarks.published(batch.stops)

    def _change(self, record: ConsumerRecord, fields: Record) -> Change:
        """The key is the item of a tombstone, and of a value that names none."""
        if record.value is not None and "item" in listing_roles(tuple(fields), None).values():
            return to_edit(fields, self._settings)
        try:
            item = self._decoder.key_id(record.key)
        except Invalid as error:
            raise Invalid(f"the record's key is the item, and {error}") from None
        return item if record.value is None else to_edit({**fields, "item": item}, self._settings)
