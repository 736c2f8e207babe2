"""Trending, and what every baseline shares: lists of the best items that a user may be shown."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Floats, Ints, Longs
from headrace.data.histories import SECOND
from headrace.kernels.jit import inline, no_alloc
from headrace.models.als import ALS
from headrace.models.als.fold_in import eigenbasis, fold_in, fold_in_scratch
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline, Timeline
from headrace_batch.evaluation.metrics import MISSED, ndcg, ranks_in
from headrace_batch.evaluation.protocol import DAY, HOUR, Run, Track

HALF_LIVES = (600, HOUR, 6 * HOUR, DAY, 7 * DAY, 60 * DAY, 400 * DAY)
"""In seconds."""


def mean_ndcg(lists: Ints, cases: Cases) -> float:
    return float(ndcg(ranks_in(lists, cases.answers), lists.shape[1]).mean())


def best_trending(timeline: Timeline, cases: Cases, k: int) -> tuple[float, Ints]:
    """The half-life that does best on `cases`, and its lists."""
    span = max(int(timeline.times[-1]) - timeline.first_time, 1) / SECOND
    # The events of a log with no times are a microsecond apart.
    half_lives = HALF_LIVES if span > HOUR else [span / 4**step for step in range(6)]
    runs = ((half_life, trending(timeline, cases, k, half_life)) for half_life in half_lives)
    return max(runs, key=lambda run: mean_ndcg(run[1], cases))


def trending(timeline: Timeline, cases: Cases, k: int, half_life: float) -> Ints:
    """(cases, k) item rows by decayed count, then `MISSED`. The timeline does not move."""
    trend, lister = ItemCounts(timeline, half_life), Lister(timeline, cases, k)
    for case, instant in enumerate(cases.instants.tolist()):
        trend.advance(instant)
        lister.fill(case, trend.counts)
    return lister.lists


class ItemCounts:
    """log2 of each item's sum of 2^(time / half-life), which no span of time can overflow."""

    def __init__(self, timeline: Timeline, half_life: float) -> None:
        self.ages: Doubles = (timeline.times - timeline.times[0]) / (half_life * SECOND)
        self.counts = timeline.older_counts(half_life * SECOND)
        self.total = float(np.logaddexp2.reduce(self.counts)) if timeline.older else -math.inf
        self._rows, self._position = timeline.items_at(slice(None)), 0

    def advance(self, stop: int) -> None:
        part, self._position = slice(self._position, stop), stop
        self.total = add_counts(self.counts, self._rows[part], self.ages[part], self.total)


class Lister:
    """Turns scores into lists, hiding from each user the items that the engine would hide."""

    def __init__(self, timeline: Timeline, cases: Cases, k: int) -> None:
        self.lists = np.full((len(cases), k), MISSED, np.int32)
        encoded, self._cases = timeline.encoded, cases
        hides = encoded.weight < 0 if timeline.engine.settings.repeats else True
        self._hidden_rows = np.where(hides, encoded.row, MISSED).astype(np.int32)
        self._hidden = np.zeros(len(timeline.engine.items), np.bool_)
        self._every_item = np.arange(len(self._hidden), dtype=np.int32)

    def fill(self, case: int, scores: Array, items: Ints | None = None) -> None:
        """`scores` are for the distinct `items`, or by row. Minus infinity is never listed."""
        seen = self._hidden_rows[self._cases.starts[case] : self._cases.stops[case]]
        items = self._every_item if items is None else items
        _list_best(scores, items, seen, self._hidden, self.lists[case])


@inline
def log_sum(left: float, right: float) -> float:
    """log2(2^left + 2^right), for a finite `right`."""
    return max(left, right) + math.log2(1 + 2.0 ** -abs(left - right))


@no_alloc
def add_counts(counts: Doubles, places: Ints | Longs, amounts: Doubles, total: float) -> float:
    """Adds in logarithms, and returns the new total."""
    for index, place in enumerate(places):
        counts[place] = log_sum(counts[place], amounts[index])
        total = log_sum(total, amounts[index])
    return total


@no_alloc
def _list_best(
    scores: Doubles | Floats, items: Ints, seen: Ints, hidden: Bools, best: Ints
) -> None:
    for row in seen:
        if row >= 0:
            hidden[row] = True
    length, bar = 0, -math.inf
    for index in range(len(scores)):
        if scores[index] > bar and not hidden[items[index]]:
            length = min(length + 1, len(best))
            place = length - 1
            while place and scores[best[place - 1]] < scores[index]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = index
            if length == len(best):
                bar = scores[best[length - 1]]
    for place in range(length):
        best[place] = items[best[place]]
    for row in seen:
        if row >= 0:
            hidden[row] = False


MEMORIES = (3, 10, 60)
"""The pairs' half-life, in half-lives of the trend."""
PRIORS = (0.01, 0.1, 1, 5, 25)
"""The weight of an item's share of the trend."""

_STEPS = 5
_CONTEXT, _CONTEXT_DECAY = 10, 0.7
_SMOOTHING = 3.0
# Pairs this many half-lives older than the first case are too faint to be worth counting.
_HORIZON = 16


class Pairs(NamedTuple):
    """Item i's partners are `partners[starts[i]:starts[i + 1]]`; counts are as in `ItemCounts`."""

    starts: Longs
    partners: Ints
    counts: Doubles


def best_covisitation(
    timeline: LocalTimeline, cases: Cases, half_life: float, trending: Ints, track: Track
) -> Run:
    """`trending` holds the lists of the trending baseline at `half_life`."""
    runs = [
        run
        for memory in track("Co-visitation", MEMORIES)
        for run in covisitation(timeline, cases, half_life, trending, memory)
    ]
    return max(runs, key=lambda run: mean_ndcg(run.lists, cases))


def covisitation(
    timeline: LocalTimeline, cases: Cases, half_life: float, trending: Ints, memory: float
) -> list[Run]:
    """A run for each prior. Only a partner or a trending item can make a list."""
    trend, liked = ItemCounts(timeline, half_life), np.sort(timeline.order)
    ages, rows = trend.ages / memory, timeline.encoded.row[liked]
    first = int(ages.searchsorted(ages[cases.instants[0]] - _HORIZON))
    pairs, ends, slots, amounts = _pairs_from(timeline, liked, ages, first)
    listers = [Lister(timeline, cases, trending.shape[1]) for _ in PRIORS]
    starts, stops = liked.searchsorted(cases.starts), liked.searchsorted(cases.stops)
    size, counted = len(trend.counts), 0
    places, items, votes = np.full(size, MISSED, np.int32), np.empty(size, np.int32), np.empty(size)
    for case, instant in enumerate(cases.instants.tolist()):
        trend.advance(instant)
        new, counted = slice(counted, ends[instant - first]), ends[instant - first]
        add_counts(pairs.counts, slots[new], amounts[new], 0.0)
        context = rows[max(starts[case], stops[case] - _CONTEXT) : stops[case]]
        count = _vote(pairs, context, ages[instant - 1], trending[case], places, items, votes)
        shares = np.exp2(trend.counts[items[:count]] - trend.total)
        for prior, lister in zip(PRIORS, listers, strict=True):
            lister.fill(case, votes[:count] + prior * shares, items[:count])
    chosen = {"half_life_seconds": half_life, "pair_half_life_seconds": memory * half_life}
    return [
        Run(lister.lists, starts == stops, chosen | {"prior": prior})
        for prior, lister in zip(PRIORS, listers, strict=True)
    ]


def _pairs_from(
    timeline: LocalTimeline, liked: Longs, ages: Doubles, first: int
) -> tuple[Pairs, Longs, Ints, Doubles]:
    """An empty table, and what the events from position `first` on add to it.

    The first n of them add `amounts[:ends[n]]` at `slots[:ends[n]]`: 1 / steps to the pair of an
    earlier item and the event's, and half of that to the reverse.
    """
    items, offsets, events = (
        len(timeline.engine.items),
        timeline.histories.offsets,
        timeline.order[first:],
    )
    place = np.cumsum(np.bincount(liked, minlength=offsets[-1] + 1)) - 1
    user_start = np.repeat(liked.searchsorted(offsets[:-1]), np.diff(offsets))
    depths = np.minimum(place[events] - user_start[events], _STEPS)
    event, back = np.nonzero(np.arange(_STEPS) < depths[:, None])
    rows, later = timeline.encoded.row[liked].astype(np.int64), place[events][event]
    source, target = rows[later - back - 1], rows[later]
    keys = np.column_stack([source * items + target, target * items + source]).ravel()
    amounts = (ages[first:][event] - np.log2(back + 1.0))[:, None] - [0, 1]
    distinct, slots = np.unique(keys, return_inverse=True)
    starts = distinct.searchsorted(np.arange(items + 1) * items)
    pairs = Pairs(starts, (distinct % items).astype(np.int32), np.full(len(distinct), -np.inf))
    return pairs, np.append(0, 2 * depths.cumsum()), slots.astype(np.int32), amounts.ravel()


@no_alloc
def _vote(
    pairs: Pairs,
    context: Ints,
    now: float,
    trending: Ints,
    places: Ints,
    items: Ints,
    votes: Doubles,
) -> int:
    """Lists candidates, each with the sum of 0.7^age * count / (the row's counts + 3)."""
    count = 0
    for item in trending:
        if item >= 0:
            places[item], items[count], votes[count] = count, item, 0.0
            count += 1
    for age in range(len(context)):
        source = context[len(context) - 1 - age]
        row, total = range(pairs.starts[source], pairs.starts[source + 1]), _SMOOTHING
        for slot in row:
            if pairs.counts[slot] > -np.inf:
                total += 2.0 ** (pairs.counts[slot] - now)
        share = _CONTEXT_DECAY**age / total
        for slot in row:
            # A pair that is yet to come has a slot already.
            if pairs.counts[slot] > -np.inf:
                item = pairs.partners[slot]
                if places[item] < 0:
                    places[item], items[count], votes[count] = count, item, 0.0
                    count += 1
                votes[places[item]] += share * 2.0 ** (pairs.counts[slot] - now)
    for place in range(count):
        places[items[place]] = MISSED
    return count


ALPHAS, RIDGES = (3.0, 40.0), (20.0, 200.0)

_FACTORS, _ITERATIONS = 64, 10
_SCORES_AT_ONCE = 4_000_000


def best_fold_in(
    timeline: LocalTimeline, cases: Cases, k: int, periods: list[slice], track: Track
) -> Run:
    """Settings compete over all cases on the first refit; the winner gets the later refits."""
    popular = trending(timeline, cases, k, np.inf)
    grid = track("Fold-in, choosing settings", list(product(ALPHAS, RIDGES)))
    runs = (fold_in_run(timeline, cases, k, alpha, ridge) for alpha, ridge in grid)
    best = max(runs, key=lambda run: mean_ndcg(run.lists, cases))
    for period in track("Fold-in, refitting", periods[1:]):
        run = fold_in_run(timeline, cases[period], k, **best.settings)
        best.lists[period], best.cold[period] = run.lists, run.cold
    best.lists[best.cold] = popular[best.cold]
    return best


def fold_in_run(
    timeline: LocalTimeline, cases: Cases, k: int, alpha: float, regularization: float
) -> Run:
    """Against factors fitted before the first case. A cold user's list is left empty."""
    matrix = timeline.matrix_before(int(cases.instants[0]))
    matrix.data[:] = 1
    als = ALS(_FACTORS, alpha, regularization, iterations=_ITERATIONS).fit(matrix)
    factors, eigenvalues = eigenbasis(als.item_factors)
    diagonal = eigenvalues + np.float32(regularization)
    users, cold = np.zeros((len(cases), _FACTORS), np.float32), np.ones(len(cases), np.bool_)
    scratch, encoded = fold_in_scratch(_FACTORS), timeline.encoded
    for case, (start, stop) in enumerate(zip(cases.starts, cases.stops, strict=True)):
        rows = encoded.row[start:stop]
        rows = np.unique(rows[(encoded.weight[start:stop] > 0) & (rows < len(factors))])
        if len(rows):
            boosts: Floats = np.full(len(rows), alpha, np.float32)
            fold_in(factors, diagonal, rows, boosts, len(rows), scratch, users[case])
            cold[case] = False

    lister, warm = Lister(timeline, cases, k), np.flatnonzero(~cold)
    for block in np.array_split(warm, len(warm) * len(factors) // _SCORES_AT_ONCE + 1):
        for case, scores in zip(block.tolist(), users[block] @ factors.T, strict=True):
            lister.fill(case, scores)
    return Run(lister.lists, cold, {"alpha": alpha, "regularization": regularization})
