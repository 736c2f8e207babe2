"""Searches model settings on one part of a log, and confirms the winner on a later one."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from headrace.arrays import Doubles
from headrace.errors import HeadraceError
from headrace.settings.model import ModelSettings
from headrace.training.cases import Cases
from headrace_batch.evaluation.metrics import Bootstrap, Interval, gains
from headrace_batch.evaluation.protocol import Log, cases_between, run_engine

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
            pipe.send(Trial(settings, gains(run.lists, cases.answers), time.monotonic() - started))
            _, settings, cases = pipe.recv()
    except HeadraceError as error:
        pipe.send(error)
    except (EOFError, ConnectionError):
        return


GRID: dict[str, tuple[float, ...]] = {
    "regularization": (0.6, 2, 6, 20, 60, 200, 600),
    "alpha": (1, 2, 5, 12, 30, 80),
    "factors": (16, 32, 64, 128, 256),
    "visit_decay": (0.2, 0.4, 0.6, 0.75, 0.9),
    "taste_decay": (0.8, 0.9, 0.97, 0.99, 1.0),
}
SEARCH_FROM, CONFIRM_FROM = 0.8, 0.9
SAMPLES = 20_000

# A confirmation learns more events than its trial did, and may have to start a process.
_CONFIRMATION_COST, _START_SECONDS = 1.5, 3.0

OnTrial = Callable[[dict[str, float], float], None]
"""Receives a trial's changes to the present settings, and its NDCG."""


@dataclass(frozen=True, slots=True)
class Tuning:
    trials: int
    finished: bool
    """Whether the search ran out of steps before it ran out of time."""
    changes: dict[str, float]
    """Where the search's winner differs from the present settings."""
    lift: Interval | None
    """Its NDCG over theirs on the later events, less 1; None with no changes or no time left."""

    @property
    def confirmed(self) -> bool:
        return self.lift is not None and self.lift.low > 0


def tune(log: Log, present: ModelSettings, deadline: float, on_trial: OnTrial) -> Tuning:
    """Returns by `deadline`, a time of `time.monotonic`."""
    timeline = log.replay(present)
    early = cases_between(timeline, SEARCH_FROM, CONFIRM_FROM, SAMPLES)
    late = cases_between(timeline, CONFIRM_FROM, 1, SAMPLES)
    with closing(Trials(log)) as trials:
        # This goes first so that compiling kernels is not taken for the cost of a trial.
        control = trials.run(present, late, deadline)
        start = trials.run(present, early, deadline)
        search = HillClimb(trials, early, start, deadline, on_trial) if start else None
        finished = search is not None and search.climb()
        if not control or not search or len(search.tried) < 2:
            raise HeadraceError(
                "the budget ran out before any other settings were tried; raise --budget to "
                "allow for at least five refits of this log"
            )
        changes = _changes(present, search.best.settings)
        winner = trials.run(search.best.settings, late, deadline) if changes else None
    lift = Bootstrap(late.users).lift(winner.gains, control.gains) if winner else None
    return Tuning(len(search.tried), finished, changes, lift)


class HillClimb:
    """Moves one setting at a time along its values in `GRID`, for as long as NDCG rises."""

    def __init__(
        self, trials: Trials, cases: Cases, start: Trial, deadline: float, on_trial: OnTrial
    ) -> None:
        self._trials, self._cases, self._deadline = trials, cases, deadline
        self._present, self._on_trial = start.settings, on_trial
        self.best, self.tried = start, [start.settings]
        on_trial({}, float(start.gains.mean()))

    def climb(self) -> bool:
        """False if it stopped to leave time for the confirmation."""
        for settings in self._steps():
            # A trial that ends by `limit` leaves time to confirm it or the best one so far.
            now = time.monotonic()
            left = self._deadline - now - _START_SECONDS
            reserve = _CONFIRMATION_COST * self.best.seconds
            limit = min(left / (1 + _CONFIRMATION_COST), left - reserve)
            if limit < self.best.seconds:
                return False
            trial = self._trials.run(settings, self._cases, now + limit)
            if not trial:
                return False
            self.tried.append(settings)
            self._on_trial(_changes(self._present, settings), float(trial.gains.mean()))
            if trial.gains.mean() > self.best.gains.mean():
                self.best = trial
        return True

    def _steps(self) -> Iterator[ModelSettings]:
        """Untried neighbours of whatever is best by then."""
        before = None
        while self.best is not before:
            before = self.best
            for name in GRID:
                for upward in True, False:
                    while (step := self._neighbour(name, upward)) and step not in self.tried:
                        yield step

    def _neighbour(self, name: str, upward: bool) -> ModelSettings | None:
        value = getattr(self.best.settings, name)
        values = sorted(GRID[name], reverse=not upward)
        beyond = [each for each in values if each != value and (each > value) == upward]
        return self.best.settings.model_copy(update={name: beyond[0]}) if beyond else None


def _changes(present: ModelSettings, other: ModelSettings) -> dict[str, float]:
    values = {name: getattr(other, name) for name in GRID}
    return {name: value for name, value in values.items() if value != getattr(present, name)}
