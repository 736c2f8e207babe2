"""The items that the earlier pages of a list have shown. They are tied to no user."""

from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

_KEPT_SECONDS = 3600

_WRITE = """#!lua
redis.call('SETRANGE', KEYS[1], ARGV[1], ARGV[2])
return redis.call('EXPIRE', KEYS[1], ARGV[3])
"""


def read_shown(server: Server, name: bytes, size: int) -> bytes:
    """The first `size` bytes, or none once they have expired."""
    found: bytes = server.call(("GETRANGE", server.keys.cursor + name.hex(), 0, size - 1))
    return found


def write_shown(server: Server, name: bytes, start: int, keys: bytes) -> None:
    """It writes at a given place, so a request that is repeated changes nothing."""
    server.call(script(_WRITE, [server.keys.cursor + name.hex()], start, keys, _KEPT_SECONDS))
