"""A refit's engine, and how its recipe did on recent events that the scored model had not seen."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Ints, Keys, Longs
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.training.cases import Cases
from headrace.training.examples import TrainingSet, answer_ranks
from headrace.training.ranker import fit_ranker
from headrace.training.recipe import fit_until
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.metrics import ndcg

K = 10
QUERY = Query(K, unverified=True)
"""A trial's ranks come from the ranker's examples, and its rivals get the same items."""
HELD_OUT = 1 / 3
"""The share of the ranker's examples, the newest, that the recipe is scored on."""

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Record(NamedTuple):
    """A trial's results by event. It is kept with the generation, for the next refit to beat."""

    marks: Keys
    ranks: Ints


@dataclass(frozen=True, slots=True)
class Candidate:
    timeline: Timeline
    """Its engine is the one to promote, as `fit` gives it but with no catalogue in use."""
    cases: Cases
    ranks: Ints
    catalog: Catalog | None = None

    @classmethod
    def run(cls, timeline: Timeline, catalog: Catalog | None = None) -> Self:
        return cls.of(timeline, fit_until(timeline, len(timeline), catalog)["for-you"], catalog)

    @classmethod
    def of(cls, timeline: Timeline, learned: TrainingSet, catalog: Catalog | None = None) -> Self:
        (cases, blend, examples), engine = learned, timeline.engine
        first = cases.instants[int(len(cases) * (1 - HELD_OUT))] if len(cases) else 0
        is_held_out = cases.instants >= first
        held_out, own = examples.where(is_held_out), engine.scorers["for-you"].ranker
        unseen = fit_ranker(examples.where(~is_held_out), blend, engine.settings.seed)
        rankers = unseen.weights, own.over(blend.features, blend.user_features).weights
        # The engine's own ranker has seen these events, so it counts only if it still does worse.
        ranks = min((answer_ranks(ranker, held_out) for ranker in rankers), key=_total)
        return cls(timeline, cases[is_held_out], ranks, catalog)

    @property
    def engine(self) -> Engine:
        return self.timeline.engine

    @property
    def events(self) -> Longs:
        """Each case's row in the histories."""
        return self.timeline.events_at(self.cases.positions)

    def record(self) -> Record:
        """A mark knows an event again by its time, its item and its user's item before it."""
        histories, events = self.timeline.histories, self.events
        before = np.where(events > self.cases.starts, histories.item[events - 1], np.uint64(0))
        time = histories.time[events].astype(np.uint64)
        return Record((before * _ODD + histories.item[events]) * _ODD + time, self.ranks)


def _total(ranks: Ints) -> float:
    return float(ndcg(ranks, K).sum())
