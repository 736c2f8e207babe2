"""Connections to Redis, and what its errors mean. Nothing here retries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from hiredis import pack_command
from redis import ConnectionPool, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from headrace.errors import HeadraceError, Outage
from headrace.settings.store import StoreSettings
from headrace.store.keys import KeyNames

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
        self._pool = _pool(settings)
        place = self._pool.connection_kwargs
        self.address: str = place.get("path") or f"{place.get('host')}:{place.get('port', 6379)}"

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
        lines = self.call(("INFO", section)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def close(self) -> None:
        self._pool.disconnect()

    def _explained(self, error: Exception) -> HeadraceError:
        if isinstance(error, exceptions.AuthenticationError):
            return HeadraceError(
                f"Redis at {self.address} refused the login: {error}; check redis_password"
            )
        if isinstance(error, _PASSING_ERRORS) or str(error).startswith(_PASSING_REPLIES):
            return Outage(f"Redis at {self.address} (redis_url) cannot take requests: {error}")
        # Redis repeats the arguments of a command that it does not know, a password included.
        reason = str(error).partition(", with args")[0]
        return HeadraceError(f"Redis at {self.address} refused a command: {reason}")


def _pool(settings: StoreSettings) -> ConnectionPool:
    url = settings.redis_url.get_secret_value()
    files = {
        "ssl_ca_certs": settings.redis_ca_file,
        "ssl_certfile": settings.redis_cert_file,
        "ssl_keyfile": settings.redis_key_file,
    }
    tls = {option: str(path) for option, path in files.items() if path}
    if tls and not url.startswith("rediss://"):
        raise HeadraceError("a Redis certificate is set but TLS is off; start redis_url rediss://")
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in url and "@" not in parts.netloc:
            raise ValueError  # Part of the password would be taken for the host.
        return ConnectionPool.from_url(
            url,
            password=settings.redis_password and settings.redis_password.get_secret_value(),
            socket_timeout=settings.redis_timeout_seconds,
            socket_connect_timeout=settings.redis_timeout_seconds,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            **tls,
        )
    except ValueError:
        raise HeadraceError(
            "redis_url is not of the form redis://host:port/db or rediss://host:port/db; "
            "give a password with special characters as redis_password"
        ) from None
