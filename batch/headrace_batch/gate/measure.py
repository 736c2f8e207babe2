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
    return float(np.linalg.norm(engine.taste.factors.astype(np.float64), axis=1).max(initial=0))


def excess_loss(replay: Timeline) -> float:
    """How far the ALS loss of the engine's item factors lies above that after one more iteration.

    Fitted factors have almost nothing left to gain. Ones in the wrong rows, at the wrong scale or
    from other data have much, and no earlier generation is needed to tell.
    """
    settings, taste = replay.engine.settings, replay.engine.taste
    if not longest_norm(replay.engine):
        return 0.0
    factoring = replay.factoring()
    factoring.load(len(replay))
    factoring.fold_in(taste.factors, taste.diagonal)
    items = np.ascontiguousarray(taste.factors[:, : settings.factors])
    loss = factoring.loss(items)
    return loss / factoring.loss(factoring.fit(1, items)) - 1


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
        excess_loss=excess_loss(trial.replay),
        longest_norm=Pair(longest_norm(trial.engine), their_norm),
    )
    if incumbent:
        counted = counted_under(trial.replay, incumbent.engine.settings)
        scores = replace(scores, counted=Pair(trial.replay.older + len(trial.replay), counted))
    if not _enough(trial.cases.users):
        return scores
    scores = replace(scores, trending=_against_trending(trial, ours))
    if not incumbent:
        return replace(scores, coverage=Pair(_coverage(trial.replay, trial), None))
    ranks, replay = incumbent.face(trial)
    both = ranks != UNSCORED
    return replace(
        scores,
        current=_compare(ours[both], ranks[both], trial.cases.users[both]),
        coverage=Pair(_coverage(trial.replay, trial), _coverage(replay, trial)),
        past_rewritten=incumbent.past_was_rewritten(replay),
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
    half_life, _ = best_trending(trial.replay, trial.cases[tuning], K)
    cases = trial.cases[chosen]
    lists = trending(trial.replay, cases, K, half_life)
    return _compare(ours[chosen], ranks_in(lists, cases.answers), cases.users)


def _coverage(replay: Timeline, trial: Candidate) -> int:
    """How many distinct items the engine lists, as of now, for the trial's users."""
    users = np.unique(trial.cases.users)
    listed: set[int] = set()
    for user in users[_spread(len(users), _COVERAGE_LISTS)].tolist():
        span = replay.histories.offsets[user : user + 2]
        lists = replay.engine.rank(replay.past, span, QUERY, int(replay.times[-1]))
        listed.update(lists.rows[0, : lists.lengths[0]].tolist())
    return len(listed)


def _spread(count: int, most: int) -> Longs:
    """At most `most` evenly spaced numbers below `count`."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)
