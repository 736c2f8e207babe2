"""Takes purged events back out of the live counts. The next refit does so exactly."""

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.data.counts import (
    BORN_CLOCK,
    BORN_TIME,
    HALF_LIVES,
    LEADING_SPEEDS,
    WEIGHT,
    ItemCounts,
    log_counts,
)
from headrace.data.updates import SECOND
from headrace.signals.covisitation import Covisits
from headrace.signals.live import Live

_FAINT = 2.0**-60
_TREND_OF_COUNT = [2, 4, 3, 4]
"""For each of a pair's counts, the trend that decays most like it."""
_BLOCK = 65_536


def unlearn(live: Live, rows: Ints, times: Longs) -> None:
    """Each row loses one person, who first met it at the given time. Unknown rows are skipped."""
    trend, known = live.trend, rows >= 0
    items, which, lost = np.unique(rows[known], return_inverse=True, return_counts=True)
    ages = trend.clock[0] - _clock_at(trend, times[known] / SECOND)
    kept = np.ones((len(trend.items), len(HALF_LIVES)), np.float32)
    trend.people[items] = np.maximum(trend.people[items] - lost, 0)
    for speed, half_life in enumerate(HALF_LIVES):
        before = np.exp2(log_counts(trend, speed)[items]).clip(_FAINT)
        after = before - np.bincount(which, np.exp2(-ages / half_life), len(items))
        after[trend.people[items] == 0] = 0
        trend.items[items, speed] = np.log2(after.clip(_FAINT)) + trend.clock[0] / half_life
        kept[items, speed] = after.clip(0) / before
    trend.pending[items, :, WEIGHT] = 0
    trend.items[items[trend.people[items] == 0]] = 0
    _sort_leaders(trend)
    _scale_pairs(live.covisits, kept[:, _TREND_OF_COUNT])


def _clock_at(trend: ItemCounts, seconds: Doubles) -> Doubles:
    """About where the clock stood at those times, judged by when items had their first events."""
    born = trend.items[trend.items[:, BORN_CLOCK] > 0]
    times = np.append(np.sort(born[:, BORN_TIME]), trend.clock[1])
    return np.interp(seconds, times, np.append(np.sort(born[:, BORN_CLOCK]), trend.clock[0]))


def _sort_leaders(trend: ItemCounts) -> None:
    for index, speed in enumerate(LEADING_SPEEDS):
        counts = log_counts(trend, speed)
        best = np.argsort(-counts, kind="stable")[: trend.leaders.shape[1]]
        count = trend.leader_counts[index] = np.count_nonzero(counts[best] > np.log2(2 * _FAINT))
        trend.leaders[index, :count] = best[:count]


def _scale_pairs(covisits: Covisits, kept: Floats) -> None:
    """A pair keeps as much of each count as its partner keeps of its trend."""
    changed = kept.min(axis=1) < 1
    for first in range(0, len(kept), _BLOCK):
        rows, slots = np.nonzero(changed[covisits.partners[first : first + _BLOCK]])
        rows += first
        lost = covisits.counts[rows, :, slots] * (1 - kept[covisits.partners[rows, slots]])
        covisits.counts[rows, :, slots] -= lost
        totals = covisits.rows[:, : lost.shape[1]]
        np.subtract.at(totals, rows, lost)
        totals[rows] = totals[rows].clip(0)
