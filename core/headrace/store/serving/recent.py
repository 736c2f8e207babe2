"""What is stored for one user, in words, and the users who have had events lately."""

from collections.abc import Iterable
from itertools import chain, islice, pairwise

import msgspec
import numpy as np
from msgspec.structs import asdict

from headrace.answers import History, PastEvent, StoredId, UnreadRecord, UserData
from headrace.data.histories import SECOND
from headrace.errors import HeadraceError
from headrace.store.histories import details
from headrace.store.histories.names import names_in_any_bucket
from headrace.store.histories.reading import read_whole
from headrace.store.histories.suppression import ALWAYS, mask, read_erasure_records
from headrace.store.redis.session import as_dict, history_revisions, scan_users
from headrace.store.store import Store
from headrace.store.users.aliases import find_linked
from headrace.store.users.credits import CreditRecord

SAMPLED_USERS = 5000
_USERS_READ = 200


def recent_events(store: Store, user: str, count: int | None, cursor: str | None = None) -> History:
    """Newest first, with their aliases' among them. They have no titles.

    A cursor names the last event of a page, so events that arrive later do not move the next one.
    """
    with store.server.session() as session:
        ids = sorted(find_linked(session, [user]).get(user, [user]))
        records = read_whole(session, ids)
        times, owners = records.times(), records.owners()
        identities = records.fingerprint ^ np.array(list(map(mask, ids)))[owners]
        rest = np.argsort(times, kind="stable")[::-1]
        if cursor:
            if not len(last := np.flatnonzero(identities[rest] == np.uint64(int(cursor, 16)))):
                raise HeadraceError("the cursor's event is not in this history; start again")
            rest = rest[last[-1] + 1 :]
        rows = rest[:count]
        items, kinds = records.item[rows].tolist(), records.kind[rows].tolist()
        names = names_in_any_bucket(session, list({*items, *kinds}))
    spans = records.text_spans[rows]
    numbers = {"value": records.value[rows], **details.numbers(records.data, spans)}
    numbers.pop("order", None)
    texts = details.texts(records.data, spans)
    events = [
        PastEvent(
            names[items[at]],
            names[kinds[at]],
            times.item(row) / SECOND,
            user=ids[owners[row]] if len(ids) > 1 else None,
            currency=texts["currencies"].get(at),
            storefront=texts["storefronts"].get(at),
            order=texts["orders"].get(at),
            list=texts["served"].get(at),
            **{name: own.item(at) for name, own in numbers.items() if not np.isnan(own[at])},
        )
        for at, row in enumerate(rows.tolist())
    ]
    return History(events, f"{identities[rows[-1]]:016x}" if len(rows) < len(rest) else None)


def user_data(store: Store, user: str, count: int | None, cursor: str | None = None) -> UserData:
    """A page of `recent_events`. The first page also has all else that is stored for the ids."""
    page = recent_events(store, user, count, cursor)
    data = UserData(page.events, page.cursor)
    if cursor:
        return data
    ids = list(store.aliases.linked_ids(user))
    lists = store.lists.read(ids)
    with store.server.session() as session:
        credits = session.pipeline(*(("HGET", session.keys.of(own).credits, own) for own in ids))
        erasures = read_erasure_records(session, ids)
        letters = store.dead_letters.sent_by(session, ids)
    for own, listed, credit, erasure in zip(ids, lists, credits, erasures, strict=True):
        data.ids[own] = StoredId(
            alias_of=ids[0] if own != ids[0] else None,
            stored_list=msgspec.json.decode(listed or b"null"),
            credit=credit and asdict(msgspec.msgpack.decode(credit, type=CreditRecord)),
            forgotten=erasure.asked / SECOND if erasure.asked != ALWAYS else None,
            for_good=erasure.is_banned,
        )
    data.dead_letters = [
        UnreadRecord(x.raw.decode(errors="backslashreplace"), x.origin, x.reason, x.user)
        for x in letters
    ]
    return data


def recent_users(store: Store, part: str, count: int) -> tuple[list[tuple[str, int]], bool]:
    """Users whose id holds `part`, with their newest event's time, and whether some may be missing.

    If the active users are too few, as after a restore, a sample of all users is added.
    """

    def matching(users: Iterable[str]) -> list[str]:
        return [user for user in users if part.casefold() in user.casefold()]

    with store.server.session() as session:
        asked = (("ZRANGE", b.active, 0, -1, "WITHSCORES") for b in session.keys.buckets)
        active = {
            user.decode(): float(time)
            for reply in session.pipeline(*asked)
            for user, time in as_dict(reply).items()
        }
        users, sample = matching(sorted(active, key=active.__getitem__, reverse=True)), []
        if len(users) < count:
            sample = list(islice(chain.from_iterable(scan_users(session)), SAMPLED_USERS + 1))
            revisions = history_revisions(session, matching(sample))
            users += sorted(revisions, key=revisions.__getitem__, reverse=True)
        # A purge may have taken a user's newest events, so the histories have the last word.
        users = list(dict.fromkeys([part, *users]))[:_USERS_READ]
        records = read_whole(session, users)
    spans, times = zip(users, pairwise(records.offsets.tolist()), strict=True), records.times()
    found = [(user, int(times[a:b].max())) for user, (a, b) in spans if a < b]
    found.sort(key=lambda pair: (pair[0] != part, -pair[1]))
    return found[:count], len(sample) > SAMPLED_USERS
