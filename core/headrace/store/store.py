"""Opening the store."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from headrace.settings.connections import StoreSettings
from headrace.store.activity import Activity
from headrace.store.catalog import StoredCatalog
from headrace.store.generations.manifest import Generations
from headrace.store.generations.refit_lock import Refits
from headrace.store.generations.trail import Trail
from headrace.store.histories.dead_letters import DeadLetters
from headrace.store.histories.watermarks import Watermarks
from headrace.store.lists.lists import StoredLists
from headrace.store.lists.outcomes import Outcomes
from headrace.store.placements import StoredPlacements
from headrace.store.redis.clock import read_time
from headrace.store.redis.connection import Server
from headrace.store.redis.guard import FormatGuard, check_format, check_server, store_format
from headrace.store.redis.keys import KeyNames
from headrace.store.users.aliases import Aliases
from headrace.store.workers import Workers

if TYPE_CHECKING:
    from headrace.store.users.histories import StoredHistories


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
        self.placements = StoredPlacements(server)
        self.aliases = Aliases(server)
        self.outcomes = Outcomes(
            server, settings, self.catalog.get, lambda: self.placements.read().experiments
        )
        self.workers = Workers(server)
        self.activity = Activity(server)

    @cached_property
    def histories(self) -> "StoredHistories":
        # Imported on first use: it brings in numba, which `status` need not wait for.
        from headrace.store.users.histories import StoredHistories

        return StoredHistories(self.server, self.dead_letters)

    @classmethod
    def open(cls, settings: StoreSettings) -> Self:
        """Connects, and makes the store if Redis has none under the key prefix."""
        server = Server(settings)
        try:
            check_server(server)
            server.keys = KeyNames(settings.key_prefix, _buckets(server))
            server.guard = FormatGuard(server)
        except BaseException:
            server.close()
            raise
        return cls(server, settings)

    def ping(self) -> None:
        with self.server.session() as session:
            for master in session.masters().values():
                master.call(("PING",))

    def seconds(self) -> int:
        """The Unix time, which all processes share."""
        return read_time(self.server) // 1_000_000

    def has_events(self) -> bool:
        """Whether any was ever stored. Their items' names show it with no scan."""
        buckets = self.server.keys.buckets
        return any(self.server.pipeline(*(("EXISTS", bucket.names) for bucket in buckets)))

    def last_restore(self) -> bytes | None:
        """A value that differs after each restore, which may wipe what a process has written."""
        found: bytes | None = self.server.call(("HGET", self.server.keys.state, "restore"))
        return found

    def used_memory(self) -> int:
        """Of the whole Redis, or all of a cluster's masters, in bytes."""
        return sum(int(info["used_memory"]) for info in self.server.info("memory").values())

    def close(self) -> None:
        self.server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _buckets(server: Server) -> int:
    """As they were fixed when the store was made."""
    key, new = server.keys.format, store_format(len(server.keys.buckets))
    # Read first, so that a store can be opened on a Redis that refuses writes.
    found = server.call(("GET", key)) or server.call(("SET", key, new, "NX", "GET")) or new
    return check_format(server, found)
