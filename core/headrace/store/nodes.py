"""The servers behind `redis_url`: one, or a cluster's masters and the slots that each holds."""

import random
from functools import partial
from itertools import count
from typing import Any

from redis import ConnectionPool, exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from headrace.errors import HeadraceError
from headrace.settings.store import StoreSettings
from headrace.store.pools import address_of, open_pool, seed_hosts
from headrace.store.session import Session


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
        self.timeline = "0"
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
            self.timeline = str(next(self._changes))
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
            self.timeline, self._identities[host] = str(next(self._changes)), identity


def node_address(host: str, port: int, told_by: str) -> str:
    """A node that names no host means its own."""
    return address_of(host, port) if host else f"{told_by.rpartition(':')[0]}:{port}"
