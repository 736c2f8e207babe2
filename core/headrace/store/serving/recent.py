"""One user's newest events, in words, and the users who have had events lately."""

import math
from itertools import chain, islice, pairwise
from typing import NamedTuple

from headrace.data.histories import RECENT
from headrace.store.histories.names import names_in_any_bucket
from headrace.store.histories.reading import read_whole
from headrace.store.redis.session import history_revisions, scan_users
from headrace.store.store import Store

SAMPLED_USERS = 5000
_USERS_READ = 200


class Recent(NamedTuple):
    item: str
    kind: str
    time: int
    """Unix microseconds."""
    value: float | None


def recent_events(store: Store, user: str, count: int) -> list[Recent]:
    """Newest first, with their aliases' among them. At most `RECENT`."""
    history, newest = store.histories.read([user]).histories, slice(-min(count, RECENT), None)
    items, kinds = history.item[newest], history.kind[newest]
    with store.server.session() as session:
        names = names_in_any_bucket(session, list({*items.tolist(), *kinds.tolist()}))
    values = [None if math.isnan(value) else value for value in history.value[newest].tolist()]
    rows = zip(items.tolist(), kinds.tolist(), history.time[newest].tolist(), values, strict=True)
    return [Recent(names[item], names[kind], time, value) for item, kind, time, value in rows][::-1]


def recent_users(store: Store, part: str, count: int) -> tuple[list[tuple[str, int]], bool]:
    """Users whose id holds `part`, with their newest event's time, and whether they are a sample.

    They are found from the histories themselves, so workers keep no record of who is active,
    and an erasure has none to clear.
    """
    with store.server.session() as session:
        sample = list(islice(chain.from_iterable(scan_users(session)), SAMPLED_USERS + 1))
        users = list({part, *(user for user in sample if part.casefold() in user.casefold())})
        revisions = history_revisions(session, users)
        # An import changes many histories at once, so the final order is by the events' own times.
        changed = sorted(users, key=lambda user: (user != part, -revisions[user], user))
        records = read_whole(session, changed := changed[:_USERS_READ])
    spans = zip(changed, pairwise(records.offsets.tolist()), strict=True)
    found = [(user, int(records.time[a:b].max())) for user, (a, b) in spans if a < b]
    found.sort(key=lambda pair: (pair[0] != part, -pair[1]))
    return found[:count], len(sample) > SAMPLED_USERS
