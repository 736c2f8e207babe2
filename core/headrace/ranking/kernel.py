"""The kernel that takes each user from a history to their best candidates."""

from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints
from headrace.data.candidates import Candidates, add, add_first, add_own, empty_candidates
from headrace.data.counts import SLOWEST, ItemCounts, has_events, log_count
from headrace.data.lists import PERSONAL, TRENDING
from headrace.data.profile import (
    CHOSEN,
    HIDDEN,
    IN_CATALOG,
    PURCHASE,
    EncodedHistories,
    Profile,
    clear_flags,
    empty_profile,
    read_profile,
)
from headrace.kernels.dispatch import method_of_member
from headrace.kernels.jit import calling, no_alloc
from headrace.kernels.linalg import clear
from headrace.kernels.simd import LANES, aligned_zeros, padded, pointer
from headrace.kernels.topk import keep_best, select_best
from headrace.ranking.ranker import UNITS, Weights, clip, score
from headrace.signals.registry import CLASSES
from headrace.signals.shared.base import Output, User

FEATURE, USER_FEATURE, RETRIEVES = range(3)
"""The columns of a layout, which has a row per signal. `FEATURE` is `UNUSED`, or its first one."""
UNUSED = -1


class ListMode(NamedTuple):
    repeats: bool = False
    """Whether the user's own items may be listed, where their events have no rule that says."""
    own_only: bool = False
    only_bought: bool = False
    fills: bool = True
    """Whether popular items fill a list that the signals leave short."""


class Local(NamedTuple):
    """A storefront's counts. For a user who likes nothing yet, an item's score becomes
    `site_share` times the whole site's, plus its own `scores`."""

    rows: Ints
    """The items that have a count, best first."""
    scores: Floats
    """By row."""
    site_share: float


WHOLE_SITE = Local(np.zeros(0, np.int32), np.zeros(0, np.float32), 1.0)
LOCAL_QUOTA = 40
"""How many more than `k` of a storefront's items become candidates."""


class Choice(NamedTuple):
    retrieves: bool
    given: Ints
    """Rows to rank, beside any that are retrieved."""
    boosts: Floats
    """By row, if any: the log of the item's factor."""
    log_scores: bool
    local: Local
    answers: Ints
    """If there are any, features are written only if one of these rows is a candidate."""


class Workspace(NamedTuple):
    """One thread's working memory. It is left holding the last user's candidates and features."""

    profile: Profile
    candidates: Candidates
    added: Ints
    """By signal, how many candidates there were once it had added its own."""
    user_features: Floats
    tiles: Floats
    """(tiles, features, LANES): a vector of candidates at a time."""
    biases: Floats
    units: Floats
    scores: Floats


def empty_workspace(items: int, room: int, signals: int, weights: Weights) -> Workspace:
    profile, user_features = empty_profile(items), len(weights.by_user) - 1
    candidates = empty_candidates(profile.flags, room)
    tiles = len(candidates.rows) // LANES
    return Workspace(
        profile,
        candidates,
        np.zeros(signals, np.int32),
        aligned_zeros(padded(user_features))[:user_features],
        aligned_zeros(tiles, len(weights.linear), LANES),
        aligned_zeros(UNITS),
        aligned_zeros(tiles, UNITS, LANES),
        aligned_zeros(tiles * LANES),
    )


_retrieve, _write = method_of_member("retrieve"), method_of_member("write")


@calling(sorted({kind.__module__ for kind in CLASSES.values()}))
def rank_users(
    signals: tuple[Any, ...],
    layout: Ints,
    weights: Weights,
    bounds: Floats,
    counts: ItemCounts,
    events: EncodedHistories,
    now: int,
    mode: ListMode,
    choice: Choice,
    space: Workspace,
    lists: tuple[Ints, Floats, Ints, Bytes],
) -> None:
    """Lists of no width are not scored."""
    best, scores, lengths, sources = lists
    profile, candidates, added, user_features, room = space[:5]
    k, retrieves = best.shape[1], choice.retrieves and not mode.own_only
    for place in range(len(lengths)):
        start, stop = events.offsets[place], events.offsets[place + 1]
        n_liked = read_profile(events, place, now, mode.repeats, profile)
        user = User(place, events, start, stop, profile, n_liked, now, counts)

        candidates.filled[0] = 0
        for at in range(len(layout)):
            if layout[at, FEATURE] != UNUSED:
                wanted = layout[at, RETRIEVES] > 0 or candidates.filled[0] < k
                _retrieve(signals, at, (user, candidates, wanted and retrieves))
            added[at] = candidates.filled[0]
        for row in choice.given:
            add(candidates, row)
        is_local = n_liked == 0 and len(choice.local.rows) > 0
        if is_local and retrieves:
            add_first(candidates, choice.local.rows, k + LOCAL_QUOTA)
        if mode.own_only:
            _add_own(candidates, user, mode.only_bought)
        elif retrieves and mode.fills and candidates.filled[0] < k:
            _add_popular(candidates, counts, k - candidates.filled[0])

        found = candidates.rows[: _fill_last_tile(candidates)]
        rows = found if _has_answer(candidates, choice.answers) else found[:0]
        clear(pointer(user_features, 0), len(user_features))
        for at in range(len(layout)):
            if layout[at, FEATURE] != UNUSED:
                first = pointer(room, layout[at, FEATURE] * LANES)
                of_user = pointer(user_features, layout[at, USER_FEATURE])
                _write(signals, at, (user, rows, Output(first, room.shape[1] * LANES, of_user)))

        tiles = room[: len(rows) // LANES]
        clip(bounds, user_features, tiles)
        if k:
            score(weights, user_features, tiles, space.biases, space.units, space.scores)
            count = int(candidates.filled[0])
            if is_local:
                _localise(choice.local, rows[:count], space.scores)
            _boost(choice, rows[:count], space.scores)
            lengths[place] = keep_best(rows, space.scores, count, best[place], scores[place])
            sources[place] = PERSONAL if n_liked else TRENDING
        clear_flags(events.row[start:stop], profile.flags)
        clear_flags(found, profile.flags)


@no_alloc
def _has_answer(candidates: Candidates, answers: Ints) -> bool:
    found = len(answers) == 0
    for row in answers:
        found |= candidates.flags[row] & CHOSEN > 0
    return found


@no_alloc
def _localise(local: Local, rows: Ints, scores: Floats) -> None:
    for at, row in enumerate(rows):
        scores[at] = local.site_share * scores[at] + local.scores[row]


@no_alloc
def _boost(choice: Choice, rows: Ints, scores: Floats) -> None:
    for at in range(len(rows) if len(choice.boosts) else 0):
        boost = choice.boosts[rows[at]]
        scores[at] = scores[at] + boost if choice.log_scores else scores[at] * np.exp(boost)


@no_alloc
def _add_own(candidates: Candidates, user: User, only_bought: bool) -> None:
    """Newest first, for as long as there is room."""
    events = user.events
    for event in range(user.stop - 1, user.start - 1, -1):
        counts = events.row[event] >= 0 and events.weight[event] > 0
        if counts and (events.kind[event] == PURCHASE or not only_bought):
            add_own(candidates, events.row[event])


@no_alloc
def _add_popular(candidates: Candidates, counts: ItemCounts, quota: int) -> None:
    """Adds the most popular items that are left. It reads every item, so it is the last resort."""
    items, chosen = len(counts.items), candidates.chosen
    for row in range(items):
        flags, popularity = candidates.flags[row], 0.0
        if has_events(counts, row):
            popularity = 1 / (64 - min(max(log_count(counts, row, SLOWEST), -1e3), 63))
        elif flags & IN_CATALOG:
            popularity = 1e-12
        candidates.scores[row] = 0 if flags & (HIDDEN | CHOSEN) else popularity
    for row in chosen[: select_best(candidates.scores, items, quota, chosen)]:
        add(candidates, row)


@no_alloc
def _fill_last_tile(candidates: Candidates) -> int:
    """Repeats the first candidate up to a whole number of tiles, and returns that length."""
    count = candidates.filled[0]
    length = (count + LANES - 1) // LANES * LANES
    for spare in range(count, length):
        candidates.rows[spare] = candidates.rows[0]
    return int(length)
