"""The engine that a refit has fitted, and its scores on recent events that were held out."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import ODD, Bools, Ints, Keys
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.kernels.jit import cores
from headrace.signals.shared.tables import State
from headrace.training.cases import Cases
from headrace.training.examples import TrainingSet, answer_ranks
from headrace.training.ranker import fit_ranker
from headrace.training.recipe import fit_rankers, fit_signals_until
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.metrics import ndcg

K = 10
QUERY = Query(K, unverified=True, as_products=True)
"""The rankers' examples hold unverified items, so the current generation may list them too."""
HELD_OUT = 1 / 3
"""The share of a ranker's examples, the newest, that the recipe is scored on."""


class HeldOut(NamedTuple):
    cases: Cases
    ranks: Ints


@dataclass(frozen=True, slots=True)
class Candidate:
    timeline: Timeline
    """Its engine is the one to promote, as `fit` gives it but with no catalogue in use."""
    held_out: dict[str, HeldOut]
    """By learned placement."""
    excess_loss: float
    """Measured before the current generation is loaded, since both take much memory."""
    catalog: Catalog | None = None

    @classmethod
    def run(cls, timeline: Timeline, catalog: Catalog | None = None) -> Self:
        learned = fit_signals_until(timeline, len(timeline), catalog)
        with ThreadPoolExecutor(cores()) as threads:  # One ranker takes only one core.
            unseen = threads.map(partial(_rank_unseen, timeline.engine), learned.values())
            fit_rankers(timeline, learned)
        held_out = _hold_out(timeline.engine, learned, unseen)
        del learned  # Its memory is needed for ALS.
        return cls(timeline, held_out, excess_loss(timeline), catalog)

    @classmethod
    def of(
        cls, timeline: Timeline, learned: dict[str, TrainingSet], catalog: Catalog | None = None
    ) -> Self:
        """For an engine that is fitted already."""
        unseen = (_rank_unseen(timeline.engine, each) for each in learned.values())
        held_out = _hold_out(timeline.engine, learned, unseen)
        return cls(timeline, held_out, excess_loss(timeline), catalog)

    @property
    def engine(self) -> Engine:
        return self.timeline.engine

    def event_keys(self, cases: Cases) -> Keys:
        """Hashes each event's time, item and previous item, which are the same at every refit."""
        events, histories = self.timeline.events_at(cases.positions), self.timeline.histories
        has_before = events > histories.offsets[cases.users]
        before = np.where(has_before, histories.item[events - 1], np.uint64(0))
        time = histories.time[events].astype(np.uint64)
        return (before * ODD + histories.item[events]) * ODD + time

    def record(self) -> State:
        """The ranks by event. The generation stores them, so the next refit can compare its own."""
        record: State = {}
        for placement, (cases, ranks) in self.held_out.items():
            keys_name, ranks_name = record_names(placement)
            record[keys_name], record[ranks_name] = self.event_keys(cases), ranks
        return record


def _newest(cases: Cases) -> Bools:
    first = cases.instants[int(len(cases) * (1 - HELD_OUT))] if len(cases) else 0
    return np.greater_equal(cases.instants, first)


def _rank_unseen(engine: Engine, learned: TrainingSet) -> Ints:
    """The ranks of the newest examples, under a ranker that is fitted without them."""
    examples, newest = learned.examples, _newest(learned.cases)
    ranker = fit_ranker(examples.where(~newest), learned.blend, engine.settings.seed)
    return answer_ranks(ranker.weights, examples.where(newest))


def _hold_out(
    engine: Engine, learned: dict[str, TrainingSet], unseen: Iterable[Ints]
) -> dict[str, HeldOut]:
    """The engine's own ranker has seen these events, so it counts only if it does worse."""
    held_out = {}
    for (placement, (cases, blend, examples)), ranks in zip(learned.items(), unseen, strict=True):
        own = engine.scorers[placement].ranker.over(blend.features, blend.user_features)
        both = ranks, answer_ranks(own.weights, examples.where(newest := _newest(cases)))
        held_out[placement] = HeldOut(cases[newest], min(both, key=lambda at: ndcg(at, K).sum()))
    return held_out


def record_names(placement: str) -> tuple[str, str]:
    """The stored names of a placement's event keys and ranks."""
    suffix = "" if placement == "for-you" else f":{placement}"
    return f"marks{suffix}", f"ranks{suffix}"


def longest_norm(engine: Engine) -> float:
    factors = engine.signals.factors.fitted.factors
    return float(np.linalg.norm(factors.astype(np.float64), axis=1).max(initial=0))


def excess_loss(timeline: Timeline) -> float:
    """How far the ALS loss of the engine's item factors lies above that after one more iteration.

    Fitted factors have almost nothing left to gain. Ones in the wrong rows, at the wrong scale or
    from other data have much, and no earlier generation is needed to tell.
    """
    settings, fitted = timeline.engine.settings, timeline.engine.signals.factors.fitted
    if not longest_norm(timeline.engine):
        return 0.0
    als_trainer = timeline.als_trainer()
    als_trainer.load(len(timeline))
    als_trainer.fold_in(fitted.factors, fitted.diagonal)
    items = np.ascontiguousarray(fitted.factors[:, : settings.factors])
    loss = als_trainer.loss(items)
    return loss / als_trainer.loss(als_trainer.fit(1, items)) - 1
