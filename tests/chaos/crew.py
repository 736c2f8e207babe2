"""The workers and the refit loop, each a process that is started again when it ends."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from chaos.launch import REFIT_STEPS
from headrace.settings.loading import as_environment


class Member:
    def __init__(self, role, name, settings, directory, flaws=(), host=None):
        self.host = host
        self.log, self._fired = directory / f"{name}.log", directory / f"{name}.fired"
        self._fired.touch()
        self._command = [sys.executable, "-m", "chaos.launch", role, self._fired, *flaws]
        path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
        outside = {key: text for key, text in os.environ.items() if "HEADRACE_" not in key}
        self._environment = outside | as_environment(settings) | {"PYTHONPATH": path}
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*(self.host.enter if self.host else ()), *self._command],
                bufsize=0,
                cwd=self.log.parent,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def order(self, line):
        with suppress(BrokenPipeError, ValueError):  # It has just ended.
            self.process.stdin.write(f"{line}\n".encode())

    def fired(self):
        return self._fired.read_text().splitlines()

    def logged_since(self, start):
        with self.log.open("rb") as log:
            log.seek(start)
            return log.read()

    def end(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


class Crew:
    def __init__(self, settings, directory, flaws=(), hosts=(None,) * 3, refits=True):
        self.workers = [
            Member("worker", f"worker-{number}", settings, directory, flaws, host)
            for number, host in enumerate(hosts)
        ]
        self.refits = [Member("refit", "refit", settings, directory)] if refits else []
        self.crashes = 0
        """Exits that no fault asked for."""
        self._refit_kills = (f"kill {step}" for step in itertools.cycle(REFIT_STEPS))
        for refit in self.refits:
            refit.order(next(self._refit_kills))
        self._done = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise)
        self._supervisor.start()

    def _supervise(self):
        while not self._done.wait(0.1):
            for member in (*self.workers, *self.refits):
                if (code := member.process.poll()) is not None:
                    # SIGTERM ends a worker that is still importing.
                    self.crashes += code not in (0, -signal.SIGKILL, -signal.SIGTERM)
                    member.end()
                    member.start()
                    if member in self.refits:
                        member.order(next(self._refit_kills))

    def calm(self):
        for worker in self.workers:
            worker.order("")
            worker.process.send_signal(signal.SIGCONT)

    def close(self):
        self._done.set()
        self._supervisor.join()
        for member in (*self.workers, *self.refits):
            member.end()
