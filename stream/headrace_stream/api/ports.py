"""One port for several processes, each with a socket of its own.

On a shared socket the first process to wake takes a client's whole pool of connections, and keeps
it. With SO_REUSEPORT, Linux deals them out, and only to processes that have begun to listen.
"""

import socket
from collections.abc import Callable
from typing import cast


def bound(host: str, port: int, shared: bool = False) -> socket.socket:
    """Not listening yet. Unless `shared`, it fails if anything listens there."""
    own = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        own.bind((host, port))
    except OSError:
        own.close()
        raise
    return own


def one_for_each_process(reserved: socket.socket) -> socket.socket:
    """Stands for a socket in the supervisor, and becomes a new one in each of its processes."""
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return cast(socket.socket, _Recipe(*reserved.getsockname()[:2]))


class _Recipe:
    def __init__(self, host: str, port: int) -> None:
        self._arguments = host, port, True

    def __reduce__(self) -> tuple[Callable[..., socket.socket], tuple[str, int, bool]]:
        return bound, self._arguments
