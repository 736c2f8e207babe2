"""A refit learns the same on any number of cores."""

import numpy as np
import pytest

from headrace import Settings
from headrace.data.catalog import Catalog
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training import forks
from headrace.training.recipe import fit
from headrace_cli.demo.shop import catalogue, simulate

END = 1_700_000_000


@pytest.mark.parametrize("cores", [2, 16])
def test_threads_collect_the_examples_that_one_would(monkeypatch, cores):
    settings, store, catalog = Settings(factors=8), MemoryHistories(), Catalog()
    store.append(to_events(simulate(6000, users=500, items=192, end=END), settings), END * 10**6)
    catalog.update(catalogue()[:192])

    def fitted(count):
        monkeypatch.setattr(forks, "cores", lambda: count)
        return fit(*store.everything(), settings, catalog).state()

    alone, together = fitted(1), fitted(cores)
    assert alone.keys() == together.keys()
    assert [name for name in alone if not np.array_equal(alone[name], together[name])] == []
