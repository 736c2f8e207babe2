"""Removing events from many histories, and telling running engines what each item has lost."""

from collections.abc import Generator, Iterable, Iterator

import numpy as np

from headrace.arrays import Bools, owners
from headrace.data.damping import Contacts
from headrace.data.histories import Histories
from headrace.data.updates import Purged, Updates, blank_columns, blank_purged, build_updates
from headrace.data.weights import type_weights
from headrace.settings import Settings
from headrace.store.generations.trail import Trail
from headrace.store.histories.codec import Records
from headrace.store.histories.dedupe import in_time_order
from headrace.store.histories.suppression import NEVER, ErasureRecord
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.connection import Server
from headrace.store.redis.session import Session, even_if_full
from headrace.store.users.aliases import renew
from headrace.store.users.rewrite import Decide, Decision, rewrite

_ROWS_AN_ENTRY = 100_000


def remove_events(
    server: Server, session: Session, settings: Settings, steps: Iterable[list[str]], decide: Decide
) -> Generator[dict[str, int], None, None]:
    """Yields, step by step, the users whose list is dropped, and how many events each lost.

    What was removed is put on the trail at the end, even after a failure.
    """
    lost: dict[str, Purged] = {}  # By user, since one whose history changes is decided again.

    def noting(users: list[str], records: Records, erasures: list[ErasureRecord]) -> Decision:
        decision = decide(users, records, erasures)
        if decision.gone.any():
            lost.update((users[at], own) for at, own in _lost(records, decision.gone, settings))
        return decision

    try:
        for users in steps:
            if removed := rewrite(session, users, noting):
                linked, _ = renew(session, list(removed), drop_lists=True)
                yield dict.fromkeys(linked, 0) | removed
    finally:
        trail = Trail(server, settings.trail_megabytes)
        columns = [*map(np.concatenate, zip(blank_purged(0), *lost.values(), strict=True))]
        for start in range(0, len(columns[0]), _ROWS_AN_ENTRY):
            part = Purged(*(column[start : start + _ROWS_AN_ENTRY] for column in columns))
            updates = Updates(blank_columns(0), {}, purged=part)
            trail.add(new_stamp(server), updates.pack(), even_if_full=True)
        if lost:  # Last, since stored lists are then made again.
            stamp = new_stamp(server)
            server.call(even_if_full("HSET", server.keys.state, "purged", stamp))


def _lost(records: Records, gone: Bools, settings: Settings) -> Iterator[tuple[int, Purged]]:
    """By user, the removed purchases, and the first contacts beside the events that stay."""
    time, known = records.times(), np.full(len(records.offsets) - 1, NEVER)
    offsets, rows, _ = in_time_order(records.offsets, time, records.stamp, NEVER, known)
    item, kind, value = records.item[rows], records.kind[rows], records.value[rows]
    time, gone = time[rows], gone[rows]
    contacts = Contacts.of(Histories(offsets, item, kind, time, value, gone), ~gone, settings)
    weights = type_weights(kind, settings)
    events = np.flatnonzero(gone & (weights > 0))
    updates = build_updates(events, contacts, weights)
    counted = updates.first | (updates.bought > 0)
    lost = updates.item, updates.time, updates.first, updates.bought > 0, updates.newcomer
    users, starts = np.unique(owners(offsets)[events[counted]], return_index=True)
    for user, own in zip(
        users.tolist(), np.split(np.flatnonzero(counted), starts)[1:], strict=True
    ):
        yield user, Purged._make(column[own] for column in lost)
