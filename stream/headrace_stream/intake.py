"""From Kafka's records to events and dead letters."""

from typing import NamedTuple

import numpy as np
from aiokafka import ConsumerRecord

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.events.decoding import Decoder, refusals_of
from headrace.settings import Settings
from headrace.store.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.probation import Probation
from headrace_stream.step import Tally


class Taken(NamedTuple):
    events: Events
    dead_letters: list[DeadLetter]
    record_times: Longs
    """In milliseconds; -1 for a record that gave no event."""


class Intake:
    def __init__(self, store: Store, settings: Settings, tally: Tally) -> None:
        self._decoder, self._tally = Decoder(settings), tally
        self._keyed = settings.user_from_key
        self._probation = Probation(store, settings)

    @property
    def holding(self) -> bool:
        """While true, neither offsets nor watermarks may advance."""
        return self._probation.holding

    def read(self, records: list[ConsumerRecord]) -> Taken:
        """Raises `HeadraceError` if the settings plainly do not fit the topic."""
        lap = self._tally.steps.stopwatch(running=bool(records))
        values, times = [each.value for each in records], [each.timestamp for each in records]
        keys = [record.key for record in records] if self._keyed else None
        events, faults, _ = self._decoder.read(values, times, keys)
        dead_letters = [
            DeadLetter(origin(records[at]), raw, why, records[at].key, times[at], user=user)
            for at, raw, why, user in refusals_of(faults, values)
        ]
        skipped = len(faults) - len(dead_letters)
        self._probation.judge(len(events), dead_letters, skipped)
        self._tally.skipped += skipped
        record_times = np.array(times, np.int64)
        record_times[list(faults)] = -1
        lap("decode")
        return Taken(events, dead_letters, record_times)


def origin(record: ConsumerRecord) -> str:
    return f"{record.topic}/{record.partition}@{record.offset}"
