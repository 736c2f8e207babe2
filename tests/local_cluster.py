"""A local Redis cluster."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from redis import Connection

from headrace.errors import HeadraceError
from headrace_cli.servers import LocalRedis
from headrace_cli.servers.process import HOST, START_SECONDS, free_port


class ClusterNode(LocalRedis):
    def __init__(self, *arguments: str | Path) -> None:
        self.bus_port = free_port()
        super().__init__(
            "--cluster-enabled", "yes", "--cluster-port", str(self.bus_port), *arguments
        )

    def call(self, *command: str | bytes | int) -> Any:
        connection: Any = Connection(HOST, self.port, protocol=2)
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
