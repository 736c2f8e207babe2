"""Keeping the catalogue from a topic, in a consumer group of its own."""

import asyncio
from collections.abc import Callable
from contextlib import closing

import structlog
from aiokafka import ConsumerRecord

from headrace.errors import HeadraceError, Outage
from headrace.events.decoding import Decoder
from headrace.events.listings import BadField, listing_roles, to_edit
from headrace.events.presets.preset import Record
from headrace.events.values import Invalid
from headrace.settings import Settings
from headrace.store.catalog_edits import Change, apply
from headrace.store.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace.store.watermarks import Rewound
from headrace_stream.backoff import Backoff
from headrace_stream.bookmarks import Bookmarks
from headrace_stream.intake import origin
from headrace_stream.kafka.feed import Feed, Fetched
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.racing import first_of

log = structlog.get_logger()

_IDLE_SECONDS, _WATCH_SECONDS = 0.25, 1


class CatalogTopic:
    """Redis is called from threads of its own, so that a change never waits for a batch."""

    def __init__(self, store: Store, settings: Settings, name: str) -> None:
        if name in (settings.kafka_topic, settings.kafka_list_topic):
            raise HeadraceError("kafka_catalog_topic must differ from the other topics")
        own = {"kafka_topic": name, "kafka_group": f"{settings.kafka_group}-catalog"}
        self._store, self._settings = store, settings.model_copy(update=own)
        self._decoder = Decoder(settings)

    async def run(self) -> None:
        backoff = Backoff()
        with closing(Topics(self._settings)) as topics:
            while True:
                try:
                    topic = await topics.ensure(self._settings.kafka_topic, compacted=True)
                    await self._stay(topics, topic, backoff)
                except Outage as outage:
                    await asyncio.sleep(backoff.after(outage))

    async def _stay(self, topics: Topics, topic: Topic, backoff: Backoff) -> None:
        """One stay in the group, which lasts until an outage or the topic's deletion."""
        feed = Feed(self._settings)

        async def watch() -> None:
            while (found := await topics.find(topic.name)) and found.id == topic.id:
                await asyncio.sleep(_WATCH_SECONDS)
            feed.unplace()
            feed.finished = {}

        try:
            await feed.start()
            consuming = self._consume(feed, topic, backoff)
            await first_of(consuming, feed.keep_fetching(), feed.keep_committing(), watch())
        finally:
            await feed.close()

    async def _consume(self, feed: Feed, topic: Topic, backoff: Backoff) -> None:
        bookmarks = Bookmarks(self._store, self._settings.kafka_group, topic)
        while True:
            try:
                if feed.partitions is not None and not feed.placed:
                    await bookmarks.place(feed, feed.partitions, asyncio.to_thread)
                async with feed.busy:
                    epoch, batches = feed.epoch, await feed.take() if feed.placed else []
                    for batch in batches:
                        await asyncio.to_thread(self._store_batch, batch, bookmarks)
                    if batches and feed.epoch == epoch:
                        feed.finished = batches[-1].stops
                backoff.reset()
                await feed.wait(_IDLE_SECONDS)
            except Rewound:
                log.warning("Redis went back to older data; reading the catalogue's gap again")
                feed.unplace()

    def _store_batch(self, batch: Fetched, bookmarks: Bookmarks) -> None:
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

        def still_due() -> Callable[[int], bool]:
            # Or a worker that stalled would undo what the partition's next owner has stored.
            done = bookmarks.finished(list(batch.stops))
            return lambda at: records[at].offset >= (done[records[at].partition] or 0)

        apply(self._store.catalog, changes, whole=True, still_due=still_due)
        if letters:
            self._store.dead_letters.add(letters)
            first = letters[0]
            log.warning("Dead letters", count=len(letters), first=first.origin, reason=first.reason)
        self._store.watermarks.advance(bookmarks.appending(batch.stops))
        bookmarks.published(batch.stops)

    def _change(self, record: ConsumerRecord, fields: Record) -> Change:
        """The key is the item of a tombstone, and of a value that names none."""
        if record.value is not None and "item" in listing_roles(tuple(fields), None).values():
            return to_edit(fields, self._settings)
        try:
            item = self._decoder.key_id(record.key)
        except Invalid as error:
            raise Invalid(f"the record's key is the item, and {error}") from None
        return item if record.value is None else to_edit({**fields, "item": item}, self._settings)
