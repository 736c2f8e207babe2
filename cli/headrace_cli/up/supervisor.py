"""Runs `serve`, `worker` and `refit` as commands of their own, and restarts what is killed."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import structlog

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.settings.loading import CONFIG_VARIABLE, as_environment
from headrace.store.store import Store
from headrace_batch.schedule import RefitSchedule
from headrace_cli.servers.process import ProcessGroup
from headrace_cli.up.backups import back_up_today
from headrace_cli.up.folder import DataFolder

log = structlog.get_logger()

_WATCH_SECONDS = 0.5


class Commands:
    """At most one process for each command's name."""

    def __init__(self, settings: Settings) -> None:
        self._environment = os.environ | as_environment(settings) | {CONFIG_VARIABLE: os.devnull}
        self._group = ProcessGroup()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str) -> None:
        command = [sys.executable, "-m", "headrace_cli", name]
        self._processes[name] = self._group.start(command, env=self._environment)

    def is_running(self, name: str) -> bool:
        return name in self._processes and self._processes[name].poll() is None

    def keep_running(self, name: str) -> None:
        """One that ends with an error would only do so again."""
        if name in self._processes:
            if (status := self._processes[name].poll()) is None:
                return
            if status > 0:
                raise HeadraceError(f"`{name}` has stopped, for the reason above")
            log.error("Starting it again", command=name, status=status)
        self.start(name)

    def close(self) -> None:
        """The services finish their requests and batches. A refit is taken up at the next start."""
        try:
            for process in self._processes.values():
                process.terminate()
            for process in self._processes.values():
                process.wait()
        finally:
            self._group.close()


def run_site(folder: DataFolder, settings: Settings) -> None:
    """Until SIGTERM or SIGINT."""
    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        store = stack.enter_context(Store.open(settings))
        commands = stack.enter_context(closing(Commands(settings)))
        schedule = RefitSchedule(store, settings.refit_at)
        if settings.has_kafka:
            commands.start("setup")
        while not stop.is_set():
            if folder.redis:
                folder.redis.start()  # If it was killed.
            for name in ("serve", "worker") if settings.has_kafka else ("serve",):
                commands.keep_running(name)
            try:
                if not commands.is_running("refit") and (reason := schedule.take_due()):
                    log.info("Refitting", reason=reason)
                    commands.start("refit")
                    back_up_today(store, folder.backups)
            except Outage:  # The API reports it.
                pass
            except HeadraceError as error:
                log.error("The upkeep failed", reason=str(error))
            stop.wait(_WATCH_SECONDS)
