"""Removing events from every history: by a purge's filter, or for their age."""

from collections.abc import Callable, Generator, Sequence

import msgspec
import numpy as np
import structlog

from headrace.arrays import Bools
from headrace.settings import Settings
from headrace.store.histories.codec import Records
from headrace.store.histories.reading import read_whole
from headrace.store.histories.suppression import (
    HORIZON,
    PURGE,
    ErasureRecord,
    EventFilter,
    pseudonym,
    set_erasure_field,
)
from headrace.store.redis.clock import new_stamp, read_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Session, pages, scan_users, script
from headrace.store.users.removals import remove_events
from headrace.store.users.rewrite import Decision, rewrite

log = structlog.get_logger()

Close = Callable[[int], None]
"""Is told the horizon before any event goes, so that it can keep what they have earned."""

_FORCED = "forced_retention_days"
"""A field of the state: the retention that the operator has forced, which needs no force again."""

_RAISE = """#!lua flags=allow-oom
local known = redis.call('HGET', KEYS[1], ARGV[1])
if not known or tonumber(known) < tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
"""


def purge_events(
    server: Server,
    settings: Settings,
    wanted: EventFilter,
    users: Sequence[str] = (),
    dry_run: bool = False,
) -> Generator[dict[str, int], None, None]:
    """Yields, step by step, the users whose list is dropped, and how many events each lost.

    If `users` are given, the purge is limited to them, and only their histories are read.
    """
    if users:
        wanted = msgspec.structs.replace(wanted, users=frozenset(map(pseudonym, users)))

    def decide(users: list[str], records: Records, erasures: list[ErasureRecord]) -> Decision:
        gone = records.matching(wanted, users)
        return Decision(gone, _noted(users, records, erasures, gone))

    with server.session() as session:
        steps = pages(dict.fromkeys(users)) if users else scan_users(session)
        if dry_run:
            for some in steps:
                records = read_whole(session, some)
                counts = np.bincount(records.owners()[records.matching(wanted, some)]).tolist()
                yield {user: count for user, count in zip(some, counts, strict=False) if count}
            return
        # The filter is stored first, so that no worker adds such an event where the scan has been.
        dated = msgspec.msgpack.encode(msgspec.structs.replace(wanted, asked=read_time(session)))
        set_erasure_field(session, server.keys.buckets, PURGE + b"%d" % new_stamp(session), dated)
        yield from remove_events(server, session, settings, steps, decide)


def expire(server: Server, days: float, close: Close | None = None) -> int:
    """Removes the events that are older than `days`, and returns how many."""

    def decide(users: list[str], records: Records, erasures: list[ErasureRecord]) -> Decision:
        gone = records.times() < horizon
        # Events dated before the horizon cannot come back, so only the others are recorded.
        return Decision(gone, _noted(users, records, erasures, gone & (records.time >= horizon)))

    keys = server.keys
    with server.session() as session:
        horizon = _horizon(session, days)
        session.pipeline(*(script(_RAISE, [b.erasures], HORIZON, horizon) for b in keys.buckets))
        if close:
            close(horizon)
        return sum(
            sum(rewrite(session, users, decide, keep_lists=True).values())
            for users in scan_users(session)
        )


def _horizon(session: Session, days: float) -> int:
    return read_time(session) - round(days * 86_400e6)


def _noted(
    users: list[str], records: Records, erasures: list[ErasureRecord], rows: Bools
) -> dict[int, ErasureRecord]:
    """The erasure records of the users who have some of `rows`, with those fingerprints added."""
    places, starts = np.unique(records.owners()[rows], return_index=True)
    parts = np.split(records.fingerprint[rows], starts)[1:]
    return {
        at: erasures[at].with_fingerprints(users[at], part)
        for at, part in zip(places.tolist(), parts, strict=True)
    }


def apply_retention(server: Server, days: float, force: bool, close: Close) -> str | None:
    """Removes the events that are older than `days`, or else returns why it has not."""
    if force or days < float(server.call(("HGET", server.keys.state, _FORCED)) or "inf"):
        old, total = _count(server, days)
        if not total:
            return None  # Setting a horizon now would keep old events out of the first import.
        if old > total / 2 and not force:
            return (
                f"retention_days = {days:g} would remove {old:,} of the {total:,} events for good, "
                "so none was removed; check it. `refit --force` removes them"
            )
        if total > old > total / 2:
            server.call(("HSET", server.keys.state, _FORCED, days))
    log.info("retention applied", days=days, removed=expire(server, days, close))
    return None


def _count(server: Server, days: float) -> tuple[int, int]:
    """How many events are older than `days`, and how many there are."""
    old = total = 0
    with server.session() as session:
        horizon = _horizon(session, days)
        for users in scan_users(session):
            records = read_whole(session, users)
            old += int(np.count_nonzero(records.times() < horizon))
            total += len(records.time)
    return old, total
