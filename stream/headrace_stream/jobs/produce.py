"""Sends events to the topic, keyed by user."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog
from aiokafka.partitioner import murmur2

from headrace.arrays import Longs, joined
from headrace.events.batch import Events, InputRows
from headrace.events.export import json_records
from headrace.events.formats.files import EventFile, read_events
from headrace.kernels.threads import ahead
from headrace.settings import Settings
from headrace.store.journal.erasures import forgotten_among
from headrace_stream.kafka.journal_topic import open_journal_topic
from headrace_stream.kafka.producer import Columns, open_sender

log = structlog.get_logger()

_CHUNK = 30_000
_FEWEST_KEYS_FOR_NUMPY = 16


class Produced(NamedTuple):
    sent: int
    file: EventFile


def produce_file(
    path: Path, settings: Settings, progress: Callable[[int, int], None] = lambda done, total: None
) -> Produced:
    """Sends a file's events in time order. `progress` is told the rows done and their total."""
    file = read_events(path, settings)
    batches: Iterable[InputRows] = ahead(file.timeline())
    sent = 0
    if file.undated:
        batches = map(partial(_without_forgotten, asyncio.run(_journal(settings))), batches)

    def on_sent(count: int) -> None:
        nonlocal sent
        sent += count
        progress(sent + file.refused, file.total)

    asyncio.run(_send(batches, settings, on_sent))
    return Produced(sent, file)


def produce_events(events: Events, settings: Settings) -> None:
    asyncio.run(_send([events.interleaved()], settings, lambda count: None))


async def _journal(settings: Settings) -> dict[str, bytes | None]:
    async with open_journal_topic(settings) as journal:
        return await journal.read(0, await journal.end())


def _without_forgotten(entries: dict[str, bytes | None], events: InputRows) -> InputRows:
    """Drops erased users' rows that have no time: sent with the present time, they look new."""
    if events.undated is None:
        return events
    forgotten = events.undated & np.array(forgotten_among(entries, events.users))[events.user]
    if forgotten.any():
        log.warning("rows with no time were left out as forgotten", events=int(forgotten.sum()))
    return events.pick(np.flatnonzero(~forgotten))


async def _send(
    batches: Iterable[InputRows], settings: Settings, on_sent: Callable[[int], None]
) -> None:
    async with open_sender(settings.kafka_topic, settings) as sender:
        chunks = _chunks(batches, await sender.partitions())
        chunk = await asyncio.to_thread(next, chunks, None)
        while chunk:
            # The next chunk is encoded while the brokers store this one.
            count = sum(len(keys) for keys, _ in chunk.values())
            coming = asyncio.to_thread(next, chunks, None)
            _, chunk = await asyncio.gather(sender.send_columns(chunk), coming)
            on_sent(count)


def _chunks(batches: Iterable[InputRows], partitions: int) -> Iterator[dict[int, Columns]]:
    """Each has its records by partition."""
    for batch in batches:
        for start in range(0, len(batch), _CHUNK):
            events = batch.pick(np.arange(start, min(start + _CHUNK, len(batch))))
            users = list(map(str.encode, events.users))
            partition = (key_hashes(users) % partitions)[events.user]
            order = np.argsort(partition, kind="stable")
            keys = np.fromiter(users, object)[events.user[order]].tolist()
            values = json_records(events.pick(order))
            spans = enumerate(starmap(slice, pairwise([0, *np.bincount(partition).cumsum()])))
            yield {at: (keys[span], values[span]) for at, span in spans}


def key_hashes(keys: list[bytes]) -> Longs:
    """`key_hash` of each key. `murmur2` also takes an array, with all the keys of one length."""
    data, bounds = joined(keys)
    codes, lengths = np.frombuffer(data, np.uint8), np.diff(bounds)
    hashes = np.empty(len(keys), np.int64)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        if len(rows) < _FEWEST_KEYS_FOR_NUMPY:
            hashes[rows] = [murmur2(keys[row]) for row in rows]
        else:
            hashes[rows] = murmur2(
                codes[bounds[rows] + np.arange(length)[:, None]].astype(np.uint64)
            )
    return hashes & 0x7FFFFFFF
