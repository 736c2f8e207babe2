"""Giving dead letters another try, under today's settings."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from headrace.events.batch import Events
from headrace.events.formats.messages import Decoder
from headrace.settings import Settings
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.kafka.list_topic import open_list_topic
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.step import Step

_Page = list[tuple[DeadLetter, int]]


class Retried(NamedTuple):
    removed: int
    """Letters that could be read."""
    stored: int
    """Their events, less those that were known or had been erased."""
    left: int


def retry_dead_letters(store: Store, settings: Settings) -> Retried:
    """A letter is removed only once its events and their lists are stored.

    A catalogue's record stays: a later one may have replaced it.
    """
    decoder, counters, removed, left = Decoder(settings), Counters(), 0, 0
    with (
        open_list_topic(store, settings) as topic,
        closing(
            Step(store, settings, counters, announce=topic.announce if topic else None)
        ) as step,
        store.server.session() as session,
    ):
        for page in store.dead_letters.scan(session):
            events, read = _decode(decoder, [row for row in page if not row[0].catalog])
            if events.total:
                step.run(events)
            removed += store.dead_letters.remove(session, read)
            left += len(page) - len(read)
    return Retried(removed, counters.stored, left)


def _decode(decoder: Decoder, page: _Page) -> tuple[Events, list[DeadLetter]]:
    """The events, and the letters that they came from."""
    times = [letter.record_time or arrival // 1000 for letter, arrival in page]
    letters = [letter for letter, _ in page]
    payloads, keys = [letter.raw for letter in letters], [letter.key for letter in letters]
    events, errors, sources, _ = decoder.read(payloads, times, keys)
    staying = {at for at, row_error in errors.items() if not row_error.skipped}
    # A file's row with no time is known by its place in the file. Stored from here, it would be
    # doubled when the file is run again.
    untimed = sources[events.time == events.sent].tolist()
    staying.update(at for at in untimed if letters[at].record_time is None)
    events = events.take(np.flatnonzero(~np.isin(sources, list(staying))))
    return events.split(), [letter for at, letter in enumerate(letters) if at not in staying]
