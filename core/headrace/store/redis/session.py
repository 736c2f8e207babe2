"""Commands, a run of them over one connection, and scans in flat memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Self

from hiredis import pack_command
from redis import ConnectionPool

from headrace.store.redis.keys import KeyNames, Value

Argument = str | bytes | int | float
Command = tuple[Argument, ...]


def script(source: str, keys: Sequence[str], *arguments: Argument) -> Command:
    """Sends the source itself, which costs microseconds and needs no script cache.

    A script must not use `#KEYS`, because `ClusterSession` adds a key at the end.
    """
    return ("EVAL", source, len(keys), *keys, *arguments)


def even_if_full(name: str, key: str, *arguments: Argument) -> Command:
    """A write that a full Redis takes too: erasing is a way to make room."""
    source = "#!lua flags=allow-oom\nreturn redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"
    return script(source, [key], name, *arguments)


_IF_HOLDS = """#!lua flags=allow-oom
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))
"""


def if_holds(value: Argument, name: str, key: str, *arguments: Argument) -> Command:
    """Runs the command if its key has this value, empty for none, and else gives nil."""
    return script(_IF_HOLDS, [key], value, name, *arguments)


class Session:
    """Calls over one unbroken connection: Redis cannot restart between two of them unnoticed.

    Only commands whose keys share a tag are sure to run in order; `fence` orders the others.
    """

    keys: KeyNames
    guard: Callable[[], None] | None = None

    def __init__(self, pool: ConnectionPool, connection: Any) -> None:
        self._pool, self._connection = pool, connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._connection.disconnect()  # Replies may be left unread.
        self._pool.release(self._connection)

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

    def receive(self) -> Any:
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
        """A session with each master, by its address in a cluster. Read all replies first."""
        return {None: self}


STEP = 1000
"""How many keys or fields a bulk command takes, so that others never wait long for Redis."""

# In a script, a scan waits for a moving slot to arrive, so it never sees only half of the keys.
_WHOLE_SLOT = "#!lua flags=no-writes\nreturn redis.call(unpack(ARGV))"


def pages(values: Iterable[Value], size: int = STEP) -> Iterator[list[Value]]:
    remaining = iter(values)
    while page := list(islice(remaining, size)):
        yield page


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    """From a reply in which fields and values alternate, such as that of HGETALL."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def scan_keys(session: Session, *prefixes: str) -> Iterator[list[bytes]]:
    """Each prefix includes its tag."""
    for prefix in prefixes:
        yield from _scan(session, prefix, ("SCAN",), ("MATCH", prefix + "*"), 1)


def scan_users(session: Session, listed: bool = False) -> Iterator[list[str]]:
    """The users who have a history or, with `listed`, a stored list. Each page is of one bucket."""
    for bucket in session.keys.buckets:
        prefix = bucket.list if listed else bucket.history
        for page in scan_keys(session, prefix):
            yield [key[len(prefix) :].decode() for key in dict.fromkeys(page)]


def history_revisions(session: Session, users: Sequence[str]) -> dict[str, int]:
    """Each history's last eight bytes, which are its revision. A user with no history has 0."""
    asked = (("GETRANGE", session.keys.of(user).history + user, -8, -1) for user in users)
    ends = (end for page in pages(asked) for end in session.pipeline(*page))
    return {user: int.from_bytes(end, "little") for user, end in zip(users, ends, strict=True)}


def scan_hash(session: Session, *keys: str) -> Iterator[list[tuple[bytes, bytes]]]:
    for key in keys:
        for flat in _scan(session, key, ("HSCAN", key), (), 2):
            yield list(as_dict(flat).items())


def _scan(
    session: Session, key: str, head: tuple[Argument, ...], tail: tuple[Argument, ...], width: int
) -> Iterator[list[bytes]]:
    """What exists throughout is found at least once, and seldom twice, also while slots move.

    A cursor means nothing on another node, so each node that the slot visits has its own.
    """
    cursors: dict[str | None, bytes] = {}
    given: set[bytes] = set()  # Of one bucket, and only on a cluster.
    while True:
        node = session.node(key)
        command = (*head, cursors.get(node, 0), *tail, "COUNT", STEP)
        cursor, found = session.call(script(_WHOLE_SLOT, [key], *command) if node else command)
        if session.node(key) != node:
            continue
        cursors[node] = cursor
        if node:
            new = [at for at in range(0, len(found), width) if found[at] not in given]
            given.update(found[::width])
            found = [part for at in new for part in found[at : at + width]]
        if found:
            yield found
        if cursor == b"0":
            return
