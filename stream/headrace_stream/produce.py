"""Sends events to the topic, keyed by user."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from headrace.events.batch import Events
from headrace.events.decoding import Refusal
from headrace.events.encoding import keyed_records
from headrace.events.files import read_events
from headrace.events.skips import Skips
from headrace.settings import Settings
from headrace_stream.kafka.sending import open_sender

_CHUNK = 10_000
_REFUSALS_KEPT = 100


@dataclass(slots=True)
class Produced:
    sent: int = 0
    refused: int = 0
    """Rows that are not events, and were not sent."""
    refusals: list[Refusal] = field(default_factory=list)
    """The first of those."""
    skips: Skips = field(default_factory=Skips)


def produce_file(
    path: Path, settings: Settings, progress: Callable[[int, int], None] | None = None
) -> Produced:
    """Sends a file's events in time order. `progress` is told the rows done and their total."""
    file = read_events(path, settings)
    produced = Produced(skips=file.skips)

    def chunks() -> Iterable[Events]:
        for events, refusals in file.chunks(_CHUNK):
            yield events
            produced.sent += len(events)
            produced.refused += len(refusals)
            produced.refusals += refusals[: _REFUSALS_KEPT - len(produced.refusals)]
            if progress:
                progress(produced.sent + produced.refused, file.total)

    asyncio.run(_send(chunks(), settings))
    return produced


def produce_events(events: Events, settings: Settings) -> None:
    asyncio.run(_send([events], settings))


async def _send(chunks: Iterable[Events], settings: Settings) -> None:
    async with open_sender(settings.kafka_topic, settings) as sender:
        for events in chunks:
            await sender.send(keyed_records(events))
