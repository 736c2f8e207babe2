"""From histories to top-k lists."""

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Longs
from headrace.data.counts import ItemCounts, is_born
from headrace.data.profile import EncodedHistories
from headrace.data.query import PERSONAL, TRENDING
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.simd import LANES
from headrace.ranking.describing import describe
from headrace.ranking.features import ITEM_FEATURES
from headrace.ranking.ranker import UNITS, Ranker, score
from headrace.ranking.workspace import Model, Workspace
from headrace.signals.candidates import Candidates

_FACTOR_FEATURES = tuple(
    map(ITEM_FEATURES.index, ("taste_dot", "visit_dot", "taste_cosine", "visit_cosine", "norm"))
)
_FAINT_LIKING = 0.01


@kernel
def rank_users(
    model: Model,
    ranker: Ranker,
    by_content: bool,
    past: EncodedHistories,
    offsets: Longs,
    now: int,
    found: Longs,
    space: Workspace,
    rows: Ints,
    scores: Floats,
    lengths: Ints,
    sources: Bytes,
) -> None:
    """Writes a list for each of the users that `offsets` delimits.

    With `by_content`, `space.candidates.scores` is left holding each candidate's `content`.
    """
    scratch, k = ranking_scratch(len(space.tiles)), rows.shape[1]
    for user in range(len(lengths)):
        count = describe(model, past, offsets[user], offsets[user + 1], now, k, found[user], space)
        described = space.candidates, count, space.user_features, space.tiles
        lengths[user], sources[user] = list_best(
            model.live.trend, ranker, by_content, described, scratch, rows[user], scores[user]
        )


@kernel
def ranking_scratch(tiles: int) -> tuple[Floats, Floats, Floats]:
    units = np.empty((tiles, UNITS, LANES), np.float32)
    return np.empty(UNITS, np.float32), units, np.empty(tiles * LANES, np.float32)


@no_alloc
def list_best(
    trend: ItemCounts,
    ranker: Ranker,
    by_content: bool,
    described: tuple[Candidates, int, Floats, Floats],
    scratch: tuple[Floats, Floats, Floats],
    rows: Ints,
    scores: Floats,
) -> tuple[int, int]:
    """Scores one user's candidates and writes the best; returns the list's length and source."""
    (candidates, count, user, room), (biases, units, scored) = described, scratch
    tiles, content = room[: (count + LANES - 1) // LANES], candidates.scores
    if by_content:
        _take_content(trend, candidates.rows[:count], tiles, content)
    score(ranker, user, tiles, biases, units, scored)
    for place in range(count * by_content):
        scored[place] += content[place]
    length = keep_best(candidates.rows, scored, count, rows, scores)
    return length, PERSONAL if user[0] else TRENDING


@no_alloc
def _take_content(trend: ItemCounts, rows: Ints, tiles: Floats, content: Floats) -> None:
    """Takes the guessed factors of items with no events out of the ranker's hands.

    It learned on fitted factors, and orders guessed ones badly. Their part of the score, `content`,
    is about the log of the liking that long-term taste predicts.
    """
    for place, row in enumerate(rows):
        tile, lane = divmod(place, LANES)
        content[place] = 0
        if not is_born(trend, row):
            content[place] = np.arcsinh(tiles[tile, _FACTOR_FEATURES[0], lane] / _FAINT_LIKING)
            for feature in _FACTOR_FEATURES:
                tiles[tile, feature, lane] = 0


@no_alloc
def keep_best(rows: Ints, scores: Floats, count: int, best_rows: Ints, best_scores: Floats) -> int:
    """Insertion-sorts the best of the first `count` into the outputs; returns how many."""
    kept, room = 0, len(best_rows)
    for index in range(count):
        if kept == room and not scores[index] > best_scores[room - 1]:
            continue
        kept = min(kept + 1, room)
        place = kept - 1
        while place > 0 and best_scores[place - 1] < scores[index]:
            best_rows[place], best_scores[place] = best_rows[place - 1], best_scores[place - 1]
            place -= 1
        best_rows[place], best_scores[place] = rows[index], scores[index]
    return kept
