"""The refit's recipe: from every history to an engine."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from headrace.arrays import Longs
from headrace.model.als import ALS
from headrace.model.catalog import Catalog
from headrace.model.content import learn_map
from headrace.model.engine import Engine
from headrace.model.examples import MISSED, Collector, Examples, answer_ranks
from headrace.model.fold_in import eigenbasis
from headrace.model.histories import Histories
from headrace.model.indexing import index_for
from headrace.model.ranker import Ranker
from headrace.model.ranker_fitting import fit_ranker
from headrace.model.replay import Replay
from headrace.model.taste import Taste, arrange, no_taste, searching
from headrace.settings.model import ModelSettings

EXAMPLES = 50_000
TAIL_SHARE = 0.5
LONGEST_TAIL = 300_000
STRETCH_SHARE = 0.06
WARM_ITERATIONS = 3
SEARCHED_FOR_EXAMPLES = 32_768
SEARCH_SHARE = 0.001
ENOUGH_HITS = 5_000


def fit(
    histories: Histories,
    names: dict[int, str],
    settings: ModelSettings,
    catalog: Catalog | None = None,
) -> Engine:
    replay = Replay(Engine(settings), histories, names)
    fit_until(replay, len(replay))
    if catalog is not None:
        fit_content(replay.engine, catalog)
        replay.engine.use_catalog(catalog)
    return replay.engine


def fit_content(engine: Engine, catalog: Catalog | None) -> None:
    """Learns the map that gives factors to items that have none."""
    engine.content_map = learn_map(catalog, engine.names, engine.taste)


def fit_until(replay: Replay, stop: int) -> Examples:
    """Fits the replay's engine to the events before `stop`, and returns the ranker's examples.

    They come from the newest events, in stretches, each against ALS factors fitted before it:
    factors that saw the answer would teach the ranker to overtrust them.
    """
    engine, seed = replay.engine, replay.engine.settings.seed
    tail = min(int(stop * TAIL_SHARE), LONGEST_TAIL)
    stretches = max(1, round(tail / max(stop * STRETCH_SHARE, 1)))
    starts = (stop - tail * n // stretches for n in range(1, stretches + 1))
    cuts = sorted({stop, *(min(replay.start_of_instant(start), stop) for start in starts)})
    positions = _sample(replay, np.flatnonzero(replay.listable()[cuts[0] : stop]) + cuts[0])

    collector, tastes = Collector(replay, positions), _Tastes(replay)
    # Replaying and the ranker take one core, so the next ALS fit runs beside them.
    with ThreadPoolExecutor(1) as background:
        coming = background.submit(tastes.before, cuts[0])
        for start, end in pairwise(cuts):
            replay.advance(start)
            engine.taste = searching(coming.result(), SEARCHED_FOR_EXAMPLES)
            coming = background.submit(tastes.before, end)
            collector.collect_until(end)
        if "ranker" in engine.settings.signals:
            engine.ranker = fit_ranker(collector.examples, seed)
        replay.advance(stop)
        engine.taste = coming.result()
    if not _search_pays(engine.ranker, collector.examples):
        engine.taste = searching(engine.taste, 0)
    engine.index = index_for(replay)
    return collector.examples


def _search_pays(ranker: Ranker, examples: Examples) -> bool:
    """Whether searching by ALS factors finds hits that no other source does.

    It is the dearest source, and where items age fast it finds only old ones.
    """
    ranks = answer_ranks(ranker, examples)
    hits = examples.searched[(ranks != MISSED) & (ranks < 20)]
    return len(hits) < ENOUGH_HITS or bool(hits.mean() >= SEARCH_SHARE)


def _sample(replay: Replay, pool: Longs) -> Longs:
    """Chooses by a hash of the event, so that refits share examples and can be compared on them."""
    if len(pool) <= EXAMPLES:
        return pool
    lots = replay.histories.item[replay.order[pool]] + replay.times[pool].view(np.uint64)
    lots *= np.uint64(0x9E3779B97F4A7C15)
    return np.sort(pool[np.argpartition(lots, EXAMPLES)[:EXAMPLES]])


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
    """ALS item factors from the events before position `stop`."""
    return _Tastes(replay).before(stop)


class _Tastes:
    """ALS on ever more of a replay. Each fit starts from the last, and so needs few iterations."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._settings = replay, replay.engine.settings
        self._last: ALS | None = None

    def before(self, stop: int) -> Taste:
        settings, last = self._settings, self._last
        if stop == 0 or "fold_in" not in settings.signals:
            return no_taste()
        matrix = training_matrix(self._replay, stop)
        als = ALS(
            factors=settings.factors,
            alpha=settings.alpha,
            regularization=settings.regularization,
            iterations=settings.iterations,
            seed=settings.seed,
        )
        if last and last.item_factors.any():
            # Noise lets new items, and directions that earlier data left unused, take part.
            random = np.random.default_rng(settings.seed)
            start = 0.003 * random.standard_normal((matrix.shape[1], als.factors), np.float32)
            start[: len(last.item_factors)] += last.item_factors
            als.iterations = min(als.iterations, WARM_ITERATIONS)
            self._last = als.fit(matrix, item_factors=start, user_factors=last.user_factors)
        else:
            self._last = als.fit(matrix)
        # Idle BLAS threads would go on spinning on the cores that the kernels need.
        with threadpool_limits(1, "blas"):
            factors, eigenvalues = eigenbasis(als.item_factors)
        return arrange(factors, eigenvalues + settings.regularization)
