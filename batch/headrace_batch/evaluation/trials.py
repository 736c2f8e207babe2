"""Scores settings in a child process: only a process can be stopped in the middle of a kernel."""

import multiprocessing
import signal
import time
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from headrace.arrays import Doubles
from headrace.errors import HeadraceError
from headrace.settings.model import ModelSettings
from headrace_batch.evaluation.cases import Cases
from headrace_batch.evaluation.metrics import ndcg, ranks_in
from headrace_batch.evaluation.protocol import Log, run_engine

K = 10
START_SECONDS = 3.0
"""What is allowed for starting a child and handing it the log, which nothing interrupts."""


class Trial(NamedTuple):
    settings: ModelSettings
    gains: Doubles
    """NDCG by case."""
    seconds: float


class Trials:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._child: tuple[BaseProcess, Connection] | None = None

    def run(self, settings: ModelSettings, cases: Cases, deadline: float) -> Trial | None:
        """One refit before the first case, then test-then-learn. None at `deadline` (monotonic)."""
        if time.monotonic() + (0 if self._child else START_SECONDS) >= deadline:
            return None
        try:
            pipe = self._pipe()
            pipe.send((settings, cases))
            if pipe.poll(max(deadline - time.monotonic(), 0)):
                answer: Trial | HeadraceError = pipe.recv()
                if isinstance(answer, HeadraceError):
                    raise answer
                return answer
        except (EOFError, ConnectionError):
            raise HeadraceError("a trial's process died; it may have run out of memory") from None
        self.close()
        return None

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def _pipe(self) -> Connection:
        if not self._child:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._log), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        return self._child[1]


def _serve(pipe: Connection, log: Log) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    try:
        while True:
            settings, cases = pipe.recv()
            started = time.monotonic()
            run = run_engine(log, settings, cases, K, [slice(0, len(cases))])
            gains = ndcg(ranks_in(run.lists, cases.answers), K)
            pipe.send(Trial(settings, gains, time.monotonic() - started))
    except HeadraceError as error:
        pipe.send(error)
    except (EOFError, ConnectionError):
        return
