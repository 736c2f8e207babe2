import numpy as np
import pytest

from headrace.model.lists import PERSONAL, TRENDING, Lists
from headrace_stream import health
from headrace_stream.coverage import REFERENCE_HALF_LIFE, ListWindow


def lists(names, *rows, source=PERSONAL):
    padded = np.array([[*row, *[0] * (2 - len(row))] for row in rows], np.int32)
    lengths = np.array([len(row) for row in rows], np.int32)
    sources = np.full(len(rows), source, np.uint8)
    return Lists(padded, np.ones(padded.shape, np.float32), lengths, sources, names)


def test_ratios_are_over_the_newest_lists_only():
    names, window = list("abcdefgh"), ListWindow(2, 2)
    window.add(lists(names, [0, 1], [2, 3], [4, 5], source=TRENDING), 0)
    assert (window.coverage(), window.cold_start_ratio()) == (4 / 8, 1)
    window.add(lists(names, [5]), 0)
    assert (window.coverage(), window.cold_start_ratio()) == (2 / 8, 0.5)


def test_generation_that_renumbers_items_is_no_drift():
    window = ListWindow(2, 2)
    window.add(lists(list("abcd"), [0, 1], [0, 1]), 0)
    window.add(lists(list("dcba"), [3, 2]), 10)
    assert (window.coverage(), window.drift()) == (0.5, pytest.approx(0))


def test_narrowing_after_a_swap_is_drift_until_it_is_the_new_normal():
    window, day = ListWindow(2, 2), 24 * 3600
    for now in (0, day):
        window.add(lists(list("abcd"), [0, 1], [2, 3]), now)
    for now in range(day + 1, day + 100):
        window.add(lists(list("dcba"), [0], [0]), now)
    assert window.drift() == pytest.approx(-0.75, abs=0.01)
    window.add(lists(list("dcba"), [0], [0]), 20 * REFERENCE_HALF_LIFE)
    assert window.drift() == pytest.approx(0, abs=0.01)


def test_stalled_worker_is_neither_alive_nor_ready(monkeypatch):
    state = health.Health()
    state.clear("worker")
    assert state.stalls() == state.obstacles() == []
    monkeypatch.setattr(health, "STALL_SECONDS", -1)
    assert state.stalls() == state.obstacles() == ["worker: no progress for 0 s"]
