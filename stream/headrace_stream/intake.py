"""From Kafka's records to events and dead letters."""

from typing import NamedTuple

import numpy as np
from aiokafka import ConsumerRecord

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.events.decoding import Decoder
from headrace.settings import Settings
from headrace.store.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.step import Tally


class Taken(NamedTuple):
    events: Events
    dead_letters: list[DeadLetter]
    record_times: Longs
    """In milliseconds; -1 for a record that is no event."""


class Intake:
    def __init__(self, store: Store, settings: Settings, tally: Tally) -> None:
        self._store, self._decoder, self._tally = store, Decoder(settings), tally
        self.holding = False

    def read(self, records: list[ConsumerRecord]) -> Taken:
        times = [record.timestamp for record in records]
        events, refusals = self._decoder.decode([record.value for record in records], times)
        dead_letters = []
        for at, raw, reason in refusals:
            record, times[at] = records[at], -1
            origin = f"{record.topic}/{record.partition}@{record.offset}"
            dead_letters.append(DeadLetter(origin, raw, reason, record.key, record.timestamp))
        return Taken(events, dead_letters, np.array(times, np.int64))
