"""Keeping the catalogue from a topic, in a consumer group of its own."""

import asyncio

import structlog

from headrace.errors import HeadraceError
from headrace.events.cells.values import Invalid
from headrace.events.edits import BadField, listing_fields, to_edit
from headrace.events.formats.messages import Decoder
from headrace.events.presets.base import Record
from headrace.settings import Settings
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.redis.session import STEP
from headrace_stream.changes.items import Change, Mode, change_items
from headrace_stream.kafka.consumer import Fetched, GroupConsumer
from headrace_stream.kafka.topics import COMPACTED, Topic, Topics
from headrace_stream.kafka.unpacking import KafkaRecord
from headrace_stream.monitoring.health import Health
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.decode import origin
from headrace_stream.worker.group_loop import GroupLoop
from headrace_stream.worker.journal_follower import JournalFollower
from headrace_stream.worker.offsets import Offsets

log = structlog.get_logger()


class CatalogTopic(GroupLoop):
    """Redis is called from threads of its own, so that a change never waits for a batch."""

    def __init__(self, settings: Settings, follower: JournalFollower) -> None:
        name = settings.kafka_catalog_topic
        if name in (settings.kafka_topic, settings.kafka_list_topic, settings.journal_topic):
            raise HeadraceError("kafka_catalog_topic must differ from the other topics")
        own = {"kafka_topic": name, "kafka_group": f"{settings.kafka_group}-catalog"}
        settings = settings.model_copy(update=own)
        # Nobody reads the last two: the worker is ready whether or not the catalogue's topic is.
        super().__init__(settings, follower, Health(), WorkerMonitor(settings))
        self._decoder = Decoder(settings)

    async def find_topic(self, topics: Topics) -> Topic:
        return await topics.ensure(self.settings.kafka_topic, COMPACTED)

    async def process(self, consumer: GroupConsumer, offsets: Offsets) -> None:
        if batch := await consumer.take(min(STEP, self.settings.batch_size)):
            await asyncio.to_thread(self._apply, offsets, batch)
            consumer.commit_soon(batch)

    def _apply(self, offsets: Offsets, batch: Fetched) -> None:
        records, changes, refused = [], [], []
        parsed, faults = self._decoder.parse([record.value for record in batch.records])
        for at, record in enumerate(batch.records):
            try:
                if at in faults and record.value is not None:
                    raise Invalid(faults[at].reason)
                changes.append(self._change(record, parsed[at]))
                records.append(record)
            except (Invalid, BadField) as error:
                refused.append((record, str(error)))
        changed = change_items(self.follower.journal, changes, Mode.REPLACE)
        refused += [(records[at], str(error)) for at, error in changed.refused.items()]
        letters = [
            DeadLetter(origin(r), r.value or b"", reason, r.key, r.timestamp, catalog=True)
            for r, reason in refused
        ]
        if letters:
            self.store.dead_letters.add(letters)
            first = letters[0]
            log.warning("Dead letters", count=len(letters), first=first.origin, reason=first.reason)
        self.store.watermarks.advance(offsets.appending(batch.stops))
        offsets.published(batch.stops)

    def _change(self, record: KafkaRecord, fields: Record) -> Change:
        """The key is the item of a tombstone, and of a value that names none."""
        place = record.timestamp * 1000, record.offset
        if record.value is None or "item" not in listing_fields(tuple(fields), None).values():
            try:
                item = self._decoder.key_id(record.key)
            except Invalid as error:
                raise Invalid(f"the record's key is the item, and {error}") from None
            if record.value is None:
                return Change(item, None, place)
            fields = {**fields, "item": item}
        edit = to_edit(fields, self.settings)
        return Change(edit.item, edit, place)
