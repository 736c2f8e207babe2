"""The served generation, scored only on events that the scored model had not seen."""

from dataclasses import dataclass

import numpy as np

from headrace.arrays import Ints
from headrace.engine import Engine
from headrace.training.cases import Cases
from headrace.training.recipe import LONGEST_TAIL
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.metrics import MISSED
from headrace_batch.gate.candidate import QUERY, Candidate, Record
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
    record: Record | None

    def past_was_rewritten(self, timeline: Timeline) -> bool:
        """Whether much was added to, or taken from, the time that it was fitted to."""
        now = stored_until(timeline, self.newest)
        return abs(now - self.events) > _REWRITTEN_SHARE * self.events

    def face(self, trial: Candidate) -> tuple[Ints, Timeline]:
        """Its rank for each of the trial's cases, or `UNSCORED`, and a copy that is up to date.

        Events newer than all it knows are replayed through it. For older ones its own trial stands.
        """
        own, today = self.engine.settings, trial.engine.settings
        ranks = np.full(len(trial.cases), UNSCORED, np.int32)
        same_repeats = own.repeats == today.repeats
        if self.record and same_repeats and own.repeat_after_days == today.repeat_after_days:
            marks = trial.record().marks
            _, here, there = np.intersect1d(marks, self.record.marks, return_indices=True)
            ranks[here] = self.record.ranks[there]

        # These settings say what is to be predicted, so both sides must share them.
        shared = {"weights", "rating_scale", "repeats", "repeat_after_days"}
        settings = own.model_copy(update=today.model_dump(include=shared))
        engine = Engine.from_state(self.engine.state(), settings)
        timeline = trial.timeline.through(engine)
        unseen = int(timeline.times.searchsorted(self.newest, "right"))
        timeline.position = max(unseen, len(timeline) - 2 * LONGEST_TAIL)
        engine.describe_items(trial.catalog)
        (cases,) = (trial.cases.instants >= timeline.position).nonzero()
        asked = Cases.at(timeline, trial.cases.positions[cases])
        for case, answer, lists in zip(
            cases, asked.answers, asked.lists(timeline, QUERY), strict=True
        ):
            (hits,) = (lists.rows[0, : lists.lengths[0]] == answer).nonzero()
            ranks[case] = hits[0] if len(hits) else MISSED
        timeline.advance(len(timeline))
        return ranks, timeline
