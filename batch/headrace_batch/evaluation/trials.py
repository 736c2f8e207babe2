"""Scores settings in a child process: only a process can be stopped in the middle of a kernel."""

import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor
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
        log = None if self._child else self._log
        process, pipe = self._child = self._child or _start()

        def ask() -> Trial | HeadraceError:
            pipe.send((log, settings, cases))
            answer: Trial | HeadraceError = pipe.recv()
            return answer

        # Sending blocks too, until the child has started. Killing the child frees the thread.
        with ThreadPoolExecutor(1) as thread:
            try:
                answer = thread.submit(ask).result(deadline - time.monotonic())
            except (EOFError, ConnectionError):
                answer = HeadraceError("a trial's process died; it may have run out of memory")
            except BaseException as error:
                process.kill()
                if not isinstance(error, TimeoutError):
                    raise
                answer = None
        if not isinstance(answer, Trial):
            self.close()
        if isinstance(answer, HeadraceError):
            raise answer
        return answer

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection) -> None:
    """Only the first request brings the log."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    try:
        log, settings, cases = pipe.recv()
        while True:
            started = time.monotonic()
            run = run_engine(log, settings, cases, K, [slice(0, len(cases))])
            gains = ndcg(ranks_in(run.lists, cases.answers), K)
            pipe.send(Trial(settings, gains, time.monotonic() - started))
            _, settings, cases = pipe.recv()
    except HeadraceError as error:
        pipe.send(error)
    except (EOFError, ConnectionError):
        return
