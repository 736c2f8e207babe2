"""What counts as clearly worse. Every rule uses today's data, so a fault ends with its cause."""

from collections.abc import Iterator

from headrace.store.generations.manifest import Comparison, GateScores, Verdict
from headrace_batch.gate.candidate import Candidate, K
from headrace_batch.gate.incumbent import Incumbent
from headrace_batch.gate.measure import FEWEST_EVENTS, FEWEST_USERS, score

TOLERANCE = 0.05
WIDE_TOLERANCE = 0.2
"""After a large import of older events the new factors lag far more than the incumbent's do."""
MOST_EXCESS_LOSS = 0.1
LEAST_SHARE = 0.5
"""The least share to keep of the current generation's coverage, and of the events it counts."""
COLLAPSED_NORM = 1e-3


def judge(candidate: Candidate, incumbent: Incumbent | None) -> Verdict:
    scores = score(candidate, incumbent)
    found = (*faults(scores), *_lost_scale(candidate, incumbent))
    return Verdict(scores, found, tuple(_notes(scores, bool(incumbent))))


def _lost_scale(candidate: Candidate, incumbent: Incumbent | None) -> Iterator[str]:
    """Scores cannot show a missing scale, since the new settings define a like for both sides."""
    scale = incumbent.engine.settings.rating_scale if incumbent else None
    if scale and not candidate.engine.settings.rating_scale:
        yield (
            f"it has no `rating_scale`, so it takes low ratings for likes; the current "
            f"generation's is {scale[0]:g} to {scale[1]:g}"
        )


def faults(scores: GateScores) -> Iterator[str]:
    current, trending = scores.current, scores.trending
    tolerance = WIDE_TOLERANCE if scores.past_rewritten else TOLERANCE
    for placement, each in scores.by_placement().items():
        if each.current and _clearly_worse(each.current, tolerance):
            yield _loss(each.current, "the current generation", placement)
    if trending and _clearly_worse(trending, TOLERANCE) and not _as_good_as_current(scores):
        yield _loss(trending, "trending")
    improves = current and current.low > 0
    if (listed := scores.coverage) and listed.below(LEAST_SHARE) and not improves:
        yield (
            f"its lists hold {listed.ours:,.0f} distinct items, "
            f"and the current generation's hold {listed.current:,.0f}"
        )
    if scores.excess_loss > MOST_EXCESS_LOSS:
        yield (
            f"its factors do not fit the histories: their loss is {scores.excess_loss:.0%} above "
            "that after one more ALS iteration"
        )
    norm = scores.longest_norm
    if trending and norm.ours < COLLAPSED_NORM and norm.below(0.01) and not improves:
        yield (
            f"its factors have collapsed: the longest has norm {norm.ours:.1g}, and the current "
            f"generation's {norm.current:.2g}; check `regularization` and `alpha`"
        )
    counted = scores.counted
    if counted and counted.below(LEAST_SHARE) and (counted.current or 0) >= FEWEST_EVENTS:
        yield (
            f"it learns from {counted.ours:,.0f} events, and the current generation's weights "
            f"count {counted.current:,.0f}; check `weights` and `rating_scale`"
        )


def _clearly_worse(comparison: Comparison, tolerance: float) -> bool:
    return comparison.high < 0 and comparison.ours < (1 - tolerance) * comparison.theirs


def _as_good_as_current(scores: GateScores) -> bool:
    """If so, keeping the current generation would not mend a loss to trending."""
    return bool(scores.current and scores.current.high >= 0)


def _loss(comparison: Comparison, other: str, placement: str = "for-you") -> str:
    loss = 1 - comparison.ours / comparison.theirs
    return (
        f"the NDCG@{K} of {placement} on {comparison.events:,} recent events is "
        f"{comparison.ours:.4f}, {loss:.0%} below the {comparison.theirs:.4f} of {other}"
    )


def _notes(scores: GateScores, has_incumbent: bool) -> Iterator[str]:
    if (
        scores.trending
        and _clearly_worse(scores.trending, TOLERANCE)
        and _as_good_as_current(scores)
    ):
        yield f"{_loss(scores.trending, 'trending')}, but the current generation does no better"
    if not scores.trending:
        yield (
            f"too little data to judge its lists: that takes {FEWEST_EVENTS} held-out events from "
            f"{FEWEST_USERS} users, and there are {scores.events:,} events"
        )
    elif has_incumbent:
        for placement, each in scores.by_placement().items():
            if not each.current:
                yield f"too little data to compare {placement} with the current generation's"
    if scores.past_rewritten:
        yield f"older events were added or removed, so a loss of {WIDE_TOLERANCE:.0%} is allowed"
