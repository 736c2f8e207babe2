"""An engine saved as arrays and loaded again."""

import numpy as np
import pytest

from headrace import HeadraceError, Settings
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

SETTINGS = Settings(factors=8)
NOW = 1_800_000_000_000_000


def clicks(seed, items):
    random = np.random.default_rng(seed)
    pairs = random.integers(0, (200, items), (2000, 2)).tolist()
    records = [
        {"user": user, "item": f"é{item}", "timestamp": 1_700_000_000 + seed * 2000 + second}
        for second, (user, item) in enumerate(pairs)
    ]
    return to_events(records, SETTINGS)


@pytest.fixture
def store():
    histories = MemoryHistories()
    histories.append(clicks(0, 100), NOW)
    return histories


def lists(engine, store):
    found = engine.recommend(store.read(["1", "2", "stranger"]), Query(10), NOW)
    return [found.entries(user) for user in range(3)]


def later_updates(store):
    events = clicks(1, 150)
    return Updates.of(store.append(events, NOW + 1), events.names, SETTINGS)


def test_a_loaded_engine_learns_from_the_trail_as_the_original_does(store):
    engine = fit(*store.everything(), SETTINGS)
    loaded = Engine.from_state(engine.state(), SETTINGS)
    before = lists(engine, store)
    assert lists(loaded, store) == before

    updates = later_updates(store)
    engine.learn(updates)
    loaded.learn(Updates.unpack(updates.pack()))
    assert lists(loaded, store) == lists(engine, store) != before


def test_a_rollback_keeps_todays_counts(store):
    old = fit(*store.everything(), SETTINGS)
    later_updates(store)
    today = fit(*store.everything(), SETTINGS)
    old.keep_counts(today)
    assert (old.fitted_items, len(old.names)) == (100, 150)
    rows = old.items.rows(today.items.keys)
    assert (old.signals.counts.items[rows] == today.signals.counts.items[:150]).all()
    assert (
        old.signals["covisitation"].tables.arrays.counts[rows]
        == today.signals["covisitation"].tables.arrays.counts[:150]
    ).all()


def test_nan_in_factors_is_refused(store):
    state = fit(*store.everything(), SETTINGS).state()
    state["factors"][3, 0] = np.nan
    with pytest.raises(HeadraceError, match="factors holds NaN"):
        Engine.from_state(state, SETTINGS)


def test_arrays_of_the_wrong_size_are_refused(store):
    state = fit(*store.everything(), SETTINGS).state()
    state["trend.items"] = state["trend.items"][:-1]
    with pytest.raises(HeadraceError, match="wrong shape"):
        Engine.from_state(state, SETTINGS)
