"""Live quality: whether a click was in its user's stored list, and in what trending would give."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Longs, name_key
from headrace.data.query import Query
from headrace.data.weights import are_likes
from headrace.engine import Engine
from headrace.placements.built_in import PLACEMENTS
from headrace.store.histories.codec import between
from headrace.store.histories.snapshot import Snapshot
from headrace.store.lists.documents import decode_list
from headrace.store.store import Store


class Hits(NamedTuple):
    clicks: int = 0
    personal: int = 0
    trending: int = 0


def count_hits(
    store: Store, engine: Engine, snapshot: Snapshot, rows: Longs, asked: Query, now: int
) -> Hits:
    """For the events at `rows`, each its user's first of the batch. `asked` made the lists.

    Call it once the batch before is published, and before this one is learned or published.
    """
    histories = snapshot.histories
    rows = rows[are_likes(histories, rows, engine.settings)]
    users = histories.offsets.searchsorted(rows, "right") - 1
    stored = store.lists.read([snapshot.users[user] for user in users.tolist()])
    judged, personal = [], 0
    for at, payload in enumerate(stored):
        # Another worker may have made a list from a history that holds this click already.
        if payload and (found := decode_list(payload)).revision < snapshot.revisions[users[at]]:
            judged.append(at)
            keys = [histories.item[rows[at]], *(name_key(entry.item) for entry in found.items)]
            clicked, *listed = engine.items.product_keys(np.array(keys, np.uint64)).tolist()
            personal += clicked in listed
    if not judged:
        return Hits()
    rows, users = rows[judged], users[judged]
    before = between(histories, histories.offsets[users], rows)
    # Where the stored list may hold seen items, trending may too: repeats are the easiest hits.
    repeats = (asked.seen or PLACEMENTS[asked.placement].seen) in ("keep", "only")
    query = Query(asked.k, "trending", seen="keep" if repeats else None, as_products=True)
    lists = engine.rank(engine.encode(before), query, now)
    filled = np.arange(query.k) < lists.lengths[:, None]
    trending = filled & (lists.rows == engine.items.rows(histories.item[rows])[:, None])
    return Hits(len(judged), personal, int(trending.sum()))
