"""Small batches of events, built without a decoder, and a worker's steps with them."""

import math
from concurrent.futures import wait
from itertools import pairwise

import numpy as np

from headrace.arrays import name_key
from headrace.data.updates import Updates
from headrace.events.batch import InputRows


def batch(rows):
    """Rows are mappings, or (user, item) pairs. By default the item is the event's identity."""
    rows = [row if isinstance(row, dict) else {"user": row[0], "item": row[1]} for row in rows]
    users = list(dict.fromkeys(row["user"] for row in rows))
    place = {user: index for index, user in enumerate(users)}
    items, kinds = [row["item"] for row in rows], [row.get("kind", "click") for row in rows]
    return InputRows(
        users=users,
        user=np.array([place[row["user"]] for row in rows], np.int32),
        item=np.array([name_key(item) for item in items], np.uint64),
        kind=np.array([name_key(kind) for kind in kinds], np.uint64),
        time=np.array([row.get("time", 1_700_000_000_000_000) for row in rows], np.int64),
        value=np.array([row.get("value", math.nan) for row in rows], np.float64),
        fingerprint=np.array(
            [row.get("fingerprint", name_key(row["item"])) for row in rows], np.uint64
        ),
        served={at: row["list"] for at, row in enumerate(rows) if row.get("list") is not None},
        names={name_key(name): name for name in items + kinds},
        sent=np.array([row["sent"] for row in rows]) if rows and "sent" in rows[0] else None,
    ).split()


def items_of(histories, names):
    text = {name_key(name): name for name in names}
    items = [text[key] for key in histories.item.tolist()]
    return [items[start:stop] for start, stop in pairwise(histories.offsets)]


def teach(store, settings, rows):
    """What a worker does with a batch before it ranks."""
    events = batch(rows)
    snapshot = store.histories.append(events)
    store.trail.add(snapshot.stamp, Updates.of(snapshot.histories, events.names, settings).pack())


def settle(live):
    """Catches up, waiting for what that starts in the background."""
    for _ in range(2):
        live.catch_up()
        if live._job:
            wait([live._job])


def assert_same_engine(one, other):
    np.testing.assert_equal(one.state(), other.state())
