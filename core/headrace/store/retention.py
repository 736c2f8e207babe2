"""Applying `retention_days`, unless it looks like a mistake."""

import numpy as np
import structlog

from headrace.store.purging import expire
from headrace.store.reading import read_whole
from headrace.store.records import Records
from headrace.store.scanning import scan_users
from headrace.store.server import Server

log = structlog.get_logger()

_FORCED = "forced_retention_days"
"""In the state. A retention of under two days may remove most of the store every night."""


def apply_retention(server: Server, days: float, force: bool) -> str | None:
    """Removes the events that are older than `days`, or else returns why it has not."""
    if force or days < float(server.call(("HGET", server.keys.state, _FORCED)) or "inf"):
        old, total = _count(server, days)
        if not total:
            return None  # The horizon would bar the first import.
        if old > total / 2 and not force:
            return (
                f"retention_days = {days:g} would remove {old:,} of the {total:,} events for good, "
                "so none was removed; check it. `refit --force` removes them"
            )
        if total > old > total / 2:
            server.call(("HSET", server.keys.state, _FORCED, days))
    log.info("retention applied", days=days, removed=expire(server, days))
    return None


def _count(server: Server, days: float) -> tuple[int, int]:
    """How many events are older than `days`, and how many there are."""
    old = total = 0
    with server.session() as session:
        horizon = (int(session.call(("TIME",))[0]) - days * 86_400) * 1e6
        for users in scan_users(session, server.keys):
            records = Records.decode(users, read_whole(session, server.keys.groups(users)))
            old += int(np.count_nonzero(np.minimum(records.time, records.stamp) < horizon))
            total += len(records.time)
    return old, total
