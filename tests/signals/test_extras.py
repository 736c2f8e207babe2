"""Predicted ratings and challengers as further features of the ranker."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from engine.stars import START, star_log
from headrace import HeadraceError, Settings
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.models import MODELS
from headrace.settings.signals import CHOICES
from headrace.store.users.memory import MemoryHistories
from headrace.training.examples import MISSED, STEP
from headrace.training.recipe import fit, fit_until
from headrace.training.timeline import LocalTimeline

NOW = (START + 10_000) * 10**6
EVERY = Settings(factors=8, rating_scale=(1, 5), **CHOICES)


def stored(log):
    store = MemoryHistories()
    store.append(to_events(log, EVERY), NOW)
    return store


@pytest.fixture(scope="module")
def fitted():
    store = stored(star_log(3000))
    return store, fit(*store.everything(), EVERY)


def test_every_challenger_can_be_named():
    assert {*CHOICES["challengers"], "biased-mf"} == set(MODELS)
    assert Settings(challengers="ease, svd++,ease").challengers == ["ease", "svd++"]


def test_each_has_a_part_of_the_score_and_the_parts_add_up(fitted):
    store, engine = fitted
    histories = store.read(["1", "2"])
    entries = engine.recommend(histories, Query(5), NOW).entries(1)
    reasons = engine.explain(histories, 1, [entry.item for entry in entries], NOW)
    for entry, (signals, _) in zip(entries, reasons, strict=True):
        assert sum(signals.values()) == pytest.approx(entry.score, abs=1e-3)
    assert {"rating", *EVERY.challengers} <= {name for each in reasons for name in each.signals}


def test_a_generation_brings_its_own_extras(fitted):
    store, engine = fitted
    loaded, histories = (
        Engine.from_state(engine.state(), Settings(rating_scale=(1, 5))),
        store.read(["1"]),
    )
    assert loaded.recommend(histories, Query(9), NOW).entries(0) == engine.recommend(
        histories, Query(9), NOW
    ).entries(0)


def test_a_process_serves_the_neural_models_without_importing_jax(fitted, tmp_path):
    store, engine = fitted
    histories = store.read(["1"])
    (path := tmp_path / "given").write_bytes(pickle.dumps((engine.state(), EVERY, histories)))
    code = f"""
import pathlib, pickle, sys
import headrace_stream.api, headrace_stream.worker.warmup
from headrace.data.query import Query
from headrace.engine import Engine
state, settings, histories = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
print(Engine.from_state(state, settings).recommend(histories, Query(5), {NOW}).entries(0))
print("jax" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert printed == f"{engine.recommend(histories, Query(5), NOW).entries(0)}\nFalse\n"


@pytest.mark.parametrize(
    "array", ["extras:ease:bias", "extras:dmf:tower", "extras:rating:counts", "ranker.linear"]
)
def test_extras_of_the_wrong_shape_are_refused(fitted, array):
    state = fitted[1].state()
    with pytest.raises(HeadraceError, match="wrong shape"):
        Engine.from_state(state | {array: state[array][:-1]}, EVERY)


def test_nothing_is_added_where_nothing_is_in_use():
    clicks, settings = star_log(300).drop("event"), Settings(challengers=["svd++", "fm"])
    engine = fit(*stored(clicks).everything(), settings)
    assert not [name for name in engine.state() if name.startswith("extras")]
    assert not {"rating", "svd++", "fm"} & {*engine.scorers["for-you"].ranker.features}


def test_a_generation_that_ranks_by_ratings_still_does_under_the_defaults(fitted):
    store, engine = fitted
    loaded = Engine.from_state(engine.state(), Settings(factors=8, rating_scale=(1, 5)))
    assert "rating" in loaded.scorers["for-you"].ranker.features
    ours, theirs = (each.recommend(store.read(["1"]), Query(), NOW) for each in (loaded, engine))
    np.testing.assert_equal(ours.scores, theirs.scores)


def test_by_default_ratings_are_predicted_and_the_ranker_does_not_use_them():
    store, settings = stored(star_log(300)), Settings()
    engine = Engine.from_state(fit(*store.everything(), settings).state(), settings)
    assert "rating" not in engine.scorers["for-you"].ranker.features
    assert 1 <= engine.predict(store.read(["1"]), 0, ["1"])[0] <= 5


@pytest.mark.parametrize("events", [0, 1, 3])
def test_tiny_logs_are_fitted_and_served(events):
    store = stored(star_log(events))
    engine = Engine.from_state(fit(*store.everything(), EVERY).state(), EVERY)
    assert engine.recommend(store.read(["stranger"]), Query(5), NOW).lengths[0] <= events


@pytest.mark.usefixtures("brief_training")
def test_no_example_knows_its_own_rating_or_a_later_one():
    log, changed_from = star_log(3000), START + 2600
    later = pl.col("timestamp") >= changed_from
    # 4 and 5 trade places, as do 1 and 2, so the likes stay the same.
    swapped = pl.col("value").replace({1: 2, 2: 1, 4: 5, 5: 4})
    other = log.with_columns(value=pl.when(later).then(swapped).otherwise("value"))
    settings = EVERY.model_copy(update={"challengers": ["svd++"]})

    def extra_features(log):
        replay = LocalTimeline(Engine(settings), *stored(log).everything())
        cases, _, examples = fit_until(replay, len(replay))["for-you"]
        cases, examples = cases[found := examples.labels != MISSED], examples.where(found)
        first_changed = replay.times.searchsorted(changed_from * 10**6)
        features = examples.tiles[examples.starts, -2:] * STEP
        return features, cases.positions <= first_changed

    (ours, before), (theirs, _) = extra_features(log), extra_features(other)
    assert (ours[before].std((0, 2)) > 0.01).all()
    np.testing.assert_equal(ours[before], theirs[before])
    assert (ours[~before] != theirs[~before]).any()
