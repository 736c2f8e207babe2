"""The folder that `--data` names, and the Redis that keeps its store.

Whichever process comes first runs that Redis, so commands also work while no `up` does. File locks
say who is there, since they end with their process.
"""

import fcntl
import os
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

import structlog
from pydantic import SecretStr

from headrace.errors import HeadraceError
from headrace.settings import Settings

if TYPE_CHECKING:
    from headrace_cli.servers.redis import DurableRedis

log = structlog.get_logger()

_SOCKET_BYTES = 103
"""The longest path of a socket that both Linux and macOS take."""


class DataFolder(ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path.absolute()
        self.backups, self._store = self.path / "backups", self.path / "redis"
        self._socket, self._elsewhere = self._store / "socket", self.path / "uses-redis-url"
        self.redis: DurableRedis | None = None
        """Set if this process runs it."""

    def open_for_up(self, settings: Settings) -> Settings:
        """Gives the settings that reach the store."""
        if not _take(self._lock_file("up")):
            raise HeadraceError(f"another `headrace up` is running on {self.path}")
        self.backups.mkdir(0o700, exist_ok=True)
        if "redis_url" in settings.model_fields_set:
            if self._store.exists():
                log.warning("redis_url is set, so this store is not used", folder=str(self._store))
            self._elsewhere.touch()
            return settings
        self._elsewhere.unlink(missing_ok=True)
        if not _take(lock := self._lock_file("redis")):
            log.info("Waiting for the commands that are using the folder")
            fcntl.flock(lock, fcntl.LOCK_EX)
        self._start_redis(lock)
        return self._reaching(settings)

    def open_for_command(self, settings: Settings, may_create: bool) -> Settings:
        if "redis_url" in settings.model_fields_set:
            if self._answers():
                raise HeadraceError(
                    f"{self.path} has a Redis running, and redis_url names another; leave one out"
                )
            return settings
        if os.path.exists(self._elsewhere):  # noqa: PTH110 - Path's raises in a closed folder.
            raise HeadraceError(f"`headrace up` on {self.path} was given a redis_url; give it here")
        if not (may_create or os.path.exists(self._store)):  # noqa: PTH110
            raise HeadraceError(f"{self.path} holds no store that you may read; check --data")
        fcntl.flock(commands := self._lock_file("commands"), fcntl.LOCK_SH)
        lock = self._lock_file("redis")
        while not self._answers():
            if _take(lock):
                self._start_redis(lock)
                # The commands that join this one must end before its Redis does.
                self.callback(fcntl.flock, commands, fcntl.LOCK_EX)
                break
            time.sleep(0.02)
        return self._reaching(settings)

    def _lock_file(self, name: str) -> BinaryIO:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (path := self.path / f"{name}.lock").touch(0o600)
            return self.enter_context(path.open("ab"))
        except OSError as error:
            raise HeadraceError(f"{self.path} cannot be used: {error.strerror}") from None

    def _start_redis(self, lock: BinaryIO) -> None:
        from headrace_cli.servers.redis import DurableRedis

        if len(bytes(self._socket)) > _SOCKET_BYTES:
            raise HeadraceError(
                f"{self._socket} is too long for a socket; give --data a shorter path, or a "
                "symbolic link to the folder"
            )
        self._store.mkdir(exist_ok=True)
        self._store.chmod(0o700)
        self.redis = self.enter_context(DurableRedis(self._socket, lock))

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as client, suppress(OSError):
            client.connect(str(self._socket))
            client.sendall(b"PING\r\n")
            return client.recv(5) == b"+PONG"
        return False

    def _reaching(self, settings: Settings) -> Settings:
        url = SecretStr(f"unix://{quote(str(self._socket))}")
        return settings.model_copy(update={"redis_url": url, "redis_password": None})


def _take(lock: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
