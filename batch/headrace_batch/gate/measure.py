"""Takes the measurements that the gate's rules read."""

import numpy as np
from msgspec.structs import replace

from headrace.arrays import Doubles, Ints, Longs
from headrace.engine import Engine
from headrace.store.generations.manifest import Comparison, GateScores, Pair
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.baselines import best_trending, trending
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in
from headrace_batch.gate.candidate import QUERY, Candidate, K
from headrace_batch.gate.counts import counted_under
from headrace_batch.gate.incumbent import UNSCORED, Incumbent


def longest_norm(engine: Engine) -> float:
    factors = engine.signals.factors.fitted.factors
    return float(np.linalg.norm(factors.astype(np.float64), axis=1).max(initial=0))


def excess_loss(timeline: Timeline) -> float:
    """How far the ALS loss of the engine's item factors lies above that after one more iteration.

    Fitted factors have almost nothing left to gain. Ones in the wrong rows, at the wrong scale or
    from other data have much, and no earlier generation is needed to tell.
    """
    settings, taste = timeline.engine.settings, timeline.engine.signals.factors.fitted
    if not longest_norm(timeline.engine):
        return 0.0
    als_trainer = timeline.als_trainer()
    als_trainer.load(len(timeline))
    als_trainer.fold_in(taste.factors, taste.diagonal)
    items = np.ascontiguousarray(taste.factors[:, : settings.factors])
    loss = als_trainer.loss(items)
    return loss / als_trainer.loss(als_trainer.fit(1, items)) - 1


FEWEST_EVENTS = 500
FEWEST_USERS = 20
_TUNING_EVENTS = 300
_TRENDING_EVENTS = 2_000
_COVERAGE_LISTS = 1_000


def score(trial: Candidate, incumbent: Incumbent | None) -> GateScores:
    ours = ndcg(trial.ranks, K)
    # Factors that were never fitted have not collapsed.
    has_factors = trial.engine.fitted_items > 0
    their_norm = longest_norm(incumbent.engine) if incumbent and has_factors else None
    scores = GateScores(
        events=len(ours),
        ndcg=float(ours.mean()) if len(ours) else 0.0,
        excess_loss=excess_loss(trial.timeline),
        longest_norm=Pair(longest_norm(trial.engine), their_norm),
    )
    if incumbent:
        counted = counted_under(trial.timeline, incumbent.engine.settings)
        scores = replace(scores, counted=Pair(trial.timeline.older + len(trial.timeline), counted))
    if not _enough(trial.cases.users):
        return scores
    scores = replace(scores, trending=_against_trending(trial, ours))
    if not incumbent:
        return replace(scores, coverage=Pair(_coverage(trial.timeline, trial), None))
    ranks, timeline = incumbent.face(trial)
    both = ranks != UNSCORED
    return replace(
        scores,
        current=_compare(ours[both], ranks[both], trial.cases.users[both]),
        coverage=Pair(_coverage(trial.timeline, trial), _coverage(timeline, trial)),
        past_rewritten=incumbent.past_was_rewritten(timeline),
    )


def _enough(users: Longs) -> bool:
    return len(users) >= FEWEST_EVENTS and len(np.unique(users)) >= FEWEST_USERS


def _compare(ours: Doubles, their_ranks: Ints, users: Longs) -> Comparison | None:
    if not _enough(users):
        return None
    theirs = ndcg(their_ranks, K)
    gain = Bootstrap(users).mean(ours - theirs)
    return Comparison(len(users), float(ours.mean()), float(theirs.mean()), gain.low, gain.high)


def _against_trending(trial: Candidate, ours: Doubles) -> Comparison | None:
    """Trending scans the catalogue for each event, so it gets a sample of them."""
    tuning, chosen = (_spread(len(ours), most) for most in (_TUNING_EVENTS, _TRENDING_EVENTS))
    half_life, _ = best_trending(trial.timeline, trial.cases[tuning], K)
    cases = trial.cases[chosen]
    lists = trending(trial.timeline, cases, K, half_life)
    return _compare(ours[chosen], ranks_in(lists, cases.answers), cases.users)


def _coverage(timeline: Timeline, trial: Candidate) -> int:
    """How many distinct items the engine lists, as of now, for the trial's users."""
    users = np.unique(trial.cases.users)
    listed: set[int] = set()
    for user in users[_spread(len(users), _COVERAGE_LISTS)].tolist():
        events = timeline.encoded.of_users(np.array([user]))
        lists = timeline.engine.rank(events, QUERY, int(timeline.times[-1]))
        listed.update(lists.rows[0, : lists.lengths[0]].tolist())
    return len(listed)


def _spread(count: int, most: int) -> Longs:
    """At most `most` evenly spaced numbers below `count`."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)
