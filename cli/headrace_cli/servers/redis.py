"""A local Redis."""

from pathlib import Path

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
