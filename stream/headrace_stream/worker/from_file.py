"""The worker's step without Kafka, for a file or events in memory."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import compress, islice
from pathlib import Path
from typing import Self

import numpy as np

from headrace.errors import Outage
from headrace.events.batch import Events, RejectedRow
from headrace.events.clock import EventClock
from headrace.events.formats.files import read_events
from headrace.kernels.threads import ahead
from headrace.settings import Settings
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_stream.changes.erase import send_tombstones
from headrace_stream.concurrency import Backoff
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.decode import nearly_all_fail, wrong_settings
from headrace_stream.worker.step import Appended, Step

Batch = tuple[Events, Sequence[RejectedRow]]
_BATCHES_IN_HAND = 16


class FileWorker:
    """Lists go to Redis only. The list topic gets just the tombstones of a file's erased users."""

    def __init__(self, settings: Settings, origin: str = "memory") -> None:
        self.counters = Counters()
        self._settings, self._origin = settings, origin
        self._unlinked: list[str] = []
        with ExitStack() as stack:
            self._store = store = stack.enter_context(Store.open(settings))
            self._step = Step(store, settings, self.counters, EventClock())
            stack.callback(self._step.close)
            self.close = stack.pop_all().close

    def send(self, events: Events, refusals: Sequence[RejectedRow] = ()) -> None:
        """One batch. Its lists are stored on return; an outage is waited out."""
        self.send_all([(events, refusals)])

    def send_all(
        self, batches: Iterable[Batch], on_progress: Callable[[int], None] | None = None
    ) -> int:
        """A backlog of batches. Gives the number of rows done, and tells `on_progress` so far."""
        remaining, done = iter(batches), 0
        while in_hand := list(islice(remaining, _BATCHES_IN_HAND)):
            self._send_with_retry(in_hand)
            with suppress(Outage):  # They are counted along with the next batches.
                self.counters.share(self._store)
            done += sum(events.total + len(refusals) for events, refusals in in_hand)
            if on_progress:
                on_progress(done)
        return done

    def send_file(self, path: Path, progress: Callable[[int, int], None] | None = None) -> int:
        """Streams a file in time order. `progress` is told the rows done and their total."""
        file = read_events(path, self._settings)
        if nearly_all_fail(file.accepted, file.refused, self._settings):
            line, _, reason, _ = file.refusals[0]
            raise wrong_settings(file.accepted, file.refused, f"{path}:{line}: {reason}")
        self.counters.skipped += len(file.skips)
        told = progress or (lambda done, total: None)
        rows = self.send_all(
            file.chunks(self._settings.batch_size), lambda done: told(done, file.total)
        )
        forgotten = file.links_and_forgets().forgets.users
        send_tombstones(self._store, self._settings, forgotten + self._unlinked)
        return rows

    def _send_with_retry(self, batches: list[Batch]) -> None:
        backoff = Backoff()
        while True:
            try:
                with closing(ahead(map(self._append, self._fitted(batches)))) as appended:
                    for batch in appended:
                        self._step.publish(self._step.learn(batch))
                return
            except Outage as outage:
                time.sleep(backoff.after(outage))

    def _fitted(self, batches: list[Batch]) -> Iterator[Batch]:
        """Splits those that are larger than the step now asks for."""
        for events, refusals in batches:
            if events.total <= self._step.batch_size:
                yield events, refusals
                continue
            rows, start = events.interleaved(), 0
            while start < len(rows):
                stop = min(start + self._step.batch_size, len(rows))
                yield rows.take(np.arange(start, stop)).split(), () if start else refusals
                start = stop

    def _append(self, batch: Batch) -> Appended:
        events, refusals = batch
        letters = [
            DeadLetter(f"{self._origin}:{line}", raw, why, user=user)
            for line, raw, why, user in refusals
        ]
        appended = self._step.append(events, letters)
        if joined := appended.snapshot.joined:
            self._unlinked += compress(joined.users, joined.revisions == 0)
        return appended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_file(
    path: Path, settings: Settings, progress: Callable[[int, int], None] | None = None
) -> Counters:
    with FileWorker(settings, origin=Path(path).name) as worker:
        worker.send_file(path, progress)
    return worker.counters
