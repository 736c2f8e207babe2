"""A session with a cluster: each command goes to the master of its key, wherever that moves.

redis-py's cluster client is not used. It follows a failover as silently as it follows a moved
slot, so a session would go on after its earlier writes were lost.
"""

import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from headrace.store.redis.nodes import Nodes, node_address
from headrace.store.redis.session import Command, Session, script

_UNREAD = object()
_REFUSALS = (AskError, MovedError, TryAgainError)
"""After these a command has not run, so it is safe to send again."""
_READS = frozenset(("EXISTS", "GET", "GETRANGE", "HGET", "HGETALL", "HMGET", "MGET", "XRANGE"))
_META_SLOT = key_slot(b"meta")
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05


@dataclass(slots=True)
class _RoutedCommand:
    command: Command
    slot: int
    node: str
    reply: Any = _UNREAD


class ClusterSession(Session):
    """Keeps one unbroken connection to each master that it has used."""

    def __init__(self, nodes: Nodes, timeout: float) -> None:
        self._nodes, self._timeout = nodes, timeout
        self._sessions: dict[str, Session] = {}
        self._owners: dict[int, str] = {}
        """Each slot's master. Only a MOVED from that master changes it, so failovers are seen."""
        self._sent: deque[_RoutedCommand] = deque()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for session in self._sessions.values():
            session.__exit__(failure)

    def send(self, *commands: Command) -> None:
        if self.guard:
            self.guard()
        by_node = defaultdict(list)
        for sent in map(self._route, commands):
            self._sent.append(sent)
            by_node[sent.node].append(sent.command)
        for node, some in by_node.items():
            self._session(node).send(*some)

    def receive(self) -> Any:
        if isinstance(self._read(self._sent[0]), _REFUSALS):
            self.fence()
        return self._sent.popleft().reply

    def fence(self) -> None:
        for sent in self._sent:
            self._read(sent)
        delayed = set()
        for sent in self._sent:
            if isinstance(sent.reply, _REFUSALS):
                delayed.add(sent.slot)
                self._retry(sent)
            elif sent.slot in delayed and sent.command[0] in _READS:
                # It ran before an earlier command of its slot, so its reply may be out of date.
                sent.reply = self._call_now(sent.command)

    def node(self, key: str) -> str:
        return self._owner(key_slot(key.encode()))

    def masters(self) -> dict[str | None, Session]:
        return {address: self._session(address) for address in sorted(self._nodes.masters)}

    def _route(self, command: Any) -> _RoutedCommand:
        """A command with no key goes to the node that holds `meta`."""
        if command[0] == "EVAL":
            # Redis refuses a script that names a missing key while its slot moves. Without such a
            # key the script would start, and fail halfway when it came back to a key it emptied.
            _, source, count, key, *rest = command
            missing = key[: key.index("}") + 1] + ":gate"
            command = script(source, [key, *rest[: count - 1], missing], *rest[count - 1 :])
        else:
            key = command[min(1, len(command) - 1)]
        name = key if isinstance(key, bytes) else str(key).encode()
        slot = key_slot(name) if b"{" in name else _META_SLOT
        return _RoutedCommand(command, slot, self._owner(slot))

    def _owner(self, slot: int) -> str:
        return self._owners.setdefault(slot, self._nodes.owners[slot])

    def _session(self, node: str) -> Session:
        if node not in self._sessions:
            self._sessions[node] = self._nodes.session(node)
        return self._sessions[node]

    def _read(self, sent: _RoutedCommand) -> Any:
        if sent.reply is _UNREAD:
            try:
                sent.reply = self._sessions[sent.node].receive()
            except _REFUSALS as refusal:
                sent.reply = refusal
        return sent.reply

    def _call_now(self, command: Command) -> Any:
        self._send_one(sent := self._route(command))
        self._retry(sent)
        return sent.reply

    def _send_one(self, sent: _RoutedCommand, asking: bool = False) -> None:
        epoch, session = self._nodes.epoch, self._session(sent.node)
        if epoch != self._nodes.epoch:
            raise ClusterDownError(f"the node {sent.node} has restarted")
        if asking:
            session.send(("ASKING",), sent.command)
            session.receive()
        else:
            session.send(sent.command)
        sent.reply = _UNREAD
        self._read(sent)

    def _retry(self, sent: _RoutedCommand) -> None:
        """Sends a refused command again until it has run. Read all other replies first."""
        deadline, pause = time.monotonic() + self._timeout, 0.0
        while isinstance(refusal := sent.reply, _REFUSALS):
            name, *keys = sent.command
            if time.monotonic() > deadline:
                raise ClusterDownError(f"slot {sent.slot} is still moving between nodes")
            if isinstance(refusal, TryAgainError) and name == "MGET":
                # The keys are on two nodes for now, and each can be read by itself.
                sent.reply = [self._call_now(("GET", key)) for key in keys]
                return
            time.sleep(pause)
            pause = min(2 * pause or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            asking = False
            if not isinstance(refusal, TryAgainError):
                target = node_address(refusal.host, refusal.port, sent.node)
                if isinstance(refusal, MovedError):
                    self._follow(sent, refusal.slot_id, target)
                else:
                    asking = name != "EVAL"  # A script waits until the whole slot has moved.
            sent.node = target if asking else self._owner(sent.slot)
            self._send_one(sent, asking)

    def _follow(self, sent: _RoutedCommand, slot: int, target: str) -> None:
        # A migration takes this session's earlier writes along. A failover may have lost them.
        if self._sessions[sent.node].info("replication")["role"] != "master":
            raise ClusterDownError(f"the node {sent.node} is no longer a master")
        sent.slot, self._owners[slot] = slot, target
        self._nodes.moved(slot, target)
