"""From one user's history to their candidates, described for the ranker."""

from headrace.arrays import Longs, Single
from headrace.data.counts import SPEEDS
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories, clear_marks, mark_waiting, read_profile
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import LANES, broadcast, store
from headrace.ranking.features import ITEM_FEATURES, Visitor, describe_items, describe_user
from headrace.ranking.workspace import QUOTA, Model, Workspace
from headrace.signals.candidates import (
    admit,
    admit_found,
    admit_leaders,
    admit_nearest,
    admit_neighbours,
    admit_rest,
)
from headrace.signals.covisitation import add_partners, clear_neighbours, drop_hidden
from headrace.signals.factors import ItemFactors
from headrace.signals.user_vectors import blend_tastes, fold_tastes

NEAREST_QUOTA, NEWCOMER_QUOTA = 64, 16
_LANES_THAT_RETRIEVE = tuple(
    map(ITEM_FEATURES.index, ("visit_fast", "visit_slow", "taste_slow", "taste_next"))
)
_TREND = ITEM_FEATURES.index("trend_0")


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
    length, between = blend_tastes(folding.folded, norms), folding.folded[2]
    if norms[0] > 0 and not admit_found(candidates, taste, between, found, NEAREST_QUOTA):
        admit_nearest(candidates, taste, between, length, NEAREST_QUOTA)
    if candidates.filled[0] < k:
        admit_rest(candidates, trend, k - candidates.filled[0])
    if norms[0] > 0 and len(newcomers.rows):
        guessed = ItemFactors(
            taste.factors, taste.diagonal, taste.norms, newcomers.rows, newcomers.tiles
        )
        admit_nearest(candidates, guessed, between, length, NEWCOMER_QUOTA)


@no_alloc
def describe(
    model: Model,
    past: EncodedHistories,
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
    profile, neighbours, folding, candidates, user, tiles, _ = space
    trend = live.trend

    liked = read_profile(past, start, stop, switches.repeats or len(past.until) > 0, profile)
    space.liked[0] = liked
    mark_waiting(past, start, stop, now, profile.marks)
    norms = fold_tastes(model, liked, space)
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
