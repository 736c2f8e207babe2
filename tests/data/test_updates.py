"""What an event teaches, given the events before it."""

import msgpack
import numpy as np
import pytest

from headrace import Settings
from headrace.data.updates import Purged, Updates
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories


def updates_of(*rows):
    """Rows are (seconds, item) or (seconds, item, type), all of one user."""
    fields = ("timestamp", "item", "event")
    records = [{"user": "u", **dict(zip(fields, row, strict=False))} for row in rows]
    events = to_events(records, Settings())
    return Updates.of(MemoryHistories().append(events, 2**60), events.names, Settings())


def test_the_context_is_the_distinct_liked_items_newest_first():
    updates = updates_of(
        *((1, "old"), (5000, "a"), (5001, "bad"), (5002, "b"), (5003, "a"), (5004, "next")),
        *((5005, "bad", "dislike"), (5006, "other", "wave"), (5007, "next")),
    )
    assert len(updates) == 7
    last = updates.columns.part(slice(6, 7))
    assert [updates.names[key] for key in last.context[0].tolist() if key] == ["a", "b", "old"]
    assert last.in_visit[0] == 2


def test_impressions_neither_damp_a_click_nor_hide_the_clicks_before_it():
    shown = [(second, "b", "impression") for second in range(2, 500)]
    last = updates_of((1, "a"), *shown, (500, "b")).columns.part(slice(1, 2))
    assert (last.weight[0], last.first[0], np.count_nonzero(last.context)) == (1, True, 1)


def test_repeats_count_less_and_less():
    updates = updates_of((1, "a"), (2, "a"), (3, "a", "purchase"), (4, "b", "cart"))
    assert updates.columns.weight == pytest.approx([1, 1 / 4, 3 / 9, 2])


def test_what_a_bot_can_teach_in_a_day_is_bounded():
    weights = updates_of(*((second, f"item{second}") for second in range(20_000))).columns.weight
    assert (weights[:200] == 1).all()
    assert np.sum(weights) < 700


@pytest.mark.parametrize("format_1", [False, True])
def test_a_trail_entry_of_an_earlier_release_is_read_whole(format_1):
    """Those releases wrote a list, with the newer columns and a purge among the names."""
    updates = updates_of((1, "a"), (2, "b", "purchase"))
    purged = Purged(np.array([7], np.uint64), np.array([9]), *np.array([[True], [False], [False]]))
    newer = {name: getattr(updates.columns, name).data for name in ("first", "bought", "order")}
    newer["purged"] = [column.data for column in purged[:4]]
    names = updates.names | ({} if format_1 else newer)
    read = Updates.unpack(msgpack.packb([2, names, *(each.data for each in updates.columns[:5])]))
    for entry in read, Updates.unpack(read.pack()):
        assert [entry.names[key] for key in entry.columns.item.tolist()] == ["a", "b"]
        np.testing.assert_equal(entry.columns[:6], updates.columns[:6])
        assert entry.columns.bought.tolist() == [0, not format_1]
        np.testing.assert_equal(entry.purged, None if format_1 else purged)
