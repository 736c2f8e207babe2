"""What the ranker is told about a user and about each of their candidates."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Single
from headrace.kernels import inline, lean
from headrace.model.covisits import FAST, SLOW, decay_since
from headrace.model.lessons import SECOND, VISIT_GAP
from headrace.model.live import Live
from headrace.model.neighbours import DEPTH, READINGS, VOTES, Neighbours
from headrace.model.profile import PROFILED, Profile
from headrace.model.sequence import affinity, context_vector
from headrace.model.simd import LANES, broadcast, load, maximum, pointer, store, transpose
from headrace.model.taste import Taste, dot
from headrace.model.trend import BORN_CLOCK, BORN_TIME, LAST_TIME, SLOWEST, SPEEDS, log_count

ITEM_FEATURES = (
    *READINGS,
    "votes",
    "norm",
    "age_in_events",
    "age_in_seconds",
    "idle_seconds",
    # The ranker sees the logarithms of those above.
    *(f"trend_{speed}" for speed in range(SPEEDS)),
    "sgd_visit",
    "sgd_taste",
    "taste_dot",
    "visit_dot",
    "taste_cosine",
    "visit_cosine",
    "liked_before",
    "new_since_last_visit",
    "popularity_unlike_user",
    "age_unlike_user",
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
_USER_NORM, _USER_POPULARITY, _USER_AGE = map(
    USER_FEATURES.index, ("taste_norm", "popularity", "item_age")
)
_FEATURES, _USER_FEATURES = len(ITEM_FEATURES), len(USER_FEATURES)
_FAINTEST_READING = 3e-4
_FAINTEST_TREND = -6.0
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
def rough_log2(number: Single) -> Single:
    """Within 0.09 of log2, read off the float's own bits."""
    return np.float32(np.float32(number).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@lean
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
        popularity += share * max(log_count(trend, row, SLOWEST), _FAINTEST_TREND)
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


@lean
def describe_items(
    live: Live,
    taste: Taste,
    neighbours: Neighbours,
    visitor: Visitor,
    user: Floats,
    last_visit: float,
    rows: Ints,
    tiles: Floats,
) -> None:
    """Writes `ITEM_FEATURES` for `rows`, which fill whole vectors."""
    trend, sequence, profile = live.trend, live.sequence, visitor.profile
    seconds, rank = visitor.now / SECOND, len(taste.diagonal)
    visit, _ = context_vector(sequence, profile.rows[: visitor.liked], 0)
    lasting, _ = context_vector(sequence, profile.rows[: min(visitor.liked, DEPTH)], 1)
    for first in range(0, len(rows), LANES):
        out = tiles[first // LANES]
        for lane in range(LANES):
            sums = load(neighbours.sums, neighbours.places[rows[first + lane]] * LANES)
            store(out, lane * LANES, sums + broadcast(_FAINTEST_READING))
        transpose(out, 0)

        for lane in range(LANES):
            row = rows[first + lane] & _NOT_NEGATIVE
            born, fitted = trend.items[row, BORN_TIME], row < len(taste.factors)
            out[_NORM, lane] = taste.norms[row] if fitted else 0
            out[_AGE, lane] = trend.clock[0] - trend.items[row, BORN_CLOCK] + 10
            out[_AGE + 1, lane] = max(seconds - born, 0) + 60
            out[_AGE + 2, lane] = max(seconds - trend.items[row, LAST_TIME], 0) + 10
            for speed in range(SPEEDS):
                out[_TREND + speed, lane] = max(log_count(trend, row, speed), _FAINTEST_TREND)
            out[_SGD, lane] = affinity(sequence, row, 0, visit)
            out[_SGD + 1, lane] = affinity(sequence, row, 1, lasting)
            for which in range(2):
                score = dot(taste.factors, row * rank, visitor.folded, which * rank, rank * fitted)
                out[_DOT + which, lane] = score
            out[_LIKED, lane] = (
                10 / (10 + profile.places[row]) if profile.marks[row] & PROFILED else 0
            )
            out[_NEW, lane] = born > last_visit
        _derive(out, user, visitor.norms)


@inline
def _derive(out: Floats, user: Floats, norms: tuple[Single, Single]) -> None:
    """The features that follow from others, a vector of candidates at a time."""
    lengths = load(out, _NORM * LANES)
    for which in range(2):
        scale = lengths * broadcast(norms[which]) + broadcast(1e-9)
        store(out, (_COSINE + which) * LANES, load(out, (_DOT + which) * LANES) / scale)
    store(out, _NORM * LANES, lengths + broadcast(0.01))
    store(out, VOTES * LANES, load(out, VOTES * LANES) + broadcast(10 * _FAINTEST_READING))
    flat = pointer(out, 0)
    for index in range(_TREND * LANES):
        flat[index] = rough_log2(flat[index])
    for unlike, (feature, usual) in enumerate(
        ((_TREND + SLOWEST, user[_USER_POPULARITY]), (_AGE + 1, user[_USER_AGE]))
    ):
        apart = (load(out, feature * LANES) - broadcast(usual)) * broadcast(user[0])
        store(out, (_UNLIKE + unlike) * LANES, maximum(apart, broadcast(0) - apart))
