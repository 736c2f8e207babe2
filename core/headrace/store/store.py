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
from headrace.store.keys import BUCKETS
from headrace.store.lists import StoredLists
from headrace.store.outcomes import Outcomes
from headrace.store.refits import Refits
from headrace.store.server import Server
from headrace.store.trail import Trail
from headrace.store.watermarks import Watermarks

if TYPE_CHECKING:
    from headrace.store.histories import StoredHistories

FORMAT = msgspec.json.encode({"version": 1, "buckets": BUCKETS})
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
            _check_format(server)
        except BaseException:
            server.close()
            raise
        return cls(server, settings)

    def ping(self) -> None:
        self.server.call(("PING",))

    def used_memory(self) -> int:
        """Of the whole Redis, in bytes."""
        return int(self.server.info("memory")["used_memory"])

    def close(self) -> None:
        self.server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_server(server: Server) -> None:
    version = server.info("server")["redis_version"]
    if int(version.split(".")[0]) < 7:
        raise HeadraceError(f"Redis at {server.address} is version {version}; use 7.0 or later")
    policy = server.info("memory").get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        raise HeadraceError(
            f"Redis at {server.address} has maxmemory-policy {policy}, which would drop "
            "histories when memory runs short; set it to noeviction"
        )


def _check_format(server: Server) -> None:
    key = server.keys.format
    # Read first, so that a store can be opened on a Redis that refuses writes.
    found = server.call(("GET", key)) or server.call(("SET", key, FORMAT, "NX", "GET")) or FORMAT
    if found.startswith(RESTORING):
        raise HeadraceError(
            f"the store at {key} is only partly restored; wait for `headrace restore` to end, "
            "or run it again if it has stopped"
        )
    if found != FORMAT:
        raise HeadraceError(
            f"the store at {key} has format {found.decode(errors='replace')}, and this Headrace "
            f"reads {FORMAT.decode()}; use the Headrace that wrote it, or another key_prefix"
        )
