"""Sends events to the topic, keyed by user."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog

from headrace.events.batch import Events, InputRows, RejectedRow, Skips
from headrace.events.export import keyed_records
from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace.store.journal.erasures import forgotten_among
from headrace_stream.kafka.journal_topic import open_journal_topic
from headrace_stream.kafka.producer import Record, key_hash, open_sender

log = structlog.get_logger()

_CHUNK = 30_000


class Produced(NamedTuple):
    sent: int
    refused: int
    """Rows that are not events, and were not sent."""
    refusals: list[RejectedRow]
    """The first of those."""
    skips: Skips


def produce_file(
    path: Path, settings: Settings, progress: Callable[[int, int], None] = lambda done, total: None
) -> Produced:
    """Sends a file's events in time order. `progress` is told the rows done and their total."""
    file = read_events(path, settings)
    events = asyncio.run(_without_forgotten(file.in_time_order().interleaved(), settings))
    asyncio.run(_send(events, settings, lambda sent: progress(sent + file.refused, file.total)))
    return Produced(len(events), file.refused, file.refusals, file.skips)


def produce_events(events: Events, settings: Settings) -> None:
    asyncio.run(_send(events.interleaved(), settings, lambda sent: None))


async def _without_forgotten(events: InputRows, settings: Settings) -> InputRows:
    """A row with no time is sent with the present one, so a worker would take it for new."""
    if events.undated is None:
        return events
    async with open_journal_topic(settings) as journal:
        entries = await journal.read(0, await journal.end())
    forgotten = events.undated & np.array(forgotten_among(entries, events.users))[events.user]
    if forgotten.any():
        log.warning("rows with no time were left out as forgotten", events=int(forgotten.sum()))
    return events.take(np.flatnonzero(~forgotten))


async def _send(events: InputRows, settings: Settings, on_sent: Callable[[int], None]) -> None:
    async with open_sender(settings.kafka_topic, settings) as sender:
        hashes = np.fromiter(map(key_hash, events.users), np.int32, len(events.users))
        partitions = (hashes % await sender.partitions())[events.user]

        def by_partition(start: int) -> dict[int, Iterable[Record]]:
            some = partitions[start : start + _CHUNK]
            return {
                partition: keyed_records(events.take(start + np.flatnonzero(some == partition)))
                for partition in np.unique(some).tolist()
            }

        chunk = by_partition(0)
        for start in range(0, len(events), _CHUNK):
            # The next chunk is encoded while the brokers store this one.
            coming = asyncio.to_thread(by_partition, start + _CHUNK)
            _, chunk = await asyncio.gather(sender.send_partitioned(chunk), coming)
            on_sent(min(start + _CHUNK, len(events)))
