"""The tuned baselines that Headrace is held against. Each hides the items that it would hide."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import pairwise, product

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Floats, Ints, Longs, owners, rows_between
from headrace.data.histories import RECENT, SECOND
from headrace.data.orders import order_starts
from headrace.data.profile import CART, PURCHASE, VISIT
from headrace.kernels.jit import inline, no_alloc
from headrace.models.als import ALS
from headrace.models.als.fold_in import eigenbasis, fold_in, fold_in_scratch
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline, Timeline
from headrace_batch.evaluation.metrics import MISSED, gains, spread
from headrace_batch.evaluation.protocol import DAY, HOUR, MOST_REFITS, Run

HALF_LIVES = (600, HOUR, 6 * HOUR, DAY, 7 * DAY, 60 * DAY, 400 * DAY)
"""In seconds."""
PRIORS = (0.01, 0.1, 1, 5, 25)
"""The weight of an item's share of the trend, beside its votes."""
MEMORIES = (3, 10, 60)
"""The half-life of co-visitation's pairs, in half-lives of the trend."""
SALES_PRIORS, ORDER_HALF_LIVES, DAMPINGS = (
    (0.3, 3, 15, 100, 500),
    (30 * DAY, 400 * DAY),
    (0, 0.5, 1),
)
ALPHAS, RIDGES = (3.0, 40.0), (20.0, 200.0)

_STEPS, _CONTEXT, _CONTEXT_DECAY, _SMOOTHING = 5, 10, 0.7, 3.0
# Pairs this many half-lives older than the first case are too faint to be worth counting.
_HORIZON = 16
_VIEWS_A_SALE, _NEWEST_ORDERS, _TUNING_CASES = 32, 300, 1_000
_FACTORS, _ITERATIONS, _SCORES_AT_ONCE = 64, 10, 4_000_000

Votes = Iterator[tuple[Ints, Doubles]]
"""By case: items, which may repeat, and an amount for each."""


Factors = Callable[[int, float, float], tuple[Floats, Floats]]
"""`fitted_factors` for one timeline."""


class Baselines:
    """Runs them for any placement, which then share the fits of ALS at the `refits` instants."""

    def __init__(self, timeline: LocalTimeline, k: int, refits: list[int]) -> None:
        self._timeline, self._k, self._refits = timeline, k, refits
        fits = len(ALPHAS) * len(RIDGES) + MOST_REFITS
        self._factors = lru_cache(fits)(partial(fitted_factors, timeline))

    def runs(self, cases: Cases, placement: str = "for-you") -> dict[str, Run]:
        """Each by its name, at the settings that do best on `cases`."""
        timeline, k = self._timeline, self._k
        half_life, top = best_trending(timeline, cases, k)
        pairs = (
            run for at in MEMORIES for run in covisitation(timeline, cases, half_life, top, at)
        )
        runs = {
            "co-visitation": _best(pairs, cases),
            "trending": Run(top, np.ones(len(cases), np.bool_), {"half_life_seconds": half_life}),
            "fold-in": self._fold_in(cases),
        }
        if placement != "for-you":
            runs |= [best_counting(timeline, cases, k, placement)]
        return runs

    def _fold_in(self, cases: Cases) -> Run:
        """Settings compete over all cases on the first refit; the winner gets the later refits."""
        timeline, k, (first, *later) = self._timeline, self._k, self._refits
        fold = partial(fold_in_run, timeline, self._factors, k)
        grid = product(ALPHAS, RIDGES)
        best = _best((fold(cases, first, alpha, ridge) for alpha, ridge in grid), cases)
        bounds = cases.instants.searchsorted([*later, len(timeline)])
        for refit, (start, stop) in zip(later, pairwise(bounds), strict=True):
            run = fold(cases[start:stop], refit, **best.settings)
            best.lists[start:stop], best.cold[start:stop] = run.lists, run.cold
        best.lists[best.cold] = trending(timeline, cases, k, np.inf)[best.cold]
        return best


def _best(runs: Iterable[Run], cases: Cases) -> Run:
    return max(runs, key=lambda run: gains(run.lists, cases.answers).sum())


def _half_lives(timeline: Timeline) -> Iterable[float]:
    span = max(int(timeline.times[-1] - timeline.times[0]), 1) / SECOND
    # The events of a log with no times are a microsecond apart.
    return HALF_LIVES if span > HOUR else [span / 4**step for step in range(6)]


def best_trending(
    timeline: Timeline, cases: Cases, k: int, placement: str = "for-you"
) -> tuple[float, Ints]:
    """The half-life that does best on `cases`, and its lists."""
    runs = ((life, trending(timeline, cases, k, life, placement)) for life in _half_lives(timeline))
    return max(runs, key=lambda run: gains(run[1], cases.answers).sum())


def trending(
    timeline: Timeline, cases: Cases, k: int, half_life: float, placement: str = "for-you"
) -> Ints:
    """(cases, k) item rows by decayed count, then `MISSED`. The timeline does not move."""
    trend, lister = (
        DecayedCounts(timeline, half_life, placement),
        Lister(timeline, cases, k, placement),
    )
    for case, instant in enumerate(cases.instants.tolist()):
        trend.advance(instant)
        lister.fill(case, trend.counts)
    return lister.lists


class DecayedCounts:
    """log2 of each item's sum of 2^(time / half-life), which no span of time can overflow.

    For a shop's placements it is what sells: other events than carts and purchases count little.
    """

    def __init__(self, timeline: Timeline, half_life: float, placement: str = "for-you") -> None:
        self._amounts: Doubles = (timeline.times - timeline.times[0]) / (half_life * SECOND)
        if placement != "for-you":
            events = timeline.events_at(np.arange(len(timeline)))
            sold = np.isin(timeline.encoded.kind[events], (CART, PURCHASE))
            self._amounts += sold * math.log2(_VIEWS_A_SALE)
        self.counts, self.total = np.full(len(timeline.engine.items), -np.inf), -math.inf
        self._rows, self._position = timeline.items_at(slice(None)), 0

    def advance(self, stop: int) -> None:
        part, self._position = slice(self._position, stop), stop
        self.total = add_counts(self.counts, self._rows[part], self._amounts[part], self.total)


class Lister:
    """Turns scores into lists, hiding from each user the items that the engine would hide."""

    def __init__(
        self, timeline: Timeline, cases: Cases, k: int, placement: str = "for-you"
    ) -> None:
        self.lists, self._cases = np.full((len(cases), k), MISSED, np.int32), cases
        repeats = timeline.engine.settings.repeats or placement == "next-purchase"
        hides = (cases.events.weight < 0) | (cases.events.kind == VISIT) if repeats else True
        self._hidden_rows = np.where(hides, cases.events.row, MISSED).astype(np.int32)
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
    length, least = 0, -math.inf
    for index in range(len(scores)):
        if scores[index] > least and not hidden[items[index]]:
            length = min(length + 1, len(best))
            place = length - 1
            while place and scores[best[place - 1]] < scores[index]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = index
            if length == len(best):
                least = scores[best[length - 1]]
    for place in range(length):
        best[place] = items[best[place]]
    for row in seen:
        if row >= 0:
            hidden[row] = False


def _on_top_of(
    trend: DecayedCounts, top: Ints, cases: Cases, votes: Votes, listers: dict[float, Lister]
) -> None:
    """Fills each prior's lists by an item's votes plus that prior times its share of the trend.

    Only an item with votes, or one of the trend's own `top` lists, can make a list.
    """
    size = len(trend.counts)
    places, items, sums = np.full(size, MISSED, np.int32), np.empty(size, np.int32), np.empty(size)
    for case, (voted, amounts) in enumerate(votes):
        trend.advance(cases.instants.item(case))
        count = _sum_votes(top[case], voted, amounts, places, items, sums)
        shares = np.exp2(trend.counts[items[:count]] - trend.total)
        for prior, lister in listers.items():
            lister.fill(case, sums[:count] + prior * shares, items[:count])


@no_alloc
def _sum_votes(
    top: Ints, voted: Ints, amounts: Doubles, places: Ints, items: Ints, sums: Doubles
) -> int:
    """Writes the distinct items of `top` and `voted` with their sums, and returns how many."""
    count = 0
    for index in range(-len(top), len(voted)):
        item = top[index] if index < 0 else voted[index]
        if item >= 0 and places[item] < 0:
            places[item], items[count], sums[count] = count, item, 0.0
            count += 1
        if index >= 0:
            sums[places[item]] += amounts[index]
    for place in range(count):
        places[items[place]] = MISSED
    return count


def best_counting(timeline: LocalTimeline, cases: Cases, k: int, placement: str) -> tuple[str, Run]:
    """A shop placement's baseline and its name. Settings compete on a sample of the cases."""
    sample = cases[spread(len(cases), _TUNING_CASES)]
    selling, sample_top = best_trending(timeline, sample, k, placement)
    vote: Callable[..., Votes]
    if placement == "next-purchase":
        name, vote = "own items", own_items
        grid = [{"half_life_seconds": life} for life in _half_lives(timeline)]
    else:
        name, vote = "shared orders", shared_orders
        choices = product(ORDER_HALF_LIVES, DAMPINGS)
        grid = [{"half_life_seconds": life, "damping": damping} for life, damping in choices]

    def run(some: Cases, top: Ints, chosen: dict[str, float]) -> Run:
        listers = {prior: Lister(timeline, some, k, placement) for prior in SALES_PRIORS}
        trend = DecayedCounts(timeline, selling, placement)
        _on_top_of(trend, top, some, vote(timeline, some, **chosen), listers)
        cold, chosen = some.starts == some.stops, chosen | {"sales_half_life_seconds": selling}
        return _best((Run(listers[p].lists, cold, chosen | {"prior": p}) for p in listers), some)

    best = max(grid, key=lambda at: gains(run(sample, sample_top, at).lists, sample.answers).sum())
    return name, run(cases, trending(timeline, cases, k, selling, placement), best)


def own_items(timeline: LocalTimeline, cases: Cases, half_life_seconds: float) -> Votes:
    """Each of the user's events votes for its item with its decayed weight."""
    events, times = cases.events, timeline.times[cases.instants - 1]
    for start, stop, now in zip(cases.starts, cases.stops, times, strict=True):
        own = np.arange(max(start, stop - RECENT), stop)
        own = own[(events.weight[own] > 0) & (events.row[own] >= 0)]
        ages = (now - events.time[own]) / (half_life_seconds * SECOND)
        yield events.row[own], events.weight[own] * np.exp2(-ages)


def shared_orders(
    timeline: LocalTimeline, cases: Cases, half_life_seconds: float, damping: float
) -> Votes:
    """Each item of the cart shares a vote among its newest orders, by decay / size^damping.

    An order gives its part to every item that it held by then.
    """
    orders = order_starts(timeline.histories)[timeline.order]
    bought = np.flatnonzero(orders >= 0)
    lines, first = np.unique(orders[bought] << 32 | timeline.items_at(bought), return_index=True)
    orders, positions, items = lines >> 32, bought[first], timeline.items_at(bought[first])
    starts, stops = orders.searchsorted(orders), orders.searchsorted(orders, "right")
    by_item = np.argsort(keys := items.astype(np.int64) << 32 | positions)
    keys = keys[by_item]
    for start, stop, instant in zip(cases.starts, cases.stops, cases.instants, strict=True):
        cart = cases.events.row[start:stop].astype(np.int64) << 32
        oldest, newest = keys.searchsorted([cart, cart | instant])
        own, by_source = rows_between(np.maximum(oldest, newest - _NEWEST_ORDERS), newest)
        own, source = by_item[own], owners(by_source)
        others, by_order = rows_between(starts[own], stops[own])
        known = positions[others] < instant
        order = owners(by_order)[known]
        ages = (timeline.times[instant - 1] - timeline.times[positions[own]]) / SECOND
        weights = np.exp2(-ages / half_life_seconds) / np.bincount(order) ** damping
        yield items[others[known]], (weights / (np.bincount(source, weights) + 1)[source])[order]


def covisitation(
    timeline: LocalTimeline, cases: Cases, half_life: float, top: Ints, memory: float
) -> list[Run]:
    """A run for each prior. A vote is 0.7^age * a pair's count / (its row's counts + 3)."""
    ages = (timeline.times - timeline.times[0]) / (half_life * memory * SECOND)
    first = int(ages.searchsorted(ages[cases.instants[0]] - _HORIZON))
    pairs, ends, slots, amounts = _pairs_from(timeline, ages, first)
    bounds = pairs.searchsorted(np.arange(len(timeline.engine.items) + 1) << 32)
    partners, counts = pairs.astype(np.int32), np.full(len(pairs), -np.inf)
    liked = np.flatnonzero((cases.events.weight > 0) & (cases.events.row >= 0))
    starts, stops = liked.searchsorted(cases.starts), liked.searchsorted(cases.stops)

    def votes() -> Votes:
        counted = 0
        for start, stop, instant in zip(starts, stops, cases.instants, strict=True):
            new, counted = slice(counted, ends[instant - first]), ends[instant - first]
            add_counts(counts, slots[new], amounts[new], 0.0)
            context = cases.events.row[liked[max(start, stop - _CONTEXT) : stop]][::-1]
            found, by_age = rows_between(bounds[context], bounds[context + 1])
            known = counts[found] > -np.inf  # A pair that is yet to come has a slot already.
            found, age = found[known], owners(by_age)[known]
            decayed = np.exp2(counts[found] - ages[instant - 1])
            totals = np.bincount(age, decayed) + _SMOOTHING
            yield (
                partners[found],
                decayed * (_CONTEXT_DECAY ** np.arange(len(totals)) / totals)[age],
            )

    listers = {prior: Lister(timeline, cases, top.shape[1]) for prior in PRIORS}
    _on_top_of(DecayedCounts(timeline, half_life), top, cases, votes(), listers)
    chosen = {"half_life_seconds": half_life, "pair_half_life_seconds": memory * half_life}
    return [Run(listers[p].lists, starts == stops, chosen | {"prior": p}) for p in listers]


def _pairs_from(
    timeline: LocalTimeline, ages: Doubles, first: int
) -> tuple[Longs, Longs, Ints, Doubles]:
    """The pairs, as source << 32 | target, and what the events from position `first` on add.

    The first n of them add `amounts[:ends[n]]` at `slots[:ends[n]]`: 1 / steps to the pair of an
    earlier item and the event's, and half of that to the reverse.
    """
    offsets, events = timeline.histories.offsets, timeline.order[first:]
    liked = np.sort(timeline.order)
    place = np.cumsum(np.bincount(liked, minlength=offsets[-1] + 1)) - 1
    user_start = np.repeat(liked.searchsorted(offsets[:-1]), np.diff(offsets))
    depths = np.minimum(place[events] - user_start[events], _STEPS)
    event, back = np.nonzero(np.arange(_STEPS) < depths[:, None])
    rows, later = timeline.encoded.row[liked].astype(np.int64), place[events][event]
    source, target = rows[later - back - 1], rows[later]
    keys = np.column_stack([source << 32 | target, target << 32 | source]).ravel()
    amounts = (ages[first:][event] - np.log2(back + 1.0))[:, None] - [0, 1]
    pairs, slots = np.unique(keys, return_inverse=True)
    return pairs, np.append(0, 2 * depths.cumsum()), slots.astype(np.int32), amounts.ravel()


def fitted_factors(
    timeline: LocalTimeline, refit: int, alpha: float, regularization: float
) -> tuple[Floats, Floats]:
    """Item factors from the events before position `refit`, and the diagonal to fold in with."""
    matrix = timeline.matrix_before(refit)
    matrix.data[:] = 1
    als = ALS(_FACTORS, alpha, regularization, iterations=_ITERATIONS).fit(matrix)
    factors, eigenvalues = eigenbasis(als.item_factors)
    return factors, eigenvalues + np.float32(regularization)


def fold_in_run(
    timeline: LocalTimeline,
    fitted: Factors,
    k: int,
    cases: Cases,
    refit: int,
    alpha: float,
    regularization: float,
) -> Run:
    """Against the factors of one refit. A cold user's list is left empty."""
    factors, diagonal = fitted(refit, alpha, regularization)
    users, cold = np.zeros((len(cases), _FACTORS), np.float32), np.ones(len(cases), np.bool_)
    scratch, encoded = fold_in_scratch(_FACTORS), cases.events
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
