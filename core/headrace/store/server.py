"""Connections to Redis, and what its errors mean. Nothing here retries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.sentinel import MasterNotFoundError

from headrace.errors import HeadraceError, Outage
from headrace.settings.store import StoreSettings
from headrace.store.keys import KeyNames
from headrace.store.pools import open_pool

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
)
_PASSING_REPLIES = ("BUSY", "MISCONF", "NOREPLICAS")


def script(source: str, keys: Sequence[str], *arguments: Argument) -> Command:
    """Sends the source itself, which costs microseconds and needs no script cache."""
    return ("EVAL", source, len(keys), *keys, *arguments)


class Session:
    """Calls over one unbroken connection: Redis cannot restart between two of them unnoticed."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._posted = 0

    def call(self, command: Command) -> Any:
        return self.pipeline(command)[0]

    def pipeline(self, *commands: Command) -> list[Any]:
        self.send(*commands)
        return [self.receive() for _ in commands]

    def send(self, *commands: Command) -> None:
        """Redis works on them while the caller goes on. Each needs its `receive`, in order."""
        # redis-py's own packing runs Python for every argument.
        packed = [pack_command(command) for command in commands]  # type: ignore[arg-type]
        self._connection.send_packed_command([b"".join(packed)])

    def post(self, command: Command) -> None:
        """Sends a command whose reply matters only if it is an error: `receive` raises that.

        No other reply may be awaited.
        """
        self.send(command)
        self._posted += 1

    def receive(self) -> Any:
        while self._posted:
            self._posted -= 1
            self._connection.read_response()
        return self._connection.read_response()


class Server:
    def __init__(self, settings: StoreSettings) -> None:
        self.keys = KeyNames(settings.key_prefix)
        self.timeline = ""
        """Changes once a connection finds that Redis restarted or failed over.

        The pool reconnects silently, so this alone shows that earlier writes may be gone.
        """
        self._pool, self.address = open_pool(settings, self._greet)

    @contextmanager
    def session(self) -> Iterator[Session]:
        try:
            connection: Any = self._pool.get_connection()
            try:
                yield Session(connection)
            except BaseException:
                connection.disconnect()  # Replies may be left unread.
                raise
            finally:
                self._pool.release(connection)
        except exceptions.RedisError as error:
            raise self._explained(error) from None

    def call(self, command: Command) -> Any:
        return self.pipeline(command)[0]

    def pipeline(self, *commands: Command) -> list[Any]:
        with self.session() as session:
            return session.pipeline(*commands)

    def info(self, section: str) -> dict[str, str]:
        """Hosted Redis services allow `INFO` where they forbid `CONFIG GET`."""
        return _fields(self.call(("INFO", section)))

    def close(self) -> None:
        self._pool.disconnect()

    def _greet(self, connection: Any) -> None:
        connection.on_connect()
        info = _fields(Session(connection).call(("INFO",)))
        self.timeline = f"{info.get('run_id')}/{info.get('master_replid')}"

    def _explained(self, error: Exception) -> HeadraceError:
        if isinstance(error, MasterNotFoundError):  # Its own text may hold Sentinel's password.
            return Outage(
                f"no Sentinel at {self.address} (redis_url) names a working master; unless a "
                "failover is under way, check the service's name and sentinel_password"
            )
        if isinstance(error, exceptions.AuthenticationError):
            return HeadraceError(
                f"Redis at {self.address} refused the login: {error}; check redis_password"
            )
        if isinstance(error, _PASSING_ERRORS) or str(error).startswith(_PASSING_REPLIES):
            return Outage(f"Redis at {self.address} (redis_url) cannot take requests: {error}")
        # Redis repeats the arguments of a command that it does not know, a password included.
        reason = str(error).partition(", with args")[0]
        return HeadraceError(f"Redis at {self.address} refused a command: {reason}")


def _fields(info: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in info.decode().splitlines() if ":" in line)
