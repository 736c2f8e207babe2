"""What every signal in the registry must do. A new signal is tested here with no new line."""

import pkgutil

import numpy as np
import polars as pl
import pytest

from engine.shelves import ITEMS, NOW, clicks, listing
from headrace import Settings, signals
from headrace.data.catalog import Catalog
from headrace.data.histories import visit
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.ranking.kernel import ListMode
from headrace.ranking.ranker import Ranker
from headrace.ranking.scoring import Scope, Scorer
from headrace.settings.signals import SIGNALS
from headrace.signals.registry import CLASSES
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

SETTINGS = Settings(factors=8, challengers=("svd++", "fm", "item-knn"), rating_scale=(1, 5))
pytestmark = pytest.mark.parametrize("name", SIGNALS)


@pytest.fixture(scope="module")
def shop():
    """It has clicks, purchases, ratings, groups and embeddings, so that every signal has data."""
    catalog, store, number = Catalog(), MemoryHistories(), pl.int_range(pl.len())
    catalog.update(
        listing(i, group=f"g{i // 2}", embedding=np.eye(4)[i % 4], attributes={"price": i + 1.0})
        for i in range(ITEMS)
    )
    log = clicks()[:2000].with_columns(
        user=pl.col("user") % 40,
        event=(number % 3).replace_strict({0: "click", 1: "purchase", 2: "rating"}),
        value=pl.when(number % 3 == 2).then(3 + pl.col("item") % 3),
    )
    store.append(to_events(log, SETTINGS), NOW)
    return fit(*store.everything(), SETTINGS, catalog).state(), catalog, store


def load(shop):
    state, catalog, _ = shop
    engine = Engine.from_state(state, SETTINGS)
    engine.use_catalog(catalog)
    return engine


def scorer_of(engine, name):
    """It uses only that signal, in a placement that the signal serves."""
    signal = engine.signals[name]
    ranker = Ranker.linear({each.name: 1 for each in signal.features}, signal.user_features)
    return Scorer(engine.signals, next(iter(signal.blends)), ranker)


def features(engine, scorer, history, items=range(ITEMS)):
    scope = Scope(NOW, ListMode(repeats=True), given=engine.items.rows_of(map(str, items)))
    found = scorer.feature_rows(engine.encode(history), scope)
    return np.append(found.features, found.user)


def test_a_signal_has_a_file_of_its_name_and_no_other_file_lies_among_them(name):
    files = {each.name for each in pkgutil.iter_modules(signals.__path__)} - {"registry", "shared"}
    assert files <= SIGNALS.keys()
    assert CLASSES[name] is CLASSES[CLASSES[name].__module__.rpartition(".")[2]]


def test_a_signal_shares_no_feature_and_no_stored_array_with_another(shop, name):
    engine = load(shop)

    def names(signal):
        of_user = (f"user {each}" for each in signal.user_features)
        return {*(each.name for each in signal.features), *of_user, *signal.state(ITEMS)}

    own = engine.signals[name]
    assert not any(names(own) & names(other) for other in engine.signals if other is not own)
    assert all(weights.keys() <= names(own) for weights in own.blends.values())


def test_features_are_finite_for_unknown_users_and_for_items_with_no_events(shop, name):
    engine = load(shop)
    engine.add_items(np.arange(1, 2000, dtype=np.uint64), {n: f"new-{n}" for n in range(2000)})
    scorer, rows = scorer_of(engine, name), np.arange(len(engine.items), dtype=np.int32)
    for history in shop[2].read(["1"]), visit([], NOW), visit(["no such item"], NOW):
        found = scorer.feature_rows(engine.encode(history), Scope(NOW, ListMode(), given=rows))
        assert len(found.rows) > 2000
        assert np.isfinite(found.features).all() and np.isfinite(found.user).all()


def test_one_user_leaves_nothing_behind_for_the_next(shop, name):
    engine, (first, other) = load(shop), (shop[2].read([user]) for user in "12")
    scorer = scorer_of(engine, name)
    alone = features(engine, scorer, first)
    features(engine, scorer, other)
    np.testing.assert_array_equal(features(engine, scorer, first), alone)


def test_a_saved_signal_gives_the_features_that_it_gave_before(shop, name):
    engine, history = load(shop), shop[2].read(["1"])
    events = to_events(clicks()[2000:2300].with_columns(event=pl.lit("purchase")), SETTINGS)
    engine.learn(Updates.of(MemoryHistories().append(events, NOW), events.names, SETTINGS))
    loaded = load((engine.state(), *shop[1:]))
    before, after = (features(each, scorer_of(each, name), history) for each in (engine, loaded))
    np.testing.assert_array_equal(after, before)
