from copy import copy, deepcopy
from functools import partial

import numpy as np
import polars as pl
import pytest

from batch.logs import START, clicks_by_taste, orders_by_habit
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.placements.built_in import LEARNED
from headrace.reports.status import status, status_rows
from headrace.settings.model import ModelSettings
from headrace.store.generations.manifest import Comparison, GateScores, Pair
from headrace.store.store import Store
from headrace.training.ranker import fit_ranker
from headrace.training.recipe import fit, fit_until
from headrace.training.timeline import LocalTimeline
from headrace_batch.gate import candidate, rules
from headrace_batch.gate.candidate import Candidate
from headrace_batch.gate.incumbent import UNSCORED, Incumbent
from headrace_batch.refit import Rejected, refit
from headrace_cli.demo.shop import simulate
from headrace_stream.worker.from_file import run_file
from store.test_version_1 import SHOP, load_keys

LOG = simulate(events=16_000, users=3_000, end=1_700_000_000)
ORDERS = orders_by_habit(1_400)


@pytest.fixture
def load(store, settings):
    return lambda log: store.histories.load(to_events(log, settings))


@pytest.fixture(scope="module")
def fits():
    """What `spoil` has fitted so far."""
    return {}


@pytest.fixture
def spoil(monkeypatch, fits):
    """Refits fit each log once, and get a copy with what `spoil(change)` last asked done to it."""
    changes = [unchanged]

    def run(timeline, catalog):
        settings = timeline.engine.settings
        key = (
            timeline.histories.time.tobytes(),
            settings.model_dump_json(include={*ModelSettings.model_fields}),
        )
        if key not in fits:
            fits[key] = timeline, fit_until(timeline, len(timeline), catalog)
        fitted, learned = fits[key]
        own = copy(fitted)
        own.engine = Engine.from_state(deepcopy(fitted.engine.state()), settings)
        changes[-1](own.engine)
        return Candidate.of(own, learned, catalog)

    def fit_unseen_ranker(examples, blend, seed):
        if id(blend) not in fits:  # Each placement of each fit has a blend of its own.
            fits[id(blend)] = fit_ranker(examples, blend, seed)
        return fits[id(blend)]

    monkeypatch.setattr(Candidate, "run", run)
    monkeypatch.setattr(candidate, "fit_ranker", fit_unseen_ranker)
    return changes.append


def unchanged(engine):
    pass


def replace_factors(engine, change):
    state = engine.signals.factors.state(0)
    engine.signals.use_fitted({"fold_in": state | change(state)}, len(engine.items))


def shuffle_factors(engine):
    shuffled = np.random.default_rng(0).permutation
    replace_factors(engine, lambda state: {"factors": shuffled(state["factors"])})


def inflate_factors(engine):
    scales = {"factors": 10, "diagonal": 100}
    replace_factors(engine, lambda state: {name: state[name] * by for name, by in scales.items()})


def blur_ranker(engine):
    random = np.random.default_rng(0)
    for part in engine.scorers["for-you"].ranker.weights:
        part *= 1 + random.standard_normal(part.shape, np.float32)


def invert_ranker(engine, placement):
    weights = engine.scorers[placement].ranker.weights
    weights.linear[:], weights.output[:] = -weights.linear, -weights.output


def test_promoted_engine_is_what_fit_gives(store, settings, load):
    load(LOG[:14_000])
    refit(store, settings)
    load(LOG)
    generation = refit(store, settings)
    expected = fit(*store.histories.everything(generation.cut), settings).state()
    np.testing.assert_equal(store.generations.read(generation.blob), expected)


def refit_finding(store):
    return next(each for each in status(store).findings if each.subject == "Refit")


def test_healthy_refits_pass_with_many_few_or_no_new_events(store, settings, load):
    load(LOG[:12_000])
    assert refit(store, settings).gate.scores.current is None
    assert "It passed the checks" in refit_finding(store).detail
    for stop in (15_900, 16_000, 16_000):
        load(LOG[:stop])
        gate = refit(store, settings).gate
        assert gate.scores.current.events > 500 and gate.scores.trending.low > 0
        assert gate.faults == () and "for-you" not in str(gate.notes)
    assert gate.scores.current.ours == gate.scores.current.theirs


def test_refit_passes_after_an_import_of_older_events(store, settings, load):
    load(LOG)
    refit(store, settings)
    load(simulate(events=40_000, users=3_000, seed=1, end=1_690_000_000))
    gate = refit(store, settings).gate
    assert gate.scores.current and "older events were added" in gate.notes[-1]


def test_backfill_from_before_the_newest_event_is_compared(store, settings, load, spoil, tmp_path):
    load(pl.concat([LOG[:12_000], LOG[-1:]]))
    refit(store, settings)
    LOG.write_csv(path := tmp_path / "old.csv")
    run_file(path, settings)
    spoil(lambda engine: invert_ranker(engine, "for-you"))
    with pytest.raises(Rejected, match="of the current generation"):
        refit(store, settings)
    spoil(unchanged)
    scores = refit(store, settings).gate.scores
    assert scores.current.events > 0.9 * scores.events
    assert "too little data to check next-purchase or" in refit_finding(store).detail


@pytest.mark.usefixtures("brief_training")
def test_refit_that_could_not_be_compared_is_not_said_to_have_passed(store, settings, load):
    load(clicks_by_taste(4_000))
    refit(store, settings)
    # The stored results are for another task, and there is no new event to replay.
    assert not refit(store, settings.model_copy(update={"repeats": True})).gate.scores.current
    found = refit_finding(store)
    assert (found.state, found.headline) == ("warning", "Could not be judged")
    assert "passed" not in found.detail


def test_site_that_turns_unpredictable_is_not_locked_to_its_old_generation(store, settings, load):
    load(LOG)
    before = refit(store, settings).gate.scores.ndcg
    later = simulate(events=8_000, users=3_000, seed=1, end=1_703_000_000)
    load(later.with_columns(item="new " + pl.col("item").shuffle(0)))
    assert refit(store, settings).gate.scores.ndcg < before / 2


def test_current_generation_is_not_replayed_over_events_it_has_seen(store, settings, load):
    load(LOG[:15_000])
    seen, names = store.histories.everything(2**62)
    incumbent = Incumbent(fit(seen, names, settings), 15_000, int(seen.time.max()), {})
    load(LOG)
    later = Candidate.run(LocalTimeline(Engine(settings), *store.histories.everything(2**62)))
    ranks, _ = incumbent.ranks_for(later)
    is_new = later.timeline.times[later.held_out["for-you"].cases.positions] > seen.time.max()
    assert 0 < is_new.mean() < 1
    np.testing.assert_equal(ranks["for-you"] != UNSCORED, is_new)


def test_each_learned_placement_is_judged_by_itself(store, settings, load, spoil):
    load(ORDERS[:3_900])
    refit(store, settings)
    load(ORDERS)
    for placement in "next-purchase", "bought-together":
        spoil(partial(invert_ranker, placement=placement))
        with pytest.raises(Rejected, match=f"NDCG@10 of {placement} on") as rejected:
            refit(store, settings)
        assert len(rejected.value.verdict.faults) == 1

    spoil(unchanged)
    gate = refit(store, settings).gate
    assert gate.faults == ()
    assert refit_finding(store).detail.endswith("too little data to check for-you.")
    rows = dict(status_rows(status(store)))
    for placement, scores in gate.scores.placements.items():
        # The first generation's record has the older cases, and it replays the 300 new ones.
        assert scores.current.events > max(0.9 * scores.events, 500)
        assert f"{scores.current.theirs:.4f} for the current generation" in rows[f"  {placement}"]


@pytest.mark.usefixtures("brief_training")
def test_placement_with_too_few_cases_is_noted_and_not_judged(store, settings, load, spoil):
    load(pl.concat([clicks_by_taste(4_000), ORDERS[:600]], how="diagonal_relaxed"))
    refit(store, settings)
    spoil(lambda engine: invert_ranker(engine, "bought-together"))
    gate = refit(store, settings).gate
    assert gate.scores.current and 0 < gate.scores.placements["bought-together"].events < 500
    assert "too little data to compare bought-together" in gate.notes[-1]


@pytest.mark.usefixtures("brief_training")
def test_released_generation_is_judged_by_its_record_and_by_replay(settings):
    load_keys(settings, SHOP)
    with Store.open(settings) as store:
        (old,) = store.generations.manifest().generations
        assert old.gate.scores.placements == {}
        engine = Engine.from_state(store.generations.read(old.blob), settings)
        record = store.generations.read(old.gate_record)
        # Taken to have seen every event, it has only its record to go by.
        incumbent = Incumbent(engine, old.events, 2**62, record)
        now = Candidate.run(LocalTimeline.of(settings, *store.histories.everything(2**62)))
        ranks, _ = incumbent.ranks_for(now)
        assert (ranks["for-you"] != UNSCORED).sum() > 150
        assert (ranks["next-purchase"] == UNSCORED).all()

        later = pl.col("timestamp") - START + old.newest // 10**6 + 10_000
        store.histories.load(to_events(ORDERS.with_columns(later), settings))
        gate = refit(store, settings).gate
    assert all(gate.scores.by_placement()[placement].current for placement in LEARNED)


@pytest.mark.parametrize("seen", [12_000, 16_000])
def test_worse_lists_are_rejected_until_forced(store, settings, load, spoil, seen):
    load(LOG[:seen])
    refit(store, settings)
    load(LOG)
    spoil(blur_ranker)
    with pytest.raises(Rejected, match=r"% below the \S+ of the current generation"):
        refit(store, settings)
    now = status(store)
    assert (now.serving, now.last_refit.succeeded) == (1, False)
    assert now.last_refit.gate.scores.current.high < 0
    assert "  Fault" in dict(status_rows(now))

    assert refit(store, settings, force=True).number == 2
    assert "forced" in dict(status_rows(status(store)))["Serving"]


@pytest.mark.parametrize("change", [shuffle_factors, inflate_factors])
def test_wrong_factors_are_rejected_by_their_own_loss(store, settings, load, spoil, change):
    load(LOG)
    spoil(change)
    with pytest.raises(Rejected, match="factors do not fit"):
        refit(store, settings)
    assert status(store).generations == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"regularization": 1e9}, "factors have collapsed"),
        ({"weights": {"purchase": 3.0}}, "check `weights`"),
    ],
)
@pytest.mark.usefixtures("spoil")
def test_bad_change_of_settings_is_rejected(store, settings, load, change, reason):
    load(LOG)
    refit(store, settings)
    with pytest.raises(Rejected, match=reason):
        refit(store, settings.model_copy(update=change))


@pytest.mark.parametrize("events", [1, 50, 1_000])
@pytest.mark.usefixtures("brief_training")
def test_too_little_data_is_promoted_with_a_note(store, settings, load, events):
    load(LOG[:events])
    for number in (1, 2):
        generation = refit(store, settings)
        assert generation.number == number and "too little data" in generation.gate.notes[0]
        assert "passed" not in refit_finding(store).detail


def against(ours, margin):
    return Comparison(1000, ours, 0.2, ours - 0.2 - margin, ours - 0.2 + margin)


LEVEL, BETTER, WORSE = against(0.2, 0.01), against(0.22, 0.01), against(0.18, 0.01)


@pytest.mark.parametrize(
    ("measured", "fault"),
    [
        ({"current": WORSE}, "10% below"),
        ({"current": against(0.18, 0.03)}, None),
        ({"current": against(0.195, 0.001)}, None),
        ({"trending": WORSE}, "of trending"),
        ({"trending": WORSE, "current": LEVEL}, None),
        ({"coverage": Pair(40, 100), "current": LEVEL}, "40 distinct items"),
        ({"coverage": Pair(40, 100), "current": BETTER}, None),
    ],
)
def test_only_a_clear_step_back_is_a_fault(measured, fault):
    faults = list(
        rules.faults(GateScores(1000, 0.2, excess_loss=0, longest_norm=Pair(1, 1), **measured))
    )
    assert [fault in found for found in faults] == ([True] if fault else [])


@pytest.mark.parametrize("bots", [2, 3])
def test_bots_do_not_blind_the_gate(store, settings, load, spoil, bots):
    """Three bots keep their ids in the model, and still weigh no more than other heavy users."""
    load(LOG)
    clean = refit(store, settings).gate.scores
    number = np.tile(np.arange(19_000), bots)
    flood = {"user": np.arange(bots).repeat(19_000), "item": number, "timestamp": 1.7e9 + number}
    load(pl.DataFrame(flood))
    scores = refit(store, settings).gate.scores
    assert scores.current and scores.ndcg > 0.9 * clean.ndcg
    spoil(blur_ranker)
    with pytest.raises(Rejected, match="NDCG"):
        refit(store, settings)
