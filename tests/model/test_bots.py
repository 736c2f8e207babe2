"""One user cannot take over what is learned, whatever their clock says."""

import numpy as np
import polars as pl
import pytest

from headrace import Settings
from headrace.events.memory import to_events
from headrace.model.engine import Engine
from headrace.model.histories import RECENT
from headrace.model.lessons import Lessons
from headrace.model.replay import LONGEST_HISTORY, Replay
from headrace.store.memory import MemoryHistories


def test_repeats_count_less_and_less_in_any_order_of_time():
    histories, weights = MemoryHistories(), []
    for second in (50, 40, 30, 45):
        events = to_events([{"user": "u", "item": "a", "timestamp": second}], Settings())
        lessons = Lessons.of(histories.append(events, 2**60), events.names, Settings())
        weights += lessons.columns.weight.tolist()
    assert weights == pytest.approx([1, 1 / 4, 1 / 9, 1 / 16])


def test_refit_takes_all_of_a_heavy_user_and_little_of_a_bot():
    user = np.repeat(["heavy", "bot"], [LONGEST_HISTORY, LONGEST_HISTORY + 1])
    number, histories = np.arange(len(user)), MemoryHistories()
    frame = pl.DataFrame({"user": user, "item": number, "timestamp": 10**9 + number})
    histories.append(to_events(frame, Settings()), 2**60)
    replay = Replay(Engine(Settings()), *histories.everything())
    kept = [*range(LONGEST_HISTORY), *number[-RECENT:]]
    assert sorted(map(int, replay.engine.names)) == kept and len(replay) == len(kept)
