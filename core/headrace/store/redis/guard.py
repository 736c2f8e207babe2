"""What must hold of Redis and the store's format, at the start and while a process runs."""

import threading
import time

import msgspec

from headrace.errors import HeadraceError, Outage
from headrace.store.redis.connection import Server
from headrace.store.redis.keys import CLUSTER_BUCKETS

RESTORING = b"restoring "
"""Starts the format key's value until a restore is complete."""
FORMAT_SECONDS = 0.1
"""No command is sent on the word of an older reading of the format."""
SERVER_SECONDS = 5


class OtherFormat(HeadraceError):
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
                check_server(server, Outage)
                self._server_due = now + SERVER_SECONDS
            self._format_due = now + FORMAT_SECONDS
        finally:
            self._checking = False


def check_server(server: Server, refusal: type[HeadraceError] = HeadraceError) -> None:
    for address, info in server.info("default").items():
        version, policy = info["redis_version"], info.get("maxmemory_policy", "noeviction")
        if int(version.split(".")[0]) < 7:
            raise refusal(f"Redis at {address} is version {version}; use 7.0 or later")
        if policy != "noeviction":
            lost = "histories" if policy.startswith("allkeys") else "lists, locks and receipts"
            raise refusal(
                f"Redis at {address} has maxmemory-policy {policy}, which would drop {lost} when "
                "memory runs short; set it to noeviction, in redis.conf or in a managed "
                "service's parameters"
            )


def store_format(buckets: int) -> bytes:
    return msgspec.json.encode({"version": 1, "buckets": buckets})


def check_format(
    server: Server, found: bytes, allowed: tuple[int, ...] = (1, CLUSTER_BUCKETS)
) -> int:
    """Returns the store's number of buckets, which must be one of `allowed`."""
    key, known = server.keys.format, {store_format(buckets): buckets for buckets in allowed}
    if found.startswith(RESTORING):
        raise Outage(
            f"the store at {key} is only partly restored; wait for `headrace restore` to end, "
            "or run it again if it has stopped"
        )
    if found not in known:
        raise OtherFormat(
            f"the store at {key} has format {found.decode(errors='replace')}, and this Headrace "
            f"reads {store_format(len(server.keys.buckets)).decode()}; use the Headrace that "
            "wrote it, or another key_prefix"
        )
    return known[found]
