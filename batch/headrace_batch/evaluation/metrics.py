"""Scores from ranks, and confidence intervals that resample whole users."""

from dataclasses import dataclass

import numpy as np

from headrace.arrays import Array, Doubles, Ints, Longs

MISSED = -1
RESAMPLES = 1000
_TAILS = (1 - 0.95) / 2, (1 + 0.95) / 2
FEWEST_USERS = 5
"""Fewer users than this give an unbounded interval."""


def ranks_in(lists: Ints, answers: Ints) -> Ints:
    """Where each answer stands in its row of `lists`, from 0; `MISSED` if nowhere."""
    found = lists == answers[:, None]
    return np.where(found.any(axis=1), found.argmax(axis=1), MISSED).astype(np.int32)


def ndcg(ranks: Ints, k: int) -> Doubles:
    """By case: 1 / log2(2 + rank) for an answer in the first `k`, else 0."""
    return np.where((ranks >= 0) & (ranks < k), 1 / np.log2(2.0 + ranks.clip(0)), 0.0)


def gains(lists: Ints, answers: Ints) -> Doubles:
    """Each list's NDCG."""
    return ndcg(ranks_in(lists, answers), lists.shape[1])


def reciprocal_rank(ranks: Ints) -> Doubles:
    return np.where(ranks >= 0, 1 / (1.0 + ranks.clip(0)), 0.0)


def recall(lists: Ints, wanted: Ints) -> Doubles:
    """By case: the share of its row of `wanted` that its list holds. Rows end in `MISSED`."""
    found = [(ranks_in(lists, column) >= 0) & (column >= 0) for column in wanted.T]
    return np.asarray(np.sum(found, axis=0) / (wanted >= 0).sum(axis=1))


def spread(count: int, most: int) -> Longs:
    """At most `most` evenly spaced numbers below `count`."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


@dataclass(frozen=True, slots=True)
class Interval:
    value: float
    low: float
    high: float


class Bootstrap:
    """Percentile intervals for means over cases. One user's cases are drawn together.

    Every call uses the same draws, so comparisons are paired.
    """

    def __init__(self, users: Array) -> None:
        """`users` has a label for each of one or more cases."""
        labels, self._user = np.unique(users, return_inverse=True)
        self.users = count = len(labels)
        self._draws = np.empty((RESAMPLES, count), np.float32)
        random = np.random.default_rng(0)
        for draw in self._draws:
            draw[:] = np.bincount(random.integers(count, size=count), minlength=count)
        self._cases = self._sums(np.ones(len(users)))

    def mean(self, values: Array) -> Interval:
        """Given `ours - theirs`, this is the paired difference."""
        return self._interval(values.mean(), self._sums(values) / self._cases)

    def root_mean_square(self, errors: Array) -> Interval:
        mean = self.mean(np.square(errors))
        low = mean.low**0.5 if mean.low >= 0 else mean.low
        return Interval(mean.value**0.5, low, mean.high**0.5)

    def ratio(self, above: Array, below: Array) -> Interval:
        """sum(above) / sum(below), where 0 / 0 is 0."""
        drawn = _quotient(self._sums(above), self._sums(below))
        return self._interval(float(_quotient(above.sum(), below.sum())), drawn)

    def lift(self, ours: Array, theirs: Array) -> Interval:
        """mean(ours) / mean(theirs) - 1; infinite where only `theirs` is all zeros."""
        return self.ratio(ours - theirs, theirs)

    def _sums(self, values: Array) -> Array:
        return self._draws @ np.bincount(self._user, values).astype(np.float32)

    def _interval(self, value: float, drawn: Array) -> Interval:
        if self.users < FEWEST_USERS:
            return Interval(float(value), -np.inf, np.inf)
        return Interval(float(value), *np.quantile(drawn, _TAILS, method="nearest").tolist())


def _quotient(above: Array, below: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(above == 0, 0.0, above / below)
