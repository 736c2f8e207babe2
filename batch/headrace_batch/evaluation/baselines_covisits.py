"""The co-visitation baseline: decayed counts of items seen close together, plus trending."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints, Longs
from headrace.kernels import lean
from headrace.model.replay import Replay
from headrace_batch.evaluation.baselines import Lister, Trend, add_counts, mean_ndcg
from headrace_batch.evaluation.cases import Cases
from headrace_batch.evaluation.metrics import MISSED
from headrace_batch.evaluation.protocol import Run, Track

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
    """Item i's partners are `partners[starts[i]:starts[i + 1]]`; counts are as in `Trend`."""

    starts: Longs
    partners: Ints
    counts: Doubles


def best_covisitation(
    replay: Replay, cases: Cases, half_life: float, trending: Ints, track: Track
) -> Run:
    """`trending` holds the lists of the trending baseline at `half_life`."""
    runs = [
        run
        for memory in track("Co-visitation", MEMORIES)
        for run in covisitation(replay, cases, half_life, trending, memory)
    ]
    return max(runs, key=lambda run: mean_ndcg(run.lists, cases))


def covisitation(
    replay: Replay, cases: Cases, half_life: float, trending: Ints, memory: float
) -> list[Run]:
    """A run for each prior. Only a partner or a trending item can make a list."""
    trend, liked = Trend(replay, half_life), np.sort(replay.order)
    ages, rows = trend.ages / memory, replay.past.row[liked]
    first = int(ages.searchsorted(ages[cases.instants[0]] - _HORIZON))
    pairs, ends, slots, amounts = _pairs_from(replay, liked, ages, first)
    listers = [Lister(replay, cases, trending.shape[1]) for _ in PRIORS]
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
    replay: Replay, liked: Longs, ages: Doubles, first: int
) -> tuple[Pairs, Longs, Ints, Doubles]:
    """An empty table, and what the events from position `first` on add to it.

    The first n of them add `amounts[:ends[n]]` at `slots[:ends[n]]`: 1 / steps to the pair of an
    earlier item and the event's, and half of that to the reverse.
    """
    items, offsets, events = (
        len(replay.engine.items),
        replay.histories.offsets,
        replay.order[first:],
    )
    place = np.cumsum(np.bincount(liked, minlength=offsets[-1] + 1)) - 1
    user_start = np.repeat(liked.searchsorted(offsets[:-1]), np.diff(offsets))
    depths = np.minimum(place[events] - user_start[events], _STEPS)
    event, back = np.nonzero(np.arange(_STEPS) < depths[:, None])
    rows, later = replay.past.row[liked].astype(np.int64), place[events][event]
    source, target = rows[later - back - 1], rows[later]
    keys = np.column_stack([source * items + target, target * items + source]).ravel()
    amounts = (ages[first:][event] - np.log2(back + 1.0))[:, None] - [0, 1]
    distinct, slots = np.unique(keys, return_inverse=True)
    starts = distinct.searchsorted(np.arange(items + 1) * items)
    pairs = Pairs(starts, (distinct % items).astype(np.int32), np.full(len(distinct), -np.inf))
    return pairs, np.append(0, 2 * depths.cumsum()), slots.astype(np.int32), amounts.ravel()


@lean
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
