"""Two ways to bring events to the real worker. Both return once the lists are stored."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.events.files import read_events
from headrace.settings import Settings
from headrace_stream.produce import produce_events, produce_file
from headrace_stream.replay import Replay
from headrace_stream.service import worker_in_background

PATIENCE_SECONDS = 120

Progress = Callable[[int, int], None]


class Feed(NamedTuple):
    send_file: Callable[[Path, Progress], int]
    """Gives the number of events sent."""
    send: Callable[[Events], None]


@contextmanager
def direct_feed(settings: Settings) -> Iterator[Feed]:
    with closing(Replay(settings)) as replay:

        def send_file(path: Path, progress: Progress) -> int:
            log, done = read_events(path, settings), 0
            for events, refusals in log.chunks(settings.batch_size):
                replay.send(events, refusals)
                done += len(events)
                progress(done, log.total)
            return done

        yield Feed(send_file, replay.send)


@contextmanager
def kafka_feed(settings: Settings) -> Iterator[Feed]:
    with worker_in_background(settings) as worker:

        def wait_for(total: int, progress: Progress = lambda done, total: None) -> None:
            done, since = worker.events, time.monotonic()
            while done < total:
                time.sleep(0.002)
                if worker.events > done:
                    done, since = worker.events, time.monotonic()
                    progress(done, total)
                elif time.monotonic() - since > PATIENCE_SECONDS:
                    raise HeadraceError(f"the worker stopped after {done:,} of {total:,} events")

        def send_file(path: Path, progress: Progress) -> int:
            before, sent = worker.events, produce_file(path, settings).sent
            wait_for(before + sent, progress)
            return sent

        def send(events: Events) -> None:
            total = worker.events + len(events)
            produce_events(events, settings)
            wait_for(total)

        yield Feed(send_file, send)
