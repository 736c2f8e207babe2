"""Gathers one user's candidates and describes each of them for the ranker."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Single
from headrace.kernels import inline, lean
from headrace.model.candidates import (
    Candidates,
    admit_best,
    admit_leaders,
    admit_nearest,
    admit_rest,
)
from headrace.model.covisits import FAST, SLOW, decay_since
from headrace.model.fold_in import fold_in, fold_in_scratch
from headrace.model.lessons import CONTEXT, SECOND, VISIT_GAP
from headrace.model.live import Live
from headrace.model.neighbours import (
    READINGS,
    Neighbours,
    clear_neighbours,
    empty_neighbours,
    gather_neighbours,
)
from headrace.model.profile import (
    DEPTH,
    HIDDEN,
    PROFILED,
    Past,
    Profile,
    clear_marks,
    empty_profile,
    read_profile,
)
from headrace.model.sequence import DECAY, affinity, context_vector
from headrace.model.simd import LANES, aligned_zeros, padded
from headrace.model.taste import Taste, dot
from headrace.model.trend import BORN_CLOCK, BORN_TIME, LAST_TIME, SPEEDS, log_count

ITEM_FEATURES = (
    *(f"trend_{speed}" for speed in range(SPEEDS)),
    "sequence",
    "taste_dot",
    "taste_cosine",
    "visit_dot",
    "visit_cosine",
    "liked_before",
    # The ranker sees the logarithms of these.
    "norm",
    "age_in_events",
    "age_in_seconds",
    "idle_seconds",
    *READINGS,
)
USER_FEATURES = (
    "is_known",
    "events",
    "idle_seconds",
    "last_pause",
    "visit_length",
    "last_weight",
    "last_fast_total",
    "last_slow_total",
    "taste_norm",
    "visit_norm",
)
_SEQUENCE, _FOLD_INS, _LIKED, _NORM, _READINGS = map(
    ITEM_FEATURES.index, ("sequence", "taste_dot", "liked_before", "norm", "last_fast")
)
_READING_COUNT, _FEATURE_COUNT = len(READINGS), len(ITEM_FEATURES)
_RETRIEVING = tuple(
    list(READINGS).index(name) for name in ("visit_fast", "visit_slow", "taste_slow")
)
QUOTA = 40
_SOURCES = 10


class Recipe(NamedTuple):
    """The settings that kernels read."""

    alpha: float
    taste_decay: float
    visit_decay: float
    repeats: bool


class Workspace(NamedTuple):
    """One thread's scratch. After `describe` it holds the candidates and their features."""

    profile: Profile
    neighbours: Neighbours
    candidates: Candidates
    every_row: Ints
    fold_rows: Ints
    fold_boosts: Floats
    fold_scratch: Floats
    folded: Floats
    """The user's long-term taste and present visit, as ALS vectors."""
    user_features: Floats
    tiles: Floats
    """(tiles, ITEM_FEATURES, LANES): a vector of candidates at a time."""


def empty_workspace(items: int, rank: int, k: int) -> Workspace:
    most = padded(2 * (_SOURCES * QUOTA + k))
    profile = empty_profile(items)
    scores = aligned_zeros(padded(items) + 2 * LANES)
    return Workspace(
        profile,
        empty_neighbours(items),
        Candidates(np.zeros(most, np.int32), np.zeros(1, np.int32), profile.marks, scores),
        np.arange(items, dtype=np.int32),
        np.zeros(DEPTH, np.int32),
        np.zeros(DEPTH, np.float32),
        fold_in_scratch(rank),
        aligned_zeros(2, rank),
        np.zeros(len(USER_FEATURES), np.float32),
        aligned_zeros(most // LANES, len(ITEM_FEATURES), LANES),
    )


@inline
def rough_log2(number: Single) -> Single:
    """Within 0.09 of log2, read off the float's own bits."""
    return np.float32(np.float32(number).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@lean
def _fold(
    taste: Taste, space: Workspace, liked: int, alpha: float, decay: float, out: Floats
) -> float:
    """Solves for the user's vector with confidence 1 + alpha * weight * decay^age; its norm."""
    count, boost = 0, alpha
    for age in range(liked):
        if space.profile.rows[age] < len(taste.factors):
            space.fold_rows[count] = space.profile.rows[age]
            space.fold_boosts[count] = boost * space.profile.weights[age]
            count += 1
        boost *= decay
        if boost < 0.01 * alpha:
            break
    rows, boosts = space.fold_rows, space.fold_boosts
    fold_in(taste.factors, taste.diagonal, rows, boosts, count, space.fold_scratch, out)
    return math.sqrt(dot(out, 0, out, 0, len(out)))


@lean
def describe(
    live: Live,
    taste: Taste,
    recipe: Recipe,
    past: Past,
    start: int,
    stop: int,
    now: int,
    k: int,
    space: Workspace,
) -> int:
    """Fills `space` for the user whose events are `start:stop`; returns the candidate count."""
    trend, covisits, sequence = live
    profile, neighbours, candidates = space.profile, space.neighbours, space.candidates
    clock, rank = trend.clock[0], len(taste.diagonal)
    liked = read_profile(past, start, stop, recipe.repeats, profile)
    norms = (
        _fold(taste, space, liked, recipe.alpha, recipe.taste_decay, space.folded[0]),
        _fold(taste, space, liked, recipe.alpha, recipe.visit_decay, space.folded[1]),
    )
    used = gather_neighbours(neighbours, covisits, profile.rows[:liked], clock)

    candidates.filled[0] = 0
    for lane in _RETRIEVING:
        for place in range(used):
            hidden = profile.marks[neighbours.rows[place]] & HIDDEN
            candidates.scores[place] = 0 if hidden else neighbours.sums[place, lane]
        admit_best(candidates, neighbours.rows, used, QUOTA)
    for index in range(2):
        if norms[index] > 0:
            admit_nearest(candidates, taste, space.folded[index], norms[index], QUOTA)
    for index in range(len(trend.leaders)):
        admit_leaders(candidates, trend.leaders[index, : trend.leader_counts[index]], QUOTA)
    if candidates.filled[0] < k:
        admit_rest(candidates, trend, space.every_row, k - candidates.filled[0])
    count = candidates.filled[0]

    low, high, _ = context_vector(sequence, profile.rows, min(liked, CONTEXT), DECAY)
    seconds = now / SECOND
    for index in range(count):
        row, out = candidates.rows[index], space.tiles[index // LANES, :, index % LANES]
        for speed in range(SPEEDS):
            out[speed] = max(log_count(trend, row, speed), -6.0)
        out[_SEQUENCE] = affinity(sequence, row, low, high)
        fitted = row < len(taste.factors)
        norm = taste.norms[row] if fitted else np.float32(0)
        for which in range(2):
            score = dot(taste.factors, row * rank, space.folded, which * rank, rank * fitted)
            out[_FOLD_INS + 2 * which] = score
            out[_FOLD_INS + 2 * which + 1] = score / (norm * norms[which] + 1e-9)
        out[_LIKED] = 10 / (10 + profile.places[row]) if profile.marks[row] & PROFILED else 0
        out[_NORM] = norm + 0.01
        out[_NORM + 1] = clock - trend.items[row, BORN_CLOCK] + 10
        out[_NORM + 2] = max(seconds - trend.items[row, BORN_TIME], 0) + 60
        out[_NORM + 3] = max(seconds - trend.items[row, LAST_TIME], 0) + 10
        for lane in range(_READING_COUNT):
            out[_READINGS + lane] = neighbours.sums[neighbours.places[row], lane] + 1e-3
    for tile in range((count + LANES - 1) // LANES):
        for feature in range(_NORM, _FEATURE_COUNT):
            for lane in range(LANES):
                if tile * LANES + lane < count:
                    space.tiles[tile, feature, lane] = rough_log2(space.tiles[tile, feature, lane])

    user = space.user_features
    for index in range(len(user)):
        user[index] = 0
    if liked:
        last, times, visit = profile.rows[0], profile.times, 1
        while visit < liked and times[visit - 1] - times[visit] < VISIT_GAP:
            visit += 1
        user[0] = 1
        user[1] = rough_log2(stop - start)
        user[2] = rough_log2(1 + max(now - times[0], 0) / (60 * SECOND))
        user[3] = rough_log2(1 + (times[0] - times[1]) / SECOND) if liked > 1 else 25
        user[4] = rough_log2(visit)
        user[5] = profile.weights[0]
        for index, which in enumerate((FAST, SLOW)):
            pairs = covisits.rows[last, which] * decay_since(covisits, last, which, clock)
            user[6 + index] = rough_log2(1 + pairs)
        user[8], user[9] = rough_log2(1 + 100 * norms[0]), rough_log2(1 + 100 * norms[1])

    clear_neighbours(neighbours, used)
    clear_marks(past.row[start:stop], profile.marks)
    clear_marks(candidates.rows[:count], profile.marks)
    return int(count)
