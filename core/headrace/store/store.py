"""Opening the store."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import msgspec

from headrace.errors import HeadraceError
from headrace.settings.store import StoreSettings
from headrace.store.aliases import Aliases
from headrace.store.catalog import StoredCatalog
from headrace.store.dead_letters import DeadLetters
from headrace.store.generations import Generations
from headrace.store.keys import CLUSTER_BUCKETS, KeyNames
from headrace.store.lists import StoredLists
from headrace.store.outcomes import Outcomes
from headrace.store.refits import Refits
from headrace.store.server import Server
from headrace.store.trail import Trail
from headrace.store.watermarks import Watermarks

if TYPE_CHECKING:
    from headrace.store.histories import StoredHistories

RESTORING = b"restoring "
"""Starts the format key's value until a restore is complete."""


class Store:
    """Synchronous and safe to share between threads. After an `Outage`, redo the whole step."""

    def __init__(self, server: Server, settings: StoreSettings) -> None:
        self.server = server
        self.watermarks = Watermarks(server)
        self.dead_letters = DeadLetters(server, settings.dead_letter_megabytes)
        self.lists = StoredLists(server, settings.list_ttl_days)
        self.trail = Trail(server, settings.trail_megabytes)
        self.generations = Generations(server)
        self.refits = Refits(server)
        self.catalog = StoredCatalog(server)
        self.aliases = Aliases(server)
        self.outcomes = Outcomes(server)

    @cached_property
    def histories(self) -> "StoredHistories":
        # Imported on first use: it brings in numba, which `status` need not wait for.
        from headrace.store.histories import StoredHistories

        return StoredHistories(self.server, self.dead_letters)

    @classmethod
    def open(cls, settings: StoreSettings) -> Self:
        """Connects, and makes the store if Redis has none under the key prefix."""
        server = Server(settings)
        try:
            check_server(server)
            server.keys = KeyNames(settings.key_prefix, _buckets(server))
        except BaseException:
            server.close()
            raise
        return cls(server, settings)

    def ping(self) -> None:
        with self.server.session() as session:
            for master in session.masters().values():
                master.call(("PING",))

    def used_memory(self) -> int:
        """Of the whole Redis, or all of a cluster's masters, in bytes."""
        return sum(int(info["used_memory"]) for info in self.server.info("memory").values())

    def close(self) -> None:
        self.server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_server(server: Server) -> None:
    for address, info in server.info("default").items():
        version, policy = info["redis_version"], info.get("maxmemory_policy", "")
        if int(version.split(".")[0]) < 7:
            raise HeadraceError(f"Redis at {address} is version {version}; use 7.0 or later")
        if policy.startswith("allkeys"):
            raise HeadraceError(
                f"Redis at {address} has maxmemory-policy {policy}, which would drop "
                "histories when memory runs short; set it to noeviction"
            )


def store_format(buckets: int) -> bytes:
    return msgspec.json.encode({"version": 1, "buckets": buckets})


def _buckets(server: Server) -> int:
    """As they were fixed when the store was made."""
    key, new = server.keys.format, store_format(len(server.keys.buckets))
    # Read first, so that a store can be opened on a Redis that refuses writes.
    found = server.call(("GET", key)) or server.call(("SET", key, new, "NX", "GET")) or new
    if found.startswith(RESTORING):
        raise HeadraceError(
            f"the store at {key} is only partly restored; wait for `headrace restore` to end, "
            "or run it again if it has stopped"
        )
    known = {store_format(buckets): buckets for buckets in (1, CLUSTER_BUCKETS)}
    if found not in known:
        raise HeadraceError(
            f"the store at {key} has format {found.decode(errors='replace')}, and this Headrace "
            f"reads {new.decode()}; use the Headrace that wrote it, or another key_prefix"
        )
    return known[found]
