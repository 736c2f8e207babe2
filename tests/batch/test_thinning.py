"""A large store's refit, with the limits lowered to suit a small one."""

import numpy as np
import polars as pl
import pytest

from headrace.arrays import name_key
from headrace.events.memory import to_events
from headrace.store.histories.suppression import NEVER
from headrace.training import examples, thinning
from headrace.training.recipe import fit_until
from headrace.training.timeline import LocalTimeline
from headrace_batch.gate.counts import store_counts
from headrace_cli.demo.shop import simulate

END = 1_700_000_000
LOG = simulate(events=60_000, users=6_000, end=END)


@pytest.fixture
def timelines(store, settings, monkeypatch):
    """Loads a log, and gives the refit's timeline and a whole one."""
    monkeypatch.setattr(thinning, "REPLAYED", 6_000)
    monkeypatch.setattr(thinning, "LONGEST_TAIL", 300)

    def load(log):
        store.histories.load(to_events(log, settings))
        held, whole = store.histories.for_refit(settings, NEVER), store.histories.everything(NEVER)
        return LocalTimeline.of(settings, *held), LocalTimeline.of(settings, *whole)

    return load


def cells(timeline, newest_left_out=0):
    """The matrix, with its columns in the order of the items' keys."""
    matrix = timeline.matrix_before(len(timeline) - newest_left_out)
    matrix.resize(matrix.shape[0], len(timeline.engine.items))
    return matrix[:, np.argsort(timeline.engine.items.keys)].toarray()


def people(timeline):
    timeline.advance(len(timeline))
    return timeline.engine.signals.counts.people[np.argsort(timeline.engine.items.keys)]


def test_als_gets_every_like_though_few_are_held(timelines):
    thinned, whole = timelines(LOG)
    assert len(thinned) < len(whole) / 3
    assert store_counts(thinned) == store_counts(whole)
    for newest_left_out in 0, 1000:
        np.testing.assert_allclose(
            *(cells(each, newest_left_out) for each in (thinned, whole)), 1e-6
        )


def test_what_is_replayed_does_not_grow_with_the_age_of_the_store(timelines):
    views = LOG.filter(event="view")
    young, _ = timelines(views)
    earlier = pl.col("timestamp") - 40 * 86_400_000, "earlier-" + pl.col("user")
    old, whole = timelines(views.with_columns(timestamp=earlier[0], user=earlier[1]))
    assert len(whole) == 2 * len(views) and len(old) < 1.3 * len(young)


def test_old_items_keep_their_people_and_old_purchases_stand_unless_refunded(timelines):
    old = pl.DataFrame(
        [(f"fan-{n}", "classic", "view") for n in range(9)]
        + [("bot", "invented", "view")] * 5
        + [(f"fan-{n}", "classic", "purchase") for n in range(9)]
        + [("fan-8", "classic", "refund")],
        ["user", "item", "event"],
        orient="row",
    ).with_columns(timestamp=END * 1000 - 10**10 + pl.int_range(pl.len()))
    thinned, whole = timelines(pl.concat([old, LOG], how="diagonal"))
    np.testing.assert_equal(people(thinned).clip(max=7), people(whole).clip(max=7))
    held = thinned.histories
    bought = (held.item == name_key("classic")) & (held.kind == name_key("purchase"))
    assert bought.sum() == 8


def test_a_forgotten_user_is_gone_from_the_sums_too(timelines, store):
    views = [{"user": "ann", "item": "sku-0", "timestamp": END - 10**7 + n} for n in range(50)]
    before, _ = timelines(LOG)
    with_her, _ = timelines(pl.DataFrame(views))
    store.histories.forget("ann")
    after, _ = timelines(LOG[:1])
    assert len(with_her.histories) == len(before.histories) + 1
    np.testing.assert_allclose(cells(after), cells(before), 1e-6)


def test_examples_reserve_little_more_memory_than_they_fill(timelines, brief_training, monkeypatch):
    """Room for every case's most candidates came to more than a machine would promise."""
    monkeypatch.setattr(examples, "_FIRST_TILES", 1000)
    timeline, _ = timelines(LOG[:3000])
    tiles = fit_until(timeline, len(timeline))["for-you"].examples.tiles
    assert tiles.any(axis=(1, 2)).mean() > 0.4
