import math
import multiprocessing
import time
from contextlib import closing

import numpy as np
import pytest

from batch.logs import as_log, clicks_by_taste
from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace_batch import tuning
from headrace_batch.evaluation.metrics import ndcg, ranks_in
from headrace_batch.evaluation.protocol import cases_between, run_engine
from headrace_batch.tuning import Trial, Trials

LOG = as_log(clicks_by_taste(2000))
PRESENT = Settings(alpha=12, regularization=20, factors=64)


def tune_on(monkeypatch, quality, budget=10_000):
    """Tunes where a trial takes ten seconds and scores `quality(settings, late)`."""
    clock, late_runs = [0.0], []

    def run(_, settings, cases, deadline):
        clock[0] = min(clock[0] + 10, deadline)
        late = cases.positions[0] >= 0.89 * len(LOG.histories.item)
        late_runs.append(late)
        gains = np.full(len(cases), quality(settings, late))
        return Trial(settings, gains, 10) if clock[0] < deadline else None

    monkeypatch.setattr(Trials, "run", run)
    monkeypatch.setattr(tuning.time, "monotonic", lambda: clock[0])
    found = tuning.tune(LOG, PRESENT, budget, lambda *_: None)
    assert clock[0] <= budget and sum(late_runs) <= 2
    return found


def hill(settings, late):
    return 1 / (1 + abs(math.log(settings.regularization / 200)) + abs(settings.alpha - 2))


def test_the_search_climbs_to_the_best_settings_and_confirms_them(monkeypatch):
    found = tune_on(monkeypatch, hill)
    assert found.changes == {"regularization": 200, "alpha": 2}
    assert found.finished and found.confirmed


def test_a_gain_that_later_events_do_not_show_is_not_confirmed(monkeypatch):
    found = tune_on(monkeypatch, lambda settings, late: 0.1 if late else hill(settings, late))
    assert found.changes and not found.confirmed


def test_a_short_budget_still_leaves_time_to_confirm(monkeypatch):
    found = tune_on(monkeypatch, hill, budget=60)
    assert found.changes == {"regularization": 200}
    assert found.confirmed and not found.finished
    with pytest.raises(HeadraceError, match="raise --budget"):
        tune_on(monkeypatch, hill, budget=30)


@pytest.mark.slow
def test_a_trial_is_stopped_at_its_deadline_and_the_next_one_runs():
    cases = cases_between(LOG.replay(PRESENT), 0.9, 1, 100)
    lists = run_engine(LOG, PRESENT, cases, 10, [slice(0, len(cases))]).lists
    with closing(Trials(LOG)) as trials:
        assert trials.run(Settings(iterations=10**9), cases, time.monotonic() + 4) is None
        assert not multiprocessing.active_children()
        trial = trials.run(PRESENT, cases, time.monotonic() + 200)
    np.testing.assert_array_equal(trial.gains, ndcg(ranks_in(lists, cases.answers), 10))
