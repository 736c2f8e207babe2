"""Trending, and what every baseline shares: lists of the best items that a user may be shown."""

import math

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Floats, Ints, Longs
from headrace.kernels import inline, lean
from headrace.model.lessons import SECOND
from headrace.model.timeline import Timeline
from headrace_batch.evaluation.cases import Cases
from headrace_batch.evaluation.metrics import MISSED, ndcg, ranks_in

HOUR, DAY = 3600, 86_400
HALF_LIVES = (600, HOUR, 6 * HOUR, DAY, 7 * DAY, 60 * DAY, 400 * DAY)
"""In seconds."""


def mean_ndcg(lists: Ints, cases: Cases) -> float:
    return float(ndcg(ranks_in(lists, cases.answers), lists.shape[1]).mean())


def best_trending(replay: Timeline, cases: Cases, k: int) -> tuple[float, Ints]:
    """The half-life that does best on `cases`, and its lists."""
    span = max(int(replay.times[-1]) - replay.first_time, 1) / SECOND
    # The events of a log with no times are a microsecond apart.
    half_lives = HALF_LIVES if span > HOUR else [span / 4**step for step in range(6)]
    runs = ((half_life, trending(replay, cases, k, half_life)) for half_life in half_lives)
    return max(runs, key=lambda run: mean_ndcg(run[1], cases))


def trending(replay: Timeline, cases: Cases, k: int, half_life: float) -> Ints:
    """(cases, k) item rows by decayed count, then `MISSED`. The replay does not move."""
    trend, lister = Trend(replay, half_life), Lister(replay, cases, k)
    for case, instant in enumerate(cases.instants.tolist()):
        trend.advance(instant)
        lister.fill(case, trend.counts)
    return lister.lists


class Trend:
    """log2 of each item's sum of 2^(time / half-life), which no span of time can overflow."""

    def __init__(self, replay: Timeline, half_life: float) -> None:
        self.ages: Doubles = (replay.times - replay.times[0]) / (half_life * SECOND)
        self.counts = replay.older_counts(half_life * SECOND)
        self.total = float(np.logaddexp2.reduce(self.counts)) if replay.older else -math.inf
        self._rows, self._position = replay.items_at(slice(None)), 0

    def advance(self, stop: int) -> None:
        part, self._position = slice(self._position, stop), stop
        self.total = add_counts(self.counts, self._rows[part], self.ages[part], self.total)


class Lister:
    """Turns scores into lists, hiding from each user the items that the engine would hide."""

    def __init__(self, replay: Timeline, cases: Cases, k: int) -> None:
        self.lists = np.full((len(cases), k), MISSED, np.int32)
        past, self._cases = replay.past, cases
        hides = past.weight < 0 if replay.engine.settings.repeats else True
        self._hidden_rows = np.where(hides, past.row, MISSED).astype(np.int32)
        self._hidden = np.zeros(len(replay.engine.items), np.bool_)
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


@lean
def add_counts(counts: Doubles, places: Ints | Longs, amounts: Doubles, total: float) -> float:
    """Adds in logarithms, and returns the new total."""
    for index, place in enumerate(places):
        counts[place] = log_sum(counts[place], amounts[index])
        total = log_sum(total, amounts[index])
    return total


@lean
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
