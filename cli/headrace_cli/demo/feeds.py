"""Two ways to bring events to the real worker."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.settings import Settings
from headrace_stream.produce import produce_events, produce_file
from headrace_stream.replay import Replay
from headrace_stream.service import worker_in_background

PATIENCE_SECONDS = 120

Progress = Callable[[int, int], None]
Value = TypeVar("Value")


class Feed(NamedTuple):
    send_file: Callable[[Path, Progress], int]
    """Waits until the worker has taken the file's events, and gives their number."""
    send: Callable[[Events], None]


@contextmanager
def direct_feed(settings: Settings) -> Iterator[Feed]:
    with closing(Replay(settings)) as replay:
        yield Feed(replay.send_file, replay.send)


@contextmanager
def kafka_feed(settings: Settings) -> Iterator[Feed]:
    with worker_in_background(settings) as worker:

        def send_file(path: Path, progress: Progress) -> int:
            sent, done = produce_file(path, settings).sent, 0
            while done < sent:
                done = next_value(lambda: worker.events, after=done)
                progress(done, sent)
            return sent

        yield Feed(send_file, lambda events: produce_events(events, settings))


def next_value(read: Callable[[], Value], after: Value) -> Value:
    """Waits until the worker has changed what `read` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (value := read()) == after:
        if time.monotonic() > deadline:
            raise HeadraceError(f"the worker has made no progress for {PATIENCE_SECONDS} s")
        time.sleep(0.005)
    return value
