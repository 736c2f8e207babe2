"""A local Redis, or a cluster of them."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from headrace.errors import HeadraceError
from headrace_cli.servers.install import redis_program
from headrace_cli.servers.process import HOST, START_SECONDS, Server, free_port


class LocalRedis(Server):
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


class ClusterNode(LocalRedis):
    def __init__(self, *arguments: str | Path) -> None:
        self.bus_port = free_port()
        super().__init__(
            "--cluster-enabled", "yes", "--cluster-port", str(self.bus_port), *arguments
        )

    def call(self, *command: str | bytes | int) -> Any:
        from redis import Connection  # Here, so that commands start quickly.

        connection: Any = Connection(HOST, self.port, protocol=2)  # type: ignore[no-untyped-call]
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()


class LocalCluster:
    """Three masters, each with a third of the slots. `arguments` go to each."""

    def __init__(self, *arguments: str | Path) -> None:
        self._arguments, self._running = arguments, ExitStack()
        self.nodes: list[ClusterNode] = []

    @property
    def url(self) -> str:
        return "redis://" + ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def add(self) -> ClusterNode:
        """A node with no slots, which joins the others."""
        node = self._running.enter_context(ClusterNode(*self._arguments))
        node.call("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.nodes:
            node.call("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        self.nodes.append(node)
        return node

    def wait(self) -> None:
        """Until every node that runs is ready to serve."""
        deadline = time.monotonic() + START_SECONDS
        for node in self.nodes:
            while node.running and b"cluster_state:ok" not in node.call("CLUSTER", "INFO"):
                if time.monotonic() > deadline:
                    raise HeadraceError(f"the local cluster did not form:\n{node.log_tail()}")
                time.sleep(0.05)

    def __enter__(self) -> Self:
        try:
            for first, last in ((0, 5460), (5461, 10922), (10923, 16383)):
                self.add().call("CLUSTER", "ADDSLOTSRANGE", first, last)
            self.wait()
        except BaseException:
            self._running.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
