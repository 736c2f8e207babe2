"""The Redis servers that a process knows: their pools, their slots, and whether any restarted."""

import random
import threading
from itertools import count
from typing import Any

from redis import ConnectionPool, exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.sentinel import SentinelConnectionPool

from headrace.errors import HeadraceError
from headrace.settings.connections import StoreSettings
from headrace.store.redis.pools import address_of, open_pool, seed_hosts
from headrace.store.redis.sentinels import follow_master
from headrace.store.redis.session import Session


class Nodes:
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._pools: dict[str, ConnectionPool] = {}
        self._identities: dict[str, str] = {}
        self._changes, self._closed = count(1), threading.Event()
        self.epoch = "0"
        self.seeds = [self._add(host) for host in seed_hosts(settings)]
        self.owners: list[str] = []
        """By slot, the address of its master. Empty unless this is a cluster."""
        self.masters: frozenset[str] = frozenset()
        self.stale = False
        """Set after a failure, which may mean that `owners` has changed."""

    def session(self, address: str) -> Session:
        pool = self._pools.get(address) or self._pools[self._add(address)]
        return Session(pool, pool.get_connection())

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
        self._closed.set()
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
        def on_connect(connection: Any) -> None:
            connection.on_connect()
            info = Session(pool, connection).info()
            identity = f"{info.get('run_id')}/{info.get('master_replid')}"
            if self._identities.setdefault(address, identity) != identity:
                self.epoch, self._identities[address] = str(next(self._changes)), identity

        pool, address = open_pool(self._settings, on_connect, host)
        self._pools.setdefault(address, pool)
        if isinstance(pool, SentinelConnectionPool):
            threading.Thread(target=follow_master, args=(pool, self._closed), daemon=True).start()
        return address


def node_address(host: str, port: int, told_by: str) -> str:
    """A node that gives no host means the host that it is on itself."""
    return address_of(host, port) if host else f"{told_by.rpartition(':')[0]}:{port}"
