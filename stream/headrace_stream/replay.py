"""The worker's step without Kafka, for a file or events in memory."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from headrace.errors import Outage
from headrace.events.batch import Events
from headrace.events.clock import EventClock
from headrace.events.decoding import Refusal
from headrace.events.files import read_events
from headrace.settings import Settings
from headrace.store.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.backoff import Backoff
from headrace_stream.step import Step, Tally


class Replay:
    """Lists go to Redis only: with no Kafka, there is no list topic."""

    def __init__(self, settings: Settings, origin: str = "memory") -> None:
        self.tally = Tally()
        self._origin = origin
        with ExitStack() as stack:
            store = stack.enter_context(Store.open(settings))
            self._step = Step(store, settings, self.tally, EventClock())
            stack.callback(self._step.close)
            self.close = stack.pop_all().close

    def send(self, events: Events, refusals: Sequence[Refusal] = ()) -> None:
        """One batch. Its lists are stored on return; an outage is waited out."""
        letters = [DeadLetter(f"{self._origin}:{line}", raw, why) for line, raw, why in refusals]
        backoff = Backoff()
        while True:
            try:
                self._step.run(events, letters)
                return
            except Outage as outage:
                time.sleep(backoff.after(outage))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_file(
    path: Path, settings: Settings, progress: Callable[[int, int], None] | None = None
) -> Tally:
    """Streams a file in time order. `progress` is told the rows done and their total."""
    file, done = read_events(path, settings), 0
    with Replay(settings, origin=Path(path).name) as replay:
        for events, refusals in file.chunks(settings.batch_size):
            replay.send(events, refusals)
            done += len(events) + len(refusals)
            if progress:
                progress(done, file.total)
    return replay.tally
