import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.arrays import name_key
from headrace.errors import HeadraceError
from headrace.store.histories.append import PendingBlocks
from headrace.store.histories.codec import Records
from headrace.store.users.memory import MemoryHistories
from store.batches import batch, items_of

NOW = 1_800_000_000_000_000

event = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["a", "b", "007"]),
        "item": st.text(min_size=1, max_size=3),
        "kind": st.sampled_from(["click", "purchase", "dislike", "shared"]),
        "time": st.builds(
            lambda count, unit: count * unit,
            st.integers(-(10**10), 10**10),
            st.sampled_from([1, 1_000, 1_000_000]),
        ),
        "value": st.just(math.nan) | st.floats(allow_nan=False),
        "fingerprint": st.integers(0, 30) | st.integers(0, 2**64 - 1),
        "list": st.none() | st.text(max_size=80),
    }
)


def encode(rows, stamp=NOW):
    events = batch(rows)
    nothing = Records.decode(events.users, [b""] * len(events.users))
    return events, PendingBlocks(events).blocks(np.arange(len(events.users)), nothing, stamp)[0]


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(event, max_size=30, unique_by=lambda row: row["fingerprint"]))
def test_records_give_back_every_field(rows):
    events, blocks = encode(rows)
    back = Records.decode(events.users, blocks).events(events.users, events.names)
    order = np.argsort(events.user, kind="stable")
    for column in ("user", "item", "kind", "time", "value", "fingerprint"):
        np.testing.assert_array_equal(getattr(back, column), getattr(events, column)[order])
    assert [back.served.get(row) for row in range(len(rows))] == [rows[i]["list"] for i in order]


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(event, max_size=25), max_size=4))
def test_histories_hold_first_deliveries_in_time_order(batches):
    memory, expected = MemoryHistories(), {}
    for number, rows in enumerate(batches):
        events = batch(rows)
        histories = memory.append(events, NOW + number)
        for row in rows:
            entry = (min(row["time"], NOW + number), name_key(row["item"]), number)
            expected.setdefault(row["user"], {}).setdefault(row["fingerprint"], entry)
        for index, user in enumerate(events.users):
            own = slice(*histories.offsets[index : index + 2])
            wanted = sorted(expected[user].values(), key=lambda entry: entry[0])
            found = zip(histories.time[own], histories.item[own], histories.fresh[own], strict=True)
            assert list(found) == [(time, item, came == number) for time, item, came in wanted]


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(event, max_size=12), max_size=4), st.randoms())
def test_removing_records_leaves_the_others_as_they_were(batches, random):
    stored = dict.fromkeys(["a", "b", "007"], b"")
    for number, rows in enumerate(batches):
        events, blocks = encode(rows, NOW + number)
        for user, block in zip(events.users, blocks, strict=True):
            stored[user] += block
    before = Records.decode(list(stored), list(stored.values()))
    gone = np.array([random.random() < 0.4 for _ in before.item], np.bool_)
    after = Records.decode(list(stored), before.without(gone, NOW + 9))
    np.testing.assert_array_equal(after.owners(), before.owners()[~gone])
    for column in ("item", "kind", "time", "value", "fingerprint"):
        np.testing.assert_array_equal(getattr(after, column), getattr(before, column)[~gone])
    is_last = np.isin(np.arange(len(after.item)) + 1, after.offsets)
    np.testing.assert_array_equal(after.stamp, np.where(is_last, NOW + 9, before.stamp[~gone]))
    served, kept = before.events([], {}).served, np.flatnonzero(~gone).tolist()
    assert after.events([], {}).served == {
        at: served[r] for at, r in enumerate(kept) if r in served
    }


def test_bytes_are_laid_out_as_documented():
    _, blocks = encode([{"user": "a", "item": "x", "time": 3_000, "fingerprint": 9, "value": 2.5}])
    flags = 0 | 1 << 3 | 32 | 128
    assert blocks == [struct.pack("<BQQBdq", flags, 9, name_key("x"), 6, 2.5, NOW)]


def test_cut_short_history_is_reported_by_user():
    _, (block,) = encode([{"user": "a", "item": item, "list": "home"} for item in "xy"])
    for length in range(1, len(block)):
        with pytest.raises(HeadraceError, match="user 'a' is damaged"):
            Records.decode(["a"], [block[:length]])


def test_everything_is_sorted_by_user_and_reading_stores_nothing():
    memory = MemoryHistories()
    memory.append(batch([("b", "x"), ("a", "y")]), NOW)
    assert items_of(memory.read(["nobody", "b"]), "xy") == [[], ["x"]]
    histories, names = memory.everything()
    assert items_of(histories, names.values()) == [["y"], ["x"]]
