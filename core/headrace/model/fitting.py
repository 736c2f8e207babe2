"""The refit's recipe: from every history to an engine."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from headrace.model.als import ALS
from headrace.model.engine import Engine
from headrace.model.examples import Collector, Examples
from headrace.model.fold_in import eigenbasis
from headrace.model.histories import Histories
from headrace.model.ranker_fitting import fit_ranker
from headrace.model.replay import Replay
from headrace.model.taste import Taste, arrange
from headrace.settings.model import ModelSettings

EXAMPLES = 24_000
TAIL_SHARE = 0.3
LONGEST_TAIL = 300_000
STRETCH_SHARE = 0.15


def fit(histories: Histories, names: dict[int, str], settings: ModelSettings) -> Engine:
    replay = Replay(Engine(settings), histories, names)
    fit_until(replay, len(replay))
    return replay.engine


def fit_until(replay: Replay, stop: int) -> Examples:
    """Fits the replay's engine to the events before `stop`, and returns the ranker's examples.

    They come from the newest events, in stretches, each against ALS factors fitted before it:
    factors that saw the answer would teach the ranker to overtrust them.
    """
    engine, seed = replay.engine, replay.engine.settings.seed
    tail = min(int(stop * TAIL_SHARE), LONGEST_TAIL)
    stretches = max(1, round(tail / max(stop * STRETCH_SHARE, 1)))
    cuts = [replay.start_of_instant(stop - tail * n // stretches) for n in range(stretches, 0, -1)]
    pool = np.flatnonzero(replay.predictable()[cuts[0] : stop]) + cuts[0]
    positions = np.random.default_rng(seed).choice(pool, min(EXAMPLES, len(pool)), replace=False)

    collector = Collector(replay, np.sort(positions))
    for start, end in pairwise([*cuts, stop]):
        if 0 < start < end:
            engine.taste = fit_taste(replay, start)
        collector.collect_until(end)
    engine.ranker = fit_ranker(collector.examples, seed)
    if stop:
        replay.advance(stop)
        engine.taste = fit_taste(replay, stop)
    return collector.examples


def training_matrix(replay: Replay, stop: int) -> sp.csr_array:
    """Users by items: log2(1 + the weights of the events before position `stop`)."""
    offsets = replay.histories.offsets
    kept = np.zeros(len(replay.past.row), np.bool_)
    kept[replay.order[:stop]] = True
    rows, starts = replay.past.row[kept], np.concatenate([[0], np.cumsum(kept)])[offsets]
    matrix = sp.csr_array(
        (replay.past.weight[kept], rows, starts), (len(offsets) - 1, rows.max() + 1)
    )
    matrix.sum_duplicates()
    matrix.data = np.log2(1 + matrix.data)
    return matrix


def fit_taste(replay: Replay, stop: int) -> Taste:
    settings = replay.engine.settings
    als = ALS(
        factors=settings.factors,
        alpha=settings.alpha,
        regularization=settings.regularization,
        iterations=settings.iterations,
        seed=settings.seed,
    ).fit(training_matrix(replay, stop))
    factors, eigenvalues = eigenbasis(als.item_factors)
    return arrange(factors, eigenvalues + settings.regularization)
