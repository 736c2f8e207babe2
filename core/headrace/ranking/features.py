"""What the ranker is told about a user and about each of their candidates."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Single
from headrace.data.counts import (
    BORN_CLOCK,
    BORN_TIME,
    HALF_LIVES,
    LAST_TIME,
    SLOWEST,
    SPEEDS,
    log_count,
)
from headrace.data.profile import PROFILED, Profile
from headrace.data.updates import SECOND, VISIT_GAP
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    bits_as_number,
    broadcast,
    fma,
    load,
    maximum,
    pointer,
    store,
    total,
    transpose,
)
from headrace.signals.covisitation import DEPTH, FAST, READINGS, SLOW, Neighbours, decay_since
from headrace.signals.factors import ItemFactors, dot
from headrace.signals.live import Live
from headrace.signals.sgd import affinity, context_vector

ITEM_FEATURES = (
    # Two blocks of 16. Each is written a candidate at a time, and then transposed.
    *READINGS,
    "taste_cosine",
    "visit_cosine",
    "popularity_unlike_user",
    "age_unlike_user",
    "new_since_last_visit",
    *(f"trend_{speed}" for speed in range(SPEEDS)),
    "age_in_events",
    "age_in_seconds",
    "idle_seconds",
    "norm",
    "sgd_visit",
    "sgd_taste",
    "taste_dot",
    "visit_dot",
    "liked_before",
)
USER_FEATURES = (
    "is_known",
    "events",
    "idle_seconds",
    "last_pause",
    "visit_length",
    "since_last_visit",
    "last_weight",
    "last_fast_pairs",
    "last_slow_pairs",
    "taste_norm",
    "visit_norm",
    "popularity",
    "item_age",
)
_NORM, _AGE, _TREND, _SGD, _DOT, _COSINE, _LIKED, _NEW, _UNLIKE = map(
    ITEM_FEATURES.index,
    (
        *("norm", "age_in_events", "trend_0", "sgd_visit", "taste_dot", "taste_cosine"),
        *("liked_before", "new_since_last_visit", "popularity_unlike_user"),
    ),
)
_USER_POPULARITY, _USER_AGE = map(USER_FEATURES.index, ("popularity", "item_age"))
_USER_FEATURES, _READINGS = len(USER_FEATURES), len(READINGS)
FAINTEST_TREND, FAINTEST_READING = -6.0, 3e-4
_NOT_NEGATIVE = 2**31 - 1  # Spares each lookup by row the check for an index from the end.


class Visitor(NamedTuple):
    """The user in hand."""

    profile: Profile
    liked: int
    events: int
    now: int
    folded: Floats
    """Long-term taste and the present visit, as ALS vectors."""
    norms: tuple[Single, Single]


@inline
def rough_logs(numbers: Vector) -> Vector:
    """Within 0.09 of log2, read off the floats' own bits."""
    return fma(bits_as_number(numbers), broadcast(2.0**-23), broadcast(-127))


@inline
def rough_log2(number: Single) -> Single:
    return total(rough_logs(broadcast(number))) / np.float32(LANES)


@no_alloc
def describe_user(live: Live, visitor: Visitor, out: Floats) -> float:
    """Writes `USER_FEATURES`, and returns when the user's previous visit ended, in seconds."""
    trend, covisits, (profile, liked, events, now, _, norms) = live.trend, live.covisits, visitor
    for index in range(_USER_FEATURES):
        out[index] = 0
    if not liked:
        return np.inf
    times, last, visit = profile.times, profile.rows[0], 0
    while visit < liked and (times[visit - 1] if visit else now) - times[visit] <= VISIT_GAP:
        visit += 1
    last_visit = times[visit] / SECOND if visit < liked else -np.inf

    popularity = age = shares = 0.0
    share = 1.0
    for place, row in enumerate(profile.rows[: min(liked, 20)]):
        popularity += share * max(log_count(trend, row, SLOWEST), FAINTEST_TREND)
        age += share * rough_log2(max(times[place] / SECOND - trend.items[row, BORN_TIME], 0) + 60)
        shares += share
        share *= 0.85

    clock = trend.clock[0]
    in_logs = (
        2.0,
        float(events),
        1 + max(now - times[0], 0) / (60 * SECOND),
        1 + min((times[0] - times[1]) / SECOND, 1e8) if liked > 1 else 1e8,
        1.0 + visit,
        min(now / SECOND - last_visit, 1e9),
        1.0 + profile.weights[0],
        1 + covisits.rows[last, FAST] * decay_since(covisits, last, FAST, clock),
        1 + covisits.rows[last, SLOW] * decay_since(covisits, last, SLOW, clock),
        1.0 + 100 * norms[0],
        1.0 + 100 * norms[1],
    )
    for index, number in enumerate(in_logs):
        out[index] = rough_log2(number)
    out[_USER_POPULARITY], out[_USER_AGE] = popularity / shares, age / shares
    return float(last_visit)


@no_alloc
def describe_items(
    live: Live,
    taste: ItemFactors,
    stand_in: Doubles,
    neighbours: Neighbours,
    visitor: Visitor,
    user: Floats,
    last_visit: float,
    rows: Ints,
    tiles: Floats,
) -> None:
    """Writes `ITEM_FEATURES` for `rows`, which fill whole vectors.

    `stand_in` is the row of the trend for an item that has had no event.
    """
    trend, sequence, profile = live.trend, live.sequence, visitor.profile
    clock, seconds, rank = trend.clock[0], visitor.now / SECOND, len(taste.diagonal)
    visit, _ = context_vector(sequence, profile.rows[: visitor.liked], 0)
    lasting, _ = context_vector(sequence, profile.rows[: min(visitor.liked, DEPTH)], 1)
    for first in range(0, len(rows), LANES):
        out = pointer(tiles, first * tiles.shape[1])
        for lane in range(LANES):
            row = rows[first + lane] & _NOT_NEGATIVE
            store(out, lane * LANES, load(neighbours.sums, neighbours.places[row] * LANES))
            levels = pointer(trend.items, row * (LAST_TIME + 1))
            if levels[BORN_CLOCK] == 0:
                levels = pointer(stand_in, 0)
            own = pointer(out, (LANES + lane) * LANES - _TREND)
            for speed in range(SPEEDS):
                own[_TREND + speed] = levels[speed] - clock * (1 / HALF_LIVES[speed])
            own[_AGE] = clock - levels[BORN_CLOCK]
            own[_AGE + 1] = seconds - levels[BORN_TIME]
            own[_AGE + 2] = seconds - levels[LAST_TIME]
            own[_SGD] = affinity(sequence, row, 0, visit)
            own[_SGD + 1] = affinity(sequence, row, 1, lasting)
            own[_NORM] = own[_DOT] = own[_DOT + 1] = own[_LIKED] = 0
            if row < len(taste.factors):
                own[_NORM] = taste.norms[row]
                own[_DOT] = dot(taste.factors, row * rank, visitor.folded, 0, rank)
                own[_DOT + 1] = dot(taste.factors, row * rank, visitor.folded, rank, rank)
            if profile.marks[row] & PROFILED:
                own[_LIKED] = 10 / (10 + profile.places[row])
        transpose(out, 0)
        transpose(out, LANES * LANES)
        _derive(out, user, visitor.norms, np.float32(seconds - last_visit))


@inline
def _take_log(out: Pointer, feature: int, floor: float) -> None:
    """log2(floor + the feature), for a feature that should not be below 0."""
    values = maximum(load(out, feature * LANES), broadcast(0)) + broadcast(floor)
    store(out, feature * LANES, rough_logs(values))


@inline
def _derive(out: Pointer, user: Floats, norms: tuple[Single, Single], away: Single) -> None:
    """Finishes a tile, a vector of candidates at a time."""
    for which in range(2):
        scale = load(out, _NORM * LANES) * broadcast(norms[which]) + broadcast(1e-9)
        store(out, (_COSINE + which) * LANES, load(out, (_DOT + which) * LANES) / scale)
    for lane in range(LANES):
        out[_NEW * LANES + lane] = np.float32(out[(_AGE + 1) * LANES + lane] < away)
    for at in range(_TREND * LANES, _AGE * LANES, LANES):
        store(out, at, maximum(load(out, at), broadcast(FAINTEST_TREND)))
    for reading in range(_READINGS):
        _take_log(out, reading, FAINTEST_READING)
    for feature, floor in (
        (_AGE, 10.0),
        (_AGE + 1, 60.0),
        (_AGE + 2, 10.0),
        (_NORM, 0.01),
    ):
        _take_log(out, feature, floor)
    for unlike, (feature, usual) in enumerate(
        ((_TREND + SLOWEST, user[_USER_POPULARITY]), (_AGE + 1, user[_USER_AGE]))
    ):
        apart = (load(out, feature * LANES) - broadcast(usual)) * broadcast(user[0])
        store(out, (_UNLIKE + unlike) * LANES, maximum(apart, broadcast(0) - apart))
