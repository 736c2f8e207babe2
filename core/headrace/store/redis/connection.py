"""Sessions with Redis, and what its errors mean. No command that may have run is sent again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from redis import exceptions
from redis.sentinel import MasterNotFoundError

from headrace.errors import HeadraceError
from headrace.settings.connections import StoreSettings
from headrace.settings.tls import untrusted
from headrace.store.redis import faults
from headrace.store.redis.cluster import ClusterSession
from headrace.store.redis.faults import RedisFault, RedisOutage
from headrace.store.redis.keys import CLUSTER_BUCKETS, KeyNames
from headrace.store.redis.nodes import Nodes
from headrace.store.redis.session import Command, Session

_OUTAGES: dict[object, faults.FaultCause] = {
    exceptions.BusyLoadingError: faults.LOADING,
    exceptions.ConnectionError: faults.NOT_ANSWERING,
    exceptions.TimeoutError: faults.NOT_ANSWERING,
    exceptions.OutOfMemoryError: faults.FULL,
    exceptions.ReadOnlyError: faults.READ_ONLY,
    exceptions.ClusterDownError: faults.CLUSTER_DOWN,
    "BUSY": faults.BUSY,
    "MISCONF": faults.CANNOT_SAVE,
    "NOREPLICAS": faults.FEW_REPLICAS,
}
"""By redis-py's class of error or, where it has none, by the first word of Redis's reply."""


class Server:
    """Connects as it is made, to learn whether Redis is a cluster."""

    def __init__(self, settings: StoreSettings) -> None:
        self._nodes, self._timeout = Nodes(settings), settings.redis_timeout_seconds
        self.address = ",".join(self._nodes.seeds)
        try:
            self._nodes.discover()
        except exceptions.RedisError as error:
            self.close()
            raise self._explained(error) from None
        self.keys = KeyNames(settings.key_prefix, CLUSTER_BUCKETS if self._nodes.owners else 1)
        """The keys of a new store. `Store.open` replaces them if Redis has a store already."""
        self.guard: Callable[[], None] | None = None
        """Every session calls it before it sends. It raises if the store must be left alone."""

    @property
    def epoch(self) -> str:
        """Changes once a connection finds that Redis, or any node, restarted or failed over.

        The pool reconnects silently, so this alone shows that earlier writes may be gone.
        """
        return self._nodes.epoch

    @contextmanager
    def session(self) -> Iterator[Session]:
        nodes = self._nodes
        try:
            if nodes.owners and nodes.stale:
                nodes.discover()
            with (
                ClusterSession(nodes, self._timeout)
                if nodes.owners
                else nodes.session(self.address)
            ) as session:
                session.keys, session.guard = self.keys, self.guard
                yield session
        except exceptions.RedisError as error:
            nodes.stale = True
            raise self._explained(error) from None

    def call(self, command: Command) -> Any:
        return self.pipeline(command)[0]

    def pipeline(self, *commands: Command) -> list[Any]:
        with self.session() as session:
            return session.pipeline(*commands)

    def info(self, section: str) -> dict[str, dict[str, str]]:
        """Of each master, by its address."""
        with self.session() as session:
            masters = session.masters().items()
            return {address or self.address: master.info(section) for address, master in masters}

    def close(self) -> None:
        self._nodes.close()

    def _explained(self, error: Exception) -> HeadraceError:
        if refusal := untrusted(f"Redis at {self.address}", error, "redis_ca_file"):
            return RedisOutage(refusal, faults.UNTRUSTED)
        if isinstance(error, MasterNotFoundError):  # Its own text may hold Sentinel's password.
            return RedisOutage(
                f"no Sentinel at {self.address} (redis_url) names a working master; unless a "
                "failover is under way, check the service's name and sentinel_password",
                faults.NOT_ANSWERING,
            )
        if isinstance(error, exceptions.AuthenticationError):
            return RedisFault(
                f"Redis at {self.address} refused the login: {error}; check redis_password",
                faults.WRONG_LOGIN,
            )
        for kind in (*type(error).__mro__, str(error).partition(" ")[0]):
            if cause := _OUTAGES.get(kind):
                said = str(error).rstrip(".")
                return RedisOutage(
                    f"Redis at {self.address} (redis_url) is {cause.state} ({said}); {cause.mend}",
                    cause,
                )
        # Redis repeats the arguments of a command that it does not know, a password included.
        reason = str(error).partition(", with args")[0]
        return HeadraceError(f"Redis at {self.address} refused a command: {reason}")
