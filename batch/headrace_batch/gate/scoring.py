"""Takes the measurements that the gate's rules read."""

import numpy as np
from msgspec.structs import replace

from headrace.arrays import Doubles, Ints, Longs
from headrace.model.timeline import Timeline
from headrace.store.scores import Comparison, Pair, Scores
from headrace_batch.evaluation.baselines import best_trending, trending
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in
from headrace_batch.gate.census import counted_under
from headrace_batch.gate.factors import excess_loss, longest_norm
from headrace_batch.gate.incumbent import UNSCORED, Incumbent
from headrace_batch.gate.trial import QUERY, K, Trial

FEWEST_EVENTS = 500
FEWEST_USERS = 20
_TUNING_EVENTS = 300
_TRENDING_EVENTS = 2_000
_COVERAGE_LISTS = 1_000


def score(trial: Trial, incumbent: Incumbent | None) -> Scores:
    ours = ndcg(trial.ranks, K)
    # Factors that were never fitted have not collapsed.
    has_factors = trial.engine.fitted_items > 0
    their_norm = longest_norm(incumbent.engine) if incumbent and has_factors else None
    scores = Scores(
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


def _against_trending(trial: Trial, ours: Doubles) -> Comparison | None:
    """Trending scans the catalogue for each event, so it gets a sample of them."""
    tuning, chosen = (_spread(len(ours), most) for most in (_TUNING_EVENTS, _TRENDING_EVENTS))
    half_life, _ = best_trending(trial.replay, trial.cases[tuning], K)
    cases = trial.cases[chosen]
    lists = trending(trial.replay, cases, K, half_life)
    return _compare(ours[chosen], ranks_in(lists, cases.answers), cases.users)


def _coverage(replay: Timeline, trial: Trial) -> int:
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
