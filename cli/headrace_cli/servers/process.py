"""Processes that cannot outlive the process that started them."""

import random
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from headrace.errors import HeadraceError

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 60

# Reading ends when the owner's end of the pipe closes, which even `kill -9` brings about.
# `kill 0` is the watchdog's own process group: itself and what was started in it.
WATCHDOG = 'trap "" HUP; read -r _; command -p rm -rf "$0"; kill -KILL 0'

_ports_given: set[int] = set()


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port


class ProcessGroup:
    """Its processes are killed, and `scratch` is removed, when this process ends in any way."""

    def __init__(self, scratch: Path | str = "") -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, scratch], stdin=subprocess.PIPE, process_group=0
        )

    def start(self, command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        group = self._watchdog.pid
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=group, **options)

    def close(self) -> None:
        self._watchdog.communicate(b"\n")


class ServerProcess(ABC):
    """`with` starts it and, at the end, removes it and its data.

    In between, `stop` or `kill` and then `start` bring it back on the same port and data.
    """

    name: str
    ready_line: str
    """What its log says once it serves. An open port might belong to another program."""
    environment: Mapping[str, str] | None = None
    inherited_files: Sequence[int] = ()
    start_seconds: float = START_SECONDS

    def __init__(self) -> None:
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"headrace-{self.name.lower()}-"))
        self.log = self.directory / "server.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._group = ProcessGroup(self.directory)

    @abstractmethod
    def command(self) -> Sequence[str | Path]:
        """Prepares the directory and gives the command line."""

    def start(self) -> None:
        """Returns when the server serves. Does nothing if it runs already."""
        if self.running:
            return
        command = self.command()
        with self.log.open("wb") as log:
            self._process = self._group.start(
                command,
                cwd=self.directory,
                env=self.environment,
                stdout=log,
                stderr=log,
                pass_fds=self.inherited_files,
            )
        deadline = time.monotonic() + self.start_seconds
        while not self.ready():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise HeadraceError(f"the local {self.name} did not start:\n{self.log_tail()}")
            time.sleep(0.02)

    def ready(self) -> bool:
        return self.ready_line.lower().encode() in self.log.read_bytes().lower()

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send_signal(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def stop(self) -> None:
        """A clean shutdown."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """A crash."""
        self._end(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._group.close()

    def _end(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)
            self._process.wait(STOP_SECONDS)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
