"""A session with a cluster: each command goes to the master of its key, wherever that moves."""

import random
import time
from collections import defaultdict, deque
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count
from typing import Any

from redis import ConnectionPool, exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from headrace.errors import HeadraceError
from headrace.settings.connections import StoreSettings
from headrace.store.redis.pools import address_of, open_pool, seed_hosts
from headrace.store.redis.session import Command, Session, script


class _Lease:
    """A pooled connection. Every call takes one, and a generator would be slower."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def __enter__(self) -> Session:
        self._connection: Any = self._pool.get_connection()
        return Session(self._connection)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._connection.disconnect()  # Replies may be left unread.
        self._pool.release(self._connection)


class Nodes:
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._pools: dict[str, ConnectionPool] = {}
        self._identities: dict[str | None, str] = {}
        self._changes = count(1)
        self.epoch = "0"
        self.seeds = [self._add(host) for host in seed_hosts(settings)]
        self.owners: list[str] = []
        """By slot, the address of its master. Empty unless this is a cluster."""
        self.masters: frozenset[str] = frozenset()
        self.stale = False
        """Set after a failure, which may mean that `owners` has changed."""

    def session(self, address: str) -> _Lease:
        return _Lease(self._pools.get(address) or self._pools[self._add(address)])

    def discover(self) -> None:
        """Asks any node that answers whether it is in a cluster, and who holds each slot."""
        known = list({*self.seeds, *self.masters})
        *others, last = random.sample(known, len(known))
        for address in others:
            try:
                return self._ask(address)
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                continue
        self._ask(last)

    def moved(self, slot: int, address: str) -> None:
        self.owners[slot] = address
        self.masters |= {address}

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.disconnect()

    def _ask(self, address: str) -> None:
        with self.session(address) as session:
            if session.info("cluster").get("cluster_enabled") != "1":
                if len(self.seeds) > 1 or self.owners:
                    raise HeadraceError(
                        f"Redis at {address} is not a cluster's node; give redis_url one "
                        "server, the nodes of one cluster, or redis+sentinel:// for Sentinels"
                    )
                return
            ranges = session.call(("CLUSTER", "SLOTS"))
        # Asked for a slot that no one holds, a node says that the cluster is down.
        owners = [address] * REDIS_CLUSTER_HASH_SLOTS
        for first, last, (host, port, *_), *_ in ranges:
            owner = node_address((host or b"").decode(), port, address)
            owners[first : last + 1] = [owner] * (last + 1 - first)
        if self.masters - (masters := frozenset(owners)):  # A replica has taken over.
            self.epoch = str(next(self._changes))
        self.owners, self.masters, self.stale = owners, masters, False

    def _add(self, host: str | None) -> str:
        pool, address = open_pool(self._settings, partial(self._greet, host), host)
        self._pools.setdefault(address, pool)
        return address

    def _greet(self, host: str | None, connection: Any) -> None:
        connection.on_connect()
        info = Session(connection).info()
        identity = f"{info.get('run_id')}/{info.get('master_replid')}"
        if self._identities.setdefault(host, identity) != identity:
            self.epoch, self._identities[host] = str(next(self._changes)), identity


def node_address(host: str, port: int, told_by: str) -> str:
    """A node that names no host means its own."""
    return address_of(host, port) if host else f"{told_by.rpartition(':')[0]}:{port}"


_AWAITED = object()
_REFUSALS = (AskError, MovedError, TryAgainError)
"""After these a command has not run, so it is safe to send again."""
_READS = frozenset(("EXISTS", "GET", "GETRANGE", "HGET", "HGETALL", "HMGET", "MGET", "XRANGE"))
_META_SLOT = key_slot(b"meta")
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05


@dataclass(slots=True)
class _Request:
    command: Command
    slot: int
    node: str
    posted: bool = False
    reply: Any = _AWAITED


class ClusterSession(Session):
    """Keeps one unbroken connection to each master that it has used."""

    def __init__(self, nodes: Nodes, connections: ExitStack, patience: float) -> None:
        self._nodes, self._connections, self._patience = nodes, connections, patience
        self._sessions: dict[str, Session] = {}
        self._homes: dict[int, str] = {}
        """A slot leaves its node only on that node's word, so no failover goes unnoticed."""
        self._requests: deque[_Request] = deque()

    def send(self, *commands: Command) -> None:
        self._send(commands, posted=False)

    def post(self, *commands: Command) -> None:
        self._send(commands, posted=True)

    def receive(self) -> Any:
        while True:
            request = self._requests[0]
            if request.reply is _AWAITED and isinstance(self._read(request), _REFUSALS):
                self.fence()
            if not self._requests.popleft().posted:
                return request.reply

    def fence(self) -> None:
        for request in self._requests:
            if request.reply is _AWAITED:
                self._read(request)
        delayed = set()
        for request in self._requests:
            if isinstance(request.reply, _REFUSALS):
                delayed.add(request.slot)
                self._insist(request)
            elif request.slot in delayed and request.command[0] in _READS:
                request.reply = self._alone(request.command)  # It had overtaken a refused one.

    def node(self, key: str) -> str:
        return self._home(key_slot(key.encode()))

    def masters(self) -> dict[str | None, Session]:
        return {address: self._session(address) for address in sorted(self._nodes.masters)}

    def _send(self, commands: tuple[Command, ...], posted: bool) -> None:
        if self.guard:
            self.guard()
        by_node = defaultdict(list)
        for command in commands:
            self._requests.append(request := self._request(command, posted))
            by_node[request.node].append(request.command)
        for node, some in by_node.items():
            self._session(node).send(*some)

    def _request(self, command: Command, posted: bool = False) -> _Request:
        """A command with no key goes to the node that holds `meta`."""
        if command[0] == "EVAL":
            command = _gated(command)
        key = command[3 if command[0] == "EVAL" else min(1, len(command) - 1)]
        name = key if isinstance(key, bytes) else str(key).encode()
        slot = key_slot(name) if b"{" in name else _META_SLOT
        return _Request(command, slot, self._home(slot), posted)

    def _home(self, slot: int) -> str:
        return self._homes.setdefault(slot, self._nodes.owners[slot])

    def _session(self, node: str) -> Session:
        if node not in self._sessions:
            self._sessions[node] = self._connections.enter_context(self._nodes.session(node))
        return self._sessions[node]

    def _read(self, request: _Request) -> Any:
        try:
            request.reply = self._sessions[request.node].receive()
        except _REFUSALS as refusal:
            request.reply = refusal
        return request.reply

    def _alone(self, command: Command) -> Any:
        self._run(request := self._request(command))
        self._insist(request)
        return request.reply

    def _run(self, request: _Request, asking: bool = False) -> None:
        epoch, session = self._nodes.epoch, self._session(request.node)
        if epoch != self._nodes.epoch:
            raise ClusterDownError(f"the node {request.node} has restarted")
        if asking:
            session.post(("ASKING",))
        session.send(request.command)
        self._read(request)

    def _insist(self, request: _Request) -> None:
        """Until it has run. No other reply may be on its way."""
        deadline, pause = time.monotonic() + self._patience, 0.0
        while isinstance(refusal := request.reply, _REFUSALS):
            name, *keys = request.command
            if time.monotonic() > deadline:
                raise ClusterDownError(f"slot {request.slot} is still moving between nodes")
            if isinstance(refusal, TryAgainError) and name == "MGET":
                request.reply = [self._alone(("GET", key)) for key in keys]
                return
            time.sleep(pause)
            pause = min(2 * pause or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            asking = False
            if not isinstance(refusal, TryAgainError):
                target = node_address(refusal.host, refusal.port, request.node)
                if isinstance(refusal, MovedError):
                    self._follow(request, refusal.slot_id, target)
                else:
                    asking = name != "EVAL"
            request.node = target if asking else self._home(request.slot)
            self._run(request, asking)

    def _follow(self, request: _Request, slot: int, target: str) -> None:
        # A migration takes this session's earlier writes along. A failover may not have.
        if self._sessions[request.node].info("replication")["role"] != "master":
            raise ClusterDownError(f"the node {request.node} is no longer a master")
        request.slot, self._homes[slot] = slot, target
        self._nodes.moved(slot, target)


def _gated(command: Any) -> Command:
    """Adds a key that never exists, for which Redis refuses the script while its slot moves.

    It would otherwise start, and fail halfway on coming back to a key that it had emptied.
    """
    _, source, count, first, *rest = command
    gate = first[: first.index("}") + 1] + ":gate"
    return script(_ungating(source), [first, *rest[: count - 1], gate], *rest[count - 1 :])


@lru_cache(maxsize=256)
def _ungating(source: str) -> str:
    head, _, body = source.partition("\n") if source.startswith("#!") else ("", "", source)
    return f"{head}\nKEYS[#KEYS] = nil {body}"
