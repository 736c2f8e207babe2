"""Takes the measurements that the gate's rules read."""

import numpy as np
from msgspec.structs import astuple, replace

from headrace.arrays import Ints, Longs
from headrace.store.generations.manifest import Comparison, GateScores, Pair, PlacementScores
from headrace.training.timeline import Timeline
from headrace_batch.evaluation.baselines import best_trending, trending
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in, spread
from headrace_batch.gate.candidate import QUERY, Candidate, HeldOut, K, longest_norm
from headrace_batch.gate.counts import counted_under
from headrace_batch.gate.incumbent import UNSCORED, Incumbent

FEWEST_EVENTS = 500
FEWEST_USERS = 20
_TUNING_EVENTS = 300
_TRENDING_EVENTS = 2_000
_COVERAGE_LISTS = 1_000


def score(candidate: Candidate, incumbent: Incumbent | None) -> GateScores:
    timeline, for_you = candidate.timeline, candidate.held_out["for-you"]
    judged = [name for name, each in candidate.held_out.items() if _enough(each.cases.users)]
    ranks, replayed = incumbent.ranks_for(candidate) if incumbent and judged else ({}, None)
    placements = {name: _scores(each, ranks.get(name)) for name, each in candidate.held_out.items()}
    # Factors that were never fitted have not collapsed.
    has_factors = candidate.engine.fitted_items > 0
    their_norm = longest_norm(incumbent.engine) if incumbent and has_factors else None
    scores = GateScores(
        *astuple(placements.pop("for-you")),
        placements=placements,
        excess_loss=candidate.excess_loss,
        longest_norm=Pair(longest_norm(candidate.engine), their_norm),
        past_rewritten=bool(incumbent and replayed and incumbent.past_was_rewritten(replayed)),
    )
    if incumbent:
        counted = sum(timeline.each(counted_under, incumbent.engine.settings))
        scores = replace(scores, counted=Pair(len(timeline), counted))
    if "for-you" not in judged:
        return scores
    users = np.unique(for_you.cases.users)
    coverage = Pair(_coverage(timeline, users), _coverage(replayed, users) if replayed else None)
    return replace(scores, trending=_against_trending(timeline, for_you), coverage=coverage)


def _scores(held_out: HeldOut, theirs: Ints | None) -> PlacementScores:
    (cases, ours), current = held_out, None
    if theirs is not None:
        both = theirs != UNSCORED
        current = _compare(ours[both], theirs[both], cases.users[both])
    return PlacementScores(len(ours), float(ndcg(ours, K).sum()) / max(len(ours), 1), current)


def _enough(users: Longs) -> bool:
    return len(users) >= FEWEST_EVENTS and len(np.unique(users)) >= FEWEST_USERS


def _compare(our_ranks: Ints, their_ranks: Ints, users: Longs) -> Comparison | None:
    if not _enough(users):
        return None
    ours, theirs = ndcg(our_ranks, K), ndcg(their_ranks, K)
    gain = Bootstrap(users).mean(ours - theirs)
    return Comparison(len(users), float(ours.mean()), float(theirs.mean()), gain.low, gain.high)


def _against_trending(timeline: Timeline, held_out: HeldOut) -> Comparison | None:
    """Trending scans the catalogue for each event, so it gets a sample of them."""
    cases, ranks = held_out
    tuning, chosen = (spread(len(cases), most) for most in (_TUNING_EVENTS, _TRENDING_EVENTS))
    half_life, _ = best_trending(timeline, cases[tuning], K)
    lists = trending(timeline, cases[chosen], K, half_life)
    return _compare(ranks[chosen], ranks_in(lists, cases.answers[chosen]), cases.users[chosen])


def _coverage(timeline: Timeline, users: Longs) -> int:
    """How many distinct items the engine lists for those users, as of now."""
    events = timeline.encoded.of_users(users[spread(len(users), _COVERAGE_LISTS)])
    lists = timeline.engine.rank(events, QUERY, int(timeline.times[-1]))
    return len(np.unique(lists.rows[lists.filled()]))
