"""The index: when a refit builds one, and what lists it gives."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from structlog.testing import capture_logs

from engine.aisles import AISLES, ITEMS, START, even_clicks
from headrace import HeadraceError, Settings
from headrace.data.profile import empty_profile
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.models.ann import Index
from headrace.store.users.memory import MemoryHistories
from headrace.training import ann as indexing
from headrace.training import recipe
from headrace.training.recipe import fit

SETTINGS = Settings(factors=16)
BY_TASTE = Settings(factors=16, signals=["fold_in"])
NOW = 1_800_000_000_000_000
USERS = [str(user) for user in range(200)]


def stored(clicks, store=None):
    store = store or MemoryHistories()
    events = to_events(clicks, SETTINGS)
    return store, Updates.of(store.append(events, NOW), events.names, SETTINGS)


def later(user, items, hours=0):
    time = START + 10**5 + 3600 * hours
    return pl.DataFrame({"user": user, "item": list(map(str, items)), "timestamp": time})


def fit_with_index(store, settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "DEEP_SCAN", 100)
        return fit(*store.everything(), settings)


def listed(engine, store, users=USERS, k=20):
    lists = engine.recommend(store.read(users), Query(k), NOW)
    return [[entry.item for entry in lists.entries(user)] for user in range(len(users))]


@pytest.fixture(scope="module", autouse=True)
def few_examples():
    """The index needs a large log, and no ranker to be learned from all of it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "EXAMPLES", 2_000)
        yield


@pytest.fixture
def store():
    return stored(even_clicks())[0]


@pytest.fixture(scope="module")
def state():
    return fit_with_index(stored(even_clicks())[0], BY_TASTE).state()


@pytest.fixture
def engine(state):
    return Engine.from_state(state, BY_TASTE)


def test_the_index_gives_nearly_the_exact_lists(engine, store):
    assert (
        engine.signals.factors.index.recall >= 0.98
        and engine.signals.factors.index.probes < engine.signals.factors.index.cells / 2
    )
    approximate = listed(engine, store)
    engine.signals.factors.index.probes = 1
    careless = listed(engine, store)
    engine.signals.factors.search_with(None)
    exact = listed(engine, store)
    # A list draws on the search's top 64, of which the stated recall covers the top 20.
    assert np.mean(list(map(np.isin, exact, approximate))) >= 0.97
    assert careless != approximate


def test_a_list_does_not_depend_on_its_batch(engine, store):
    users = [*USERS, "stranger"]
    assert listed(engine, store, users) == [listed(engine, store, [user])[0] for user in users]


def test_a_saved_index_is_the_same_index(store):
    engine = fit_with_index(store, BY_TASTE)
    loaded = Engine.from_state(engine.state(), BY_TASTE)
    assert (loaded.signals.factors.index.probes, loaded.signals.factors.index.recall) == (
        engine.signals.factors.index.probes,
        engine.signals.factors.index.recall,
    )
    assert listed(loaded, store) == listed(engine, store)


def test_a_damaged_index_is_refused(state):
    with pytest.raises(HeadraceError, match="index cannot be read"):
        Engine.from_state(state | {"index": state["index"][:1000]}, BY_TASTE)


def test_other_factors_drop_the_index(engine):
    engine.signals.use_fitted({"fold_in": Engine(BY_TASTE).state()}, len(engine.items))
    assert engine.signals.factors.index is None and not len(engine.state()["index"])


def test_a_user_who_has_seen_all_that_the_index_offers_gets_the_exact_list(engine, store):
    aisle = range(0, ITEMS, AISLES)
    seen = {str(item) for item in aisle[:-40]}
    stored(later("heavy", sorted(seen)), store)
    histories = store.read(["heavy"])
    factors, profile = engine.signals.factors, empty_profile(len(engine.items))
    vectors = factors.search_vectors(engine.encode(histories), profile, factors.scratch(0))
    for offered in engine.signals.factors.index.search(vectors):
        assert len({engine.names[row] for row in offered} - seen) < 20
    (items,) = listed(engine, store, ["heavy"])
    assert len(items) == 20 and not seen & set(items)
    engine.signals.factors.search_with(None)
    assert listed(engine, store, ["heavy"]) == [items]


def test_seen_items_stay_out(engine, store):
    seen = {(str(user), str(item)) for user, item, _ in even_clicks().iter_rows()}
    lists = zip(USERS, listed(engine, store), strict=True)
    assert not seen & {(user, item) for user, items in lists for item in items}


def test_an_item_newer_than_the_index_is_listed(store):
    engine = fit_with_index(store, Settings(factors=16, signals=["fold_in", "covisitation"]))
    assert engine.signals.factors.index
    for user in range(30):
        engine.learn(stored(later(f"early {user}", [7, "new"], user), store)[1])
    engine.learn(stored(later("late", [7], 30), store)[1])
    assert "new" in listed(engine, store, ["late"])[0]


def test_a_short_exact_scan_needs_no_index(store, monkeypatch):
    monkeypatch.setattr(indexing, "DEEP_SCAN", ITEMS * 3 // 4)
    engine = fit(*store.everything(), BY_TASTE)
    assert engine.fitted_items > indexing.DEEP_SCAN and engine.signals.factors.index is None


def test_an_index_that_misses_too_much_is_not_used(store, monkeypatch):
    build = Index.build
    monkeypatch.setattr(Index, "build", lambda factors, rows, seed: build(factors, rows[::2], seed))
    assert fit_with_index(store, BY_TASTE).signals.factors.index is None


def test_without_faiss_a_stored_index_gives_the_exact_lists_and_is_kept(state, store, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with capture_logs() as logs:
        engine = Engine.from_state(state, BY_TASTE)
    assert "the `index` extra" in logs[0]["event"]
    assert engine.state()["index"].tobytes() == state["index"].tobytes() != b""
    lists = listed(engine, store)
    engine.signals.factors.search_with(None)
    assert lists == listed(engine, store) and all(lists)


def test_without_faiss_a_refit_builds_no_index_and_names_the_extra(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with capture_logs() as logs:
        assert fit_with_index(store, BY_TASTE).signals.factors.index is None
    assert "the `index` extra" in logs[0]["event"]


def test_faiss_keeps_its_thread_count_for_other_users(engine, store):
    import faiss

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(before + 1)
    listed(engine, store, USERS[:1])
    after = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(before)
    assert after == before + 1


def test_a_small_catalogue_never_imports_faiss():
    program = """
import sys, headrace
recommender = headrace.Recommender()
recommender.learn([{"user": user, "item": item} for user, item in ("ax", "ay", "bx")])
recommender.refit()
assert recommender.recommend("b") and "faiss" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
