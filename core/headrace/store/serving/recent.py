"""One user's newest events, in words."""

from typing import NamedTuple

from headrace.data.histories import RECENT
from headrace.store.histories.names import read_names
from headrace.store.store import Store


class Recent(NamedTuple):
    item: str
    kind: str
    time: int
    """Unix microseconds."""


def recent_events(store: Store, user: str, count: int) -> list[Recent]:
    """Newest first, with their aliases' among them. At most `RECENT`."""
    history, newest = store.histories.read([user]).histories, slice(-min(count, RECENT), None)
    items, kinds = history.item[newest], history.kind[newest]
    linked_ids = store.aliases.linked_ids(user)
    with store.server.session() as session:
        names = read_names(session, linked_ids, None, items, kinds)
    rows = zip(items.tolist(), kinds.tolist(), history.time[newest].tolist(), strict=True)
    return [Recent(names[item], names[kind], time) for item, kind, time in rows][::-1]
