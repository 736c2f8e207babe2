"""Ratings through a real store: the refit, the trail, checkpoints, rollback and erasure."""

from contextlib import closing

import numpy as np
import pytest

from engine.stars import rated, star_log
from headrace.events.memory import to_events
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace_batch.refit import Rejected, refit, rollback
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.step import Step
from store.batches import assert_same_engine, settle

FLOP = rated(*((f"critic {number}", "flop", 1) for number in range(30)), event="click")


@pytest.fixture
def stars(store, settings, brief_training):
    stars = settings.model_copy(update={"rating_scale": (1, 5), "factors": 8})
    store.histories.load(to_events(star_log(3000), stars))
    return stars


def work(store, settings, records):
    with closing(Step(store, settings, Counters())) as step:
        step.run(to_events(records, settings))
        return step.live.engine


def usual_rating(store, settings, item):
    engine = LoadedEngine.load(store, settings).engine
    return engine.predict(store.histories.read(["stranger"]).histories, 0, [item])[0]


def test_every_process_learns_the_ratings_on_the_refits_scale(store, settings, stars):
    generation = refit(store, stars)
    assert (generation.ratings, generation.rating_scale) == (3000, (1, 5))
    worker = work(store, settings, FLOP)
    assert usual_rating(store, settings, "flop") < 2
    assert not any(b"critic" in entry.updates for entry in store.trail.read(0).entries)

    eager = settings.model_copy(update={"checkpoint_seconds": 1e-9})
    with closing(LiveEngine(store, eager)) as live:
        settle(live)
        assert_same_engine(live.engine, worker)
    assert store.generations.manifest().checkpoint.trail_position == store.trail.read(0).head
    assert_same_engine(LoadedEngine.load(store, settings).engine, worker)


def test_a_refit_that_has_lost_the_scale_is_rejected_until_forced(store, stars):
    refit(store, stars)
    unscaled = stars.model_copy(update={"rating_scale": None})
    with pytest.raises(Rejected, match=r"no `rating_scale`.* 1 to 5"):
        refit(store, unscaled)
    assert refit(store, unscaled, force=True).settings["rating_scale"] is None


def test_a_rollback_serves_the_earlier_model_of_ratings(store, stars):
    refit(store, stars)
    earlier = LoadedEngine.load(store, stars).engine.signals.rating.model.vectors[:60]
    work(store, stars, FLOP)
    assert refit(store, stars).ratings == 3030
    rollback(store, stars)
    np.testing.assert_equal(
        LoadedEngine.load(store, stars).engine.signals.rating.model.vectors[:60], earlier
    )
    work(store, stars, rated(*((f"late {number}", "flop", 5) for number in range(30))))
    assert usual_rating(store, stars, "flop") > 4


def test_an_erased_users_ratings_leave_with_the_next_refit(store, stars):
    work(store, stars, FLOP[:1])
    assert refit(store, stars).ratings == 3001
    erasing = stars.model_copy(update={"forget_event": "forget"})
    work(store, erasing, [{"user": "critic 0", "event": "forget"}])
    assert refit(store, stars).ratings == 3000
    assert "flop" not in LoadedEngine.load(store, stars).engine.names
