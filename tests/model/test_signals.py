"""Each live signal's kernel against a few lines of NumPy."""

import numpy as np
import pytest

from headrace.model import trend as trends
from headrace.model.items import UNKNOWN, Items


def test_items_keep_their_rows_as_the_table_grows():
    keys = np.random.default_rng(0).integers(1, 2**64, 5000, np.uint64)
    items = Items()
    for part in np.array_split(keys, 40):
        items.add(np.concatenate([part, part, keys[:1]]), {key: str(key) for key in part.tolist()})
    assert items.rows(keys).tolist() == list(range(5000))
    assert items.names == [str(key) for key in keys.tolist()]
    assert (items.rows(keys + np.uint64(1)) == UNKNOWN).all()


def test_trend_is_a_decayed_count_and_its_leaders_are_the_top():
    random = np.random.default_rng(0)
    rows, weights = random.integers(0, 600, 5000), random.uniform(0.1, 3, 5000)
    opens = random.random(5000) < 0.4
    trend = trends.empty_trend(600)
    for row, weight, opens_visit in zip(rows, weights, opens, strict=True):
        trends.count_event(trend, row, weight, 0.0, bool(opens_visit))

    later = weights.sum() - weights.cumsum()
    for speed, half_life in enumerate(trends.HALF_LIVES):
        counted = weights * (opens | (speed < trends.FIRST_OPENER))
        expected = np.bincount(rows, counted * 2 ** (-later / half_life))
        found = [2 ** trends.log_count(trend, row, speed) for row in np.unique(rows)]
        assert found == pytest.approx(expected[np.unique(rows)], rel=1e-6, abs=1e-12)
        if speed in trends.LEADING_SPEEDS:
            leaders = trend.leaders[trends.LEADING_SPEEDS.index(speed)]
            assert leaders.tolist() == np.argsort(-expected)[: trends.LEADERS].tolist()
