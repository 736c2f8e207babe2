"""From one user's history to their candidates, described for the ranker."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints, Longs, Single
from headrace.kernels import inline, lean
from headrace.model.candidates import (
    Candidates,
    admit,
    admit_found,
    admit_leaders,
    admit_nearest,
    admit_neighbours,
    admit_rest,
)
from headrace.model.features import (
    ITEM_FEATURES,
    USER_FEATURES,
    Visitor,
    describe_items,
    describe_user,
)
from headrace.model.fold_in import fold_in, fold_in_scratch
from headrace.model.histories import RECENT
from headrace.model.live import Live, Switches
from headrace.model.neighbours import (
    Neighbours,
    add_partners,
    clear_neighbours,
    drop_hidden,
    empty_neighbours,
)
from headrace.model.profile import (
    DEPTH,
    Past,
    Profile,
    clear_marks,
    empty_profile,
    mark_waiting,
    read_profile,
)
from headrace.model.simd import LANES, aligned_zeros, broadcast, padded, store
from headrace.model.taste import Taste, dot
from headrace.model.tiles import add_scaled, clear
from headrace.model.trend import LAST_TIME, SPEEDS

QUOTA = 40
"""How many candidates each source puts forward."""
NEAREST_QUOTA, NEWCOMER_QUOTA = 64, 16
_LANES_THAT_RETRIEVE = tuple(
    map(ITEM_FEATURES.index, ("visit_fast", "visit_slow", "taste_slow", "taste_next"))
)
_SOURCES = 10
_TREND = ITEM_FEATURES.index("trend_0")


class Newcomers(NamedTuple):
    """Items whose factors are guessed from the catalogue."""

    rows: Ints
    tiles: Floats
    """With `rows`, what a search reads: as `Taste.tiles` and `Taste.by_norm`."""
    stand_in: Doubles
    """The row of the trend that the ranker is shown for an item with no events."""


NO_ROWS = np.zeros(0, np.int32)
NO_NEWCOMERS = Newcomers(NO_ROWS, np.zeros((0, 0, LANES), np.float32), np.zeros(LAST_TIME + 1))


class Model(NamedTuple):
    """All that `describe` reads."""

    live: Live
    taste: Taste
    boosts: Floats
    """(2, DEPTH): each fold-in's confidence in an item of weight 1, less 1, by the item's age."""
    switches: Switches
    newcomers: Newcomers
    offered: Ints
    """If there are any, these are the candidates, and none is retrieved."""


class Folding(NamedTuple):
    rows: Ints
    boosts: Floats
    scratch: Floats
    folded: Floats
    """Long-term taste, the present visit, and the vector between them."""


class Workspace(NamedTuple):
    """One thread's scratch. After `describe` it holds the candidates and their features."""

    profile: Profile
    neighbours: Neighbours
    folding: Folding
    candidates: Candidates
    user_features: Floats
    tiles: Floats
    """(tiles, ITEM_FEATURES, LANES): a vector of candidates at a time."""


def empty_workspace(items: int, rank: int, k: int) -> Workspace:
    most = padded((_SOURCES * QUOTA + k) * 9 // 8 + 1)
    profile = empty_profile(items)
    rows, chosen = np.zeros((2, most), np.int32)
    scores = aligned_zeros(padded(items) + 2 * LANES)
    fold_rows, fold_boosts = np.zeros(DEPTH, np.int32), np.zeros(DEPTH, np.float32)
    return Workspace(
        profile,
        empty_neighbours(items),
        Folding(fold_rows, fold_boosts, fold_in_scratch(rank), aligned_zeros(3, rank)),
        Candidates(rows, np.zeros(2, np.int32), profile.marks, scores, chosen),
        np.zeros(len(USER_FEATURES), np.float32),
        aligned_zeros(most // LANES, len(ITEM_FEATURES), LANES),
    )


def age_boosts(alpha: float, decays: tuple[float, float]) -> Floats:
    """alpha * decay^age, and 0 once that is too faint to matter."""
    shares = np.array(decays)[:, None] ** np.arange(DEPTH)
    return np.array(alpha * shares * (shares >= 0.01), np.float32)


@inline
def _fold(
    taste: Taste, boosts: Floats, profile: Profile, liked: int, folding: Folding, which: int
) -> Single:
    """Solves for one of the user's vectors, and returns its norm."""
    count, out = 0, folding.folded[which]
    for age, row in enumerate(profile.rows[:liked]):
        folding.rows[count] = row
        folding.boosts[count] = boosts[which, age] * profile.weights[age]
        count += row < len(taste.factors) and boosts[which, age] > 0
    fold_in(
        taste.factors, taste.diagonal, folding.rows, folding.boosts, count, folding.scratch, out
    )
    return np.sqrt(dot(out, 0, out, 0, len(out)))


@inline
def _blend_tastes(folded: Floats, norms: tuple[Single, Single]) -> Single:
    """Writes the vector between the two tastes, to search once for both; returns its norm."""
    between = folded[2]
    clear(between, len(between))
    for which, norm in enumerate(norms):
        add_scaled(
            between, np.float32(1) / max(norm, np.float32(1e-9)), folded[which], len(between)
        )
    return np.sqrt(dot(between, 0, between, 0, len(between)))


@inline
def _fold_tastes(model: Model, liked: int, space: Workspace) -> tuple[Single, Single]:
    return (
        _fold(model.taste, model.boosts, space.profile, liked, space.folding, 0),
        _fold(model.taste, model.boosts, space.profile, liked, space.folding, 1),
    )


@lean
def fold_users(model: Model, past: Past, offsets: Longs, space: Workspace, vectors: Floats) -> None:
    """Writes the vector that `describe` would search with, for each user."""
    for user in range(len(vectors)):
        start, stop = offsets[user], offsets[user + 1]
        liked = read_profile(past, start, stop, model.switches.repeats, space.profile)
        _blend_tastes(space.folding.folded, _fold_tastes(model, liked, space))
        for at, value in enumerate(space.folding.folded[2]):
            vectors[user, at] = value
        clear_marks(past.row[start:stop], space.profile.marks)


@inline
def _retrieve(
    model: Model, space: Workspace, used: int, norms: tuple[Single, Single], found: Longs, k: int
) -> None:
    """Has each source put its candidates forward."""
    live, taste, _, switches, newcomers, _ = model
    neighbours, folding, candidates = space.neighbours, space.folding, space.candidates
    trend = live.trend
    for lane in _LANES_THAT_RETRIEVE:
        admit_neighbours(candidates, neighbours, used, lane, QUOTA)
    for index in range(len(trend.leaders) * switches.trend):
        admit_leaders(candidates, trend.leaders[index, : trend.leader_counts[index]], QUOTA)
    candidates.filled[1] = candidates.filled[0]
    length, between = _blend_tastes(folding.folded, norms), folding.folded[2]
    if norms[0] > 0 and not admit_found(candidates, taste, between, found, NEAREST_QUOTA):
        admit_nearest(candidates, taste, between, length, NEAREST_QUOTA)
    if candidates.filled[0] < k:
        admit_rest(candidates, trend, k - candidates.filled[0])
    if norms[0] > 0 and len(newcomers.rows):
        guessed = Taste(taste.factors, taste.diagonal, taste.norms, newcomers.rows, newcomers.tiles)
        admit_nearest(candidates, guessed, between, length, NEWCOMER_QUOTA)


@lean
def describe(
    model: Model,
    past: Past,
    start: int,
    stop: int,
    now: int,
    k: int,
    found: Longs,
    space: Workspace,
) -> int:
    """Fills `space` for the user whose events are `start:stop`; returns the candidate count.

    `found` is what an index offers this user, and is empty where there is none.
    """
    live, taste, _, switches, newcomers, offered = model
    profile, neighbours, folding, candidates, user, tiles = space
    trend = live.trend

    liked = read_profile(past, start, stop, switches.repeats or len(past.until) > 0, profile)
    mark_waiting(past, start, stop, now, profile.marks)
    norms = _fold_tastes(model, liked, space)
    used = add_partners(
        neighbours, live.covisits, profile.rows[:liked], profile.weights, trend.clock[0]
    )
    drop_hidden(neighbours, used, profile.marks)

    candidates.filled[0] = 0
    for row in offered:
        admit(candidates, row)
    if not len(offered):
        _retrieve(model, space, used, norms, found, k)

    count = candidates.filled[0]
    rows = candidates.rows[: (count + LANES - 1) // LANES * LANES]
    for spare in range(count, len(rows)):
        rows[spare] = rows[0]
    visitor = Visitor(profile, liked, min(stop - start, RECENT), now, folding.folded, norms)
    last_visit = describe_user(live, visitor, user)
    stand_in = newcomers.stand_in
    describe_items(live, taste, stand_in, neighbours, visitor, user, last_visit, rows, tiles)
    for tile in range(0 if switches.trend else len(rows) // LANES):
        for speed in range(SPEEDS):
            store(tiles[tile], (_TREND + speed) * LANES, broadcast(0))

    clear_neighbours(neighbours, used)
    clear_marks(past.row[start:stop], profile.marks)
    clear_marks(rows, profile.marks)
    return int(count)
