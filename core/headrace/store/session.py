"""Commands, and a run of them over one connection."""

from collections.abc import Callable, Sequence
from typing import Any

from hiredis import pack_command

Argument = str | bytes | int | float
Command = tuple[Argument, ...]


def script(source: str, keys: Sequence[str], *arguments: Argument) -> Command:
    """Sends the source itself, which costs microseconds and needs no script cache."""
    return ("EVAL", source, len(keys), *keys, *arguments)


class Session:
    """Calls over one unbroken connection: Redis cannot restart between two of them unnoticed.

    Only commands whose keys share a tag are sure to run in order; `fence` orders the others.
    """

    guard: Callable[[], None] | None = None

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
        if self.guard:
            self.guard()
        if commands:
            # redis-py's own packing runs Python for every argument.
            packed = [pack_command(command) for command in commands]  # type: ignore[arg-type]
            self._connection.send_packed_command([b"".join(packed)])

    def post(self, *commands: Command) -> None:
        """Sends commands whose replies matter only if they are errors: `receive` raises those.

        No other reply may be awaited.
        """
        self.send(*commands)
        self._posted += len(commands)

    def receive(self) -> Any:
        while self._posted:
            self._posted -= 1
            self._connection.read_response()
        return self._connection.read_response()

    def receive_many(self, count: int) -> list[Any]:
        return [self.receive() for _ in range(count)]

    def fence(self) -> None:
        """What is sent from now on runs after all that was sent before."""

    def node(self, key: str) -> str | None:
        """The cluster node that last ran a script with this key's tag, or is about to."""
        return None

    def info(self, section: str = "default") -> dict[str, str]:
        """Hosted Redis services allow `INFO` where they forbid `CONFIG GET`."""
        lines = self.call(("INFO", section)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def masters(self) -> dict[str | None, "Session"]:
        """A session with each, by its address in a cluster. No reply may be awaited."""
        return {None: self}
