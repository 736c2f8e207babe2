"""The served generation, scored only on events that the scored model had not seen."""

from dataclasses import dataclass

import numpy as np

from headrace.arrays import Ints
from headrace.engine import Engine
from headrace.signals.shared.tables import State
from headrace.training.cases import Cases
from headrace.training.thinning import LONGEST_TAIL
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.metrics import ranks_in
from headrace_batch.evaluation.protocol import engine_runs
from headrace_batch.gate.candidate import QUERY, Candidate, record_names
from headrace_batch.gate.counts import stored_until

UNSCORED = -2
_REWRITTEN_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Incumbent:
    engine: Engine
    """As it was promoted, under the settings it was fitted with."""
    events: int
    newest: int
    """The time of the newest event that it was fitted to."""
    record: State
    """From `Candidate.record`. It may lack any placement."""

    def past_was_rewritten(self, timeline: Timeline) -> bool:
        """Whether many events were added or removed in the period that it was fitted to."""
        return abs(self._backfilled(timeline)) > _REWRITTEN_SHARE * self.events

    def _backfilled(self, timeline: Timeline) -> int:
        """How many more events that period has now than it had at the fit."""
        return sum(timeline.each(stored_until, self.newest)) - self.events

    def ranks_for(self, candidate: Candidate) -> tuple[dict[str, Ints], Timeline]:
        """Its rank for each held-out case, or `UNSCORED`, and a timeline played to the end.

        The ranks that its own refit recorded are reused. Events that it has not seen are replayed
        through it: newer ones, and older ones that came late, as in a backfill. Call this only
        once, because it changes the engine in place. A copy could take gigabytes.
        """
        # These settings say what is to be predicted, so both sides must share them.
        shared = {"weights", "rating_scale", "repeats", "repeat_after_days"}
        today, engine = candidate.engine.settings.model_dump(include=shared), self.engine
        if today != engine.settings.model_dump(include=shared):
            engine = Engine.from_state(engine.state(), engine.settings.model_copy(update=today))
        engine.use_groups(candidate.catalog)
        timeline = candidate.timeline.through(engine)
        newer = int(timeline.times.searchsorted(self.newest, "right"))
        # It goes back far enough to learn a backfill that ends at its newest event.
        start = newer - max(self._backfilled(timeline), 0)
        timeline.position = max(start, len(timeline) - 2 * LONGEST_TAIL, 0)
        engine.describe_items(candidate.catalog)
        ranks, replayed, new = {}, {}, {}
        for name, (cases, _) in candidate.held_out.items():
            ranks[name], rows = self._recorded(candidate, name), timeline.events_at(cases.positions)
            came_late = timeline.histories.fresh[rows] & (ranks[name] == UNSCORED)
            unseen = came_late | (cases.instants >= newer)
            replayed[name] = unseen & (cases.instants >= timeline.position)
            new[name] = Cases.at(timeline, cases.positions[replayed[name]], name)
        for name, run in engine_runs(timeline, new, QUERY).items():
            ranks[name][replayed[name]] = ranks_in(run.lists, new[name].answers)
        timeline.advance(len(timeline))
        return ranks, timeline

    def _recorded(self, candidate: Candidate, placement: str) -> Ints:
        own, today = self.engine.settings, candidate.engine.settings
        cases, (keys, recorded) = candidate.held_out[placement].cases, record_names(placement)
        ranks = np.full(len(cases), UNSCORED, np.int32)
        same_task = (own.repeats, own.repeat_after_days) == (today.repeats, today.repeat_after_days)
        if same_task and keys in self.record:
            ours, theirs = candidate.event_keys(cases), self.record[keys]
            _, here, there = np.intersect1d(ours, theirs, return_indices=True)
            ranks[here] = self.record[recorded][there]
        return ranks
