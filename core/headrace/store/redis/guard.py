"""What must hold of Redis and the store's format, at the start and while a process runs."""

import threading
import time

import msgspec

from headrace.store.redis import faults
from headrace.store.redis.connection import Server
from headrace.store.redis.faults import RedisFault, RedisOutage
from headrace.store.redis.keys import CLUSTER_BUCKETS
from headrace.store.redis.session import script

RESTORING = b"restoring "
"""Starts the format key's value until a restore is complete."""
FORMAT_SECONDS = 0.1
"""The format is read again before a command if the last reading is older than this."""
SERVER_SECONDS = 5
FULL_SHARE = 0.99
"""Of `maxmemory`. A request counts as used memory, so a batch is refused below 100%."""
_EMPTY_WRITE = script("#!lua\nreturn 1", [])
"""A script that declares no flags counts as a write, and is refused whenever a write would be."""


class OtherFormat(RedisFault):
    """The store is another Headrace's, so this one must neither read nor write it."""


class FormatGuard(threading.local):
    """Called before commands are sent. Each thread checks for itself, and waits for no other."""

    def __init__(self, server: Server) -> None:
        self._server, self._checking = server, False
        self._format_due, self._server_due = 0.0, time.monotonic() + SERVER_SECONDS

    def __call__(self) -> None:
        if (now := time.monotonic()) < self._format_due or self._checking:
            return
        server, self._checking = self._server, True
        try:
            if found := server.call(("GET", server.keys.format)):  # A flush leaves none.
                check_format(server, found, (len(server.keys.buckets),))
            if now >= self._server_due:
                check_server(server, RedisOutage)
                self._server_due = now + SERVER_SECONDS
            self._format_due = now + FORMAT_SECONDS
        finally:
            self._checking = False


def check_server(server: Server, refusal: type[RedisFault] = RedisFault) -> None:
    for address, info in server.info("default").items():
        version, policy = info["redis_version"], info.get("maxmemory_policy", "noeviction")
        if int(version.split(".")[0]) < 7:
            raise refusal(
                f"Redis at {address} is version {version}; use 7.0 or later", faults.TOO_OLD
            )
        if policy != "noeviction":
            lost = "histories" if policy.startswith("allkeys") else "lists, locks and receipts"
            raise refusal(
                f"Redis at {address} has maxmemory-policy {policy}, which would drop {lost} when "
                "memory runs short; set it to noeviction, in redis.conf or in a managed "
                "service's parameters",
                faults.EVICTING,
            )


def why_writes_fail(server: Server) -> faults.FaultCause | None:
    """Finds out without writing. Reads may still work, and so may erasures on a full Redis."""
    for info in server.info("memory").values():
        if 0 < FULL_SHARE * int(info.get("maxmemory", 0)) < int(info["used_memory"]):
            return faults.FULL
    try:
        with server.session() as session:
            for master in session.masters().values():
                master.call(_EMPTY_WRITE)
    except RedisOutage as outage:
        return outage.cause
    return None


def store_format(buckets: int) -> bytes:
    return msgspec.json.encode({"version": 1, "buckets": buckets})


def check_format(
    server: Server, found: bytes, allowed: tuple[int, ...] = (1, CLUSTER_BUCKETS)
) -> int:
    """Returns the store's number of buckets, which must be one of `allowed`."""
    key, known = server.keys.format, {store_format(buckets): buckets for buckets in allowed}
    if found.startswith(RESTORING):
        raise RedisOutage(
            f"the store at {key} is only partly restored; wait for `headrace restore` to end, "
            "or run it again if it has stopped",
            faults.BEING_RESTORED,
        )
    if found not in known:
        raise OtherFormat(
            f"the store at {key} has format {found.decode(errors='replace')}, and this Headrace "
            f"reads {store_format(len(server.keys.buckets)).decode()}; use the Headrace that "
            "wrote it, or another key_prefix",
            faults.OTHER_FORMAT,
        )
    return known[found]
