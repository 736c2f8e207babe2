"""A local Redis."""

import math
from pathlib import Path
from typing import BinaryIO

from headrace_cli.servers.install import redis_program
from headrace_cli.servers.process import HOST, ServerProcess


class LocalRedis(ServerProcess):
    """Keeps nothing on disk unless told to.

    `arguments` go to `redis-server` and win over the defaults, as in
    `LocalRedis("--appendonly", "yes", "--requirepass", "secret")`.
    """

    name = "Redis"
    ready_line = "Ready to accept connections"

    def __init__(self, *arguments: str | Path) -> None:
        self._program = redis_program()
        super().__init__()
        self.arguments = list(arguments)
        self.url = f"redis://{HOST}:{self.port}/0"

    def command(self) -> list[str | Path]:
        defaults = ["--bind", HOST, "--port", str(self.port), "--save", ""]
        return [self._program, *defaults, *self.arguments]


class DurableRedis(LocalRedis):
    """Opens no port, and keeps an append-only file beside its `socket`."""

    start_seconds = math.inf  # It reads the whole store first.

    def __init__(self, socket: Path, lock: BinaryIO) -> None:
        """It holds `lock` too, so that no other Redis gets the file before this one has gone."""
        place = "--port", "0", "--unixsocket", socket, "--dir", socket.parent
        super().__init__(*place, "--appendonly", "yes", "--appendfsync", "everysec")
        self.inherited_files = [lock.fileno()]

    def close(self) -> None:
        try:
            self.stop()
        finally:
            super().close()
