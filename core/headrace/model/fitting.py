"""The refit's recipe: from every history to an engine."""

import numpy as np
import scipy.sparse as sp

from headrace.arrays import Longs
from headrace.model.als import ALS
from headrace.model.engine import Engine
from headrace.model.features import ITEM_FEATURES, USER_FEATURES, describe
from headrace.model.fold_in import eigenbasis
from headrace.model.histories import Histories
from headrace.model.ranker_fitting import Examples, fit_ranker
from headrace.model.replay import Replay
from headrace.model.simd import LANES, aligned_zeros
from headrace.model.taste import Taste, arrange
from headrace.settings.model import ModelSettings

EXAMPLES = 15_000
TAIL = 0.15


def fit(histories: Histories, names: dict[int, str], settings: ModelSettings) -> Engine:
    replay = Replay(Engine(settings), histories, names)
    fit_until(replay, len(replay))
    return replay.engine


def fit_until(replay: Replay, stop: int) -> None:
    """Fits ALS on the older events, learns the ranker on the rest, then fits ALS on all of them.

    Features from factors that saw the answer would teach the ranker to overtrust ALS.
    """
    engine, seed = replay.engine, replay.engine.settings.seed
    split = replay.start_of_instant(int(stop * (1 - TAIL)))
    if split:
        engine.taste = fit_taste(replay, split)
        pool = np.flatnonzero(replay.predictable()[split:stop]) + split
        positions = np.random.default_rng(seed).choice(pool, min(EXAMPLES, len(pool)), False)
        engine.ranker = fit_ranker(collect_examples(replay, np.sort(positions)), seed)
    if stop:
        replay.advance(stop)
        engine.taste = fit_taste(replay, stop)


def fit_taste(replay: Replay, stop: int) -> Taste:
    """ALS on the events before position `stop`."""
    settings, offsets = replay.engine.settings, replay.histories.offsets
    kept = np.zeros(len(replay.past.row), np.bool_)
    kept[replay.order[:stop]] = True
    rows = replay.past.row[kept]
    starts = np.concatenate([[0], np.cumsum(kept)])[offsets]
    matrix = sp.csr_array(
        (replay.past.weight[kept], rows, starts), (len(offsets) - 1, rows.max() + 1)
    )
    matrix.sum_duplicates()
    matrix.data = np.log2(1 + matrix.data)
    als = ALS(
        factors=settings.factors,
        alpha=settings.alpha,
        regularization=settings.regularization,
        iterations=settings.iterations,
        seed=settings.seed,
    ).fit(matrix)
    factors, eigenvalues = eigenbasis(als.item_factors)
    return arrange(factors, eigenvalues + settings.regularization)


def collect_examples(replay: Replay, positions: Longs) -> Examples:
    """Describes the candidates at the instant before each event."""
    engine, room = replay.engine, len(positions)
    users = np.zeros((room, len(USER_FEATURES)), np.float32)
    starts, counts, answers = np.zeros(room + 1, np.int64), *np.zeros((2, room), np.int32)
    found = 0
    with engine.workspace(1) as space:
        # Pages that are never written cost no memory.
        tiles = aligned_zeros(room * len(space.tiles), len(ITEM_FEATURES), LANES)
        for event, start, stop, now in replay.moments(positions):
            model = engine.live, engine.taste, engine.recipe
            count = describe(*model, replay.past, start, stop, now, 1, space)
            (hits,) = (space.candidates.rows[:count] == replay.past.row[event]).nonzero()
            if len(hits):
                used = -(-count // LANES)
                tiles[starts[found] : starts[found] + used] = space.tiles[:used]
                users[found], counts[found], answers[found] = space.user_features, count, hits[0]
                starts[found + 1] = starts[found] + used
                found += 1
    return Examples(users[:found], tiles[: starts[found]], starts, counts[:found], answers[:found])
