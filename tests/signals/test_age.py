from copy import deepcopy

import numpy as np
import polars as pl
import pytest

from headrace import Recommender, Settings
from headrace.data.histories import visit
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.ranking.kernel import ListMode
from headrace.ranking.scoring import Scope
from headrace.store.users.memory import MemoryHistories
from headrace_cli.demo.shop import catalogue, simulate

END = 1_700_000_000


@pytest.mark.parametrize("seconds_apart", [0.01, 100])
def test_an_items_idleness_is_the_events_since_its_last_person(seconds_apart):
    engine, now = Engine(settings := Settings()), (END + 10**6) * 10**6
    items = ["old"] * 2 + ["lately"] + [f"other-{n}" for n in range(500)]
    items[-100] = "lately"
    clicks = [
        {"user": n, "item": item, "timestamp": END + n * seconds_apart}
        for n, item in enumerate(items)
    ]
    events = to_events(clicks, settings)
    engine.learn(Updates.of(MemoryHistories().append(events, now), events.names, settings))
    scorer, given = engine.scorers["for-you"], engine.items.rows_of(["old", "lately"])
    rows = scorer.feature_rows(engine.encode(visit([], now)), Scope(now, ListMode(), given=given))
    features = dict(zip(scorer.ranker.features, rows.features.T, strict=True))
    np.testing.assert_allclose(2 ** features["idle_events"] - 30, [500, 100], rtol=0.15)
    assert not features["idle_seconds"].any()


@pytest.mark.slow
def test_lists_stay_as_good_when_traffic_is_thirty_times_that_of_the_refit():
    fitted = Recommender()
    fitted.update_catalog(catalogue())
    fitted.learn(simulate(end=END))
    fitted.refit()

    def hits(seconds_apart):
        recommender, found = deepcopy(fitted), 0
        times = END * 1000 + (1 + pl.int_range(pl.len())) * int(1000 * seconds_apart)
        log = simulate(6000, 2000, seed=1).with_columns(
            user="new-" + pl.col("user"), timestamp=times
        )
        recommender.learn(log[:5000])
        for event in log[5000:5600].iter_slices(1):
            found += event["item"][0] in dict(recommender.recommend(event["user"][0], 10))
            recommender.learn(event)
        return found

    assert hits(43 / 30) > 0.9 * hits(43) > 200
