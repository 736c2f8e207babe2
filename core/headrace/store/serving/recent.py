"""One user's newest events, in words, and the users who have had events lately."""

from itertools import chain, islice, pairwise

import numpy as np

from headrace.answers import PastEvent
from headrace.data.histories import SECOND
from headrace.store.histories import details
from headrace.store.histories.names import names_in_any_bucket
from headrace.store.histories.reading import read_whole
from headrace.store.redis.session import history_revisions, scan_users
from headrace.store.store import Store
from headrace.store.users.aliases import find_linked

SAMPLED_USERS = 5000
_USERS_READ = 200


def recent_events(store: Store, user: str, count: int) -> list[PastEvent]:
    """Newest first, with their aliases' among them. They have no titles."""
    with store.server.session() as session:
        records = read_whole(session, find_linked(session, [user]).get(user, [user]))
        times = records.times()
        rows = np.argsort(times, kind="stable")[::-1][:count]
        items, kinds = records.item[rows].tolist(), records.kind[rows].tolist()
        names = names_in_any_bucket(session, list({*items, *kinds}))
    spans = records.text_spans[rows]
    numbers = {"value": records.value[rows], **details.numbers(records.data, spans)}
    numbers.pop("order", None)
    texts = details.texts(records.data, spans)
    return [
        PastEvent(
            names[items[at]],
            names[kinds[at]],
            time / SECOND,
            currency=texts["currencies"].get(at),
            storefront=texts["storefronts"].get(at),
            **{name: own.item(at) for name, own in numbers.items() if not np.isnan(own[at])},
        )
        for at, time in enumerate(times[rows].tolist())
    ]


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
