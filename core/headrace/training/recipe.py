"""The refit's recipe: from every history to an engine."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from headrace.arrays import Floats, Longs
from headrace.data.catalog import Catalog
from headrace.data.histories import Histories
from headrace.engine import Engine
from headrace.models import MODELS
from headrace.models.als.fold_in import eigenbasis
from headrace.models.base import Model
from headrace.models.content import learn_map
from headrace.models.ratings.items import RatedItems
from headrace.ranking.ranker import Ranker, fixed_blend
from headrace.settings.model import ModelSettings
from headrace.signals.extras import RATING, Extras, Signal
from headrace.signals.factors import ItemFactors, arrange, no_taste, searching
from headrace.training.ann import index_for
from headrace.training.examples import MISSED, Collector, Examples, answer_ranks
from headrace.training.local import LocalTimeline
from headrace.training.matrices import Cells, item_features, likes_before, ratings_before, swept
from headrace.training.ranker import fit_ranker
from headrace.training.timeline import Timeline


class ExtrasRecipe:
    """What is in use is decided once, by the events before `stop`, so every fit has it all."""

    def __init__(self, replay: Timeline, stop: int, catalog: Catalog | None) -> None:
        self._replay, settings = replay, replay.engine.settings
        rated = any(replay.each(LocalTimeline.has_ratings, replay.time_at(stop)))
        usable = [name for name in settings.challengers if rated or not MODELS[name].needs_ratings]
        self._fitted: list[str] = [*[RATING] * rated, *usable]
        self.names = (*[RATING] * (rated and RATING in settings.signals), *usable)
        self._features = item_features(catalog, replay.engine.names) if "fm" in usable else None

    def before(self, stop: int) -> Extras:
        """From the events before the instant at position `stop`."""
        ratings = cache(lambda: ratings_before(self._replay, stop))
        likes = cache(lambda: likes_before(self._replay, stop))
        models = {}
        for name in self._fitted:
            by_ratings = name == RATING or MODELS[name].needs_ratings
            models[name] = self._fit(name, ratings() if by_ratings else likes(), stop)
        return Extras(self.names, models)

    def _fit(self, name: str, cells: Cells, stop: int) -> Signal:
        model = new_model("biased-mf" if name == RATING else name, self._replay.engine.settings)
        features = self._features if name == "fm" else None
        signal: Signal = model.fit(cells.matrix, times=cells.times, features=features).signal()
        if name == RATING and not cells.whole and isinstance(signal, RatedItems):
            return swept(self._replay, stop, signal)
        return signal


def new_model(name: str, settings: ModelSettings, **changes: object) -> Model:
    """With those of the settings and changes that it has a use for."""
    offered = {"seed": settings.seed, "scale": settings.rating_scale} | changes
    taken = offered.keys() & {each.name for each in fields(MODELS[name]) if each.init}
    return MODELS[name](**{setting: offered[setting] for setting in taken})


EXAMPLES = 50_000
TAIL_SHARE = 0.5
LONGEST_TAIL = 300_000
HEAVIEST = 20
STRETCH_SHARE = 0.06
WARM_ITERATIONS = 3
EXTRAS_FITS = 2
SEARCHED_FOR_EXAMPLES = 32_768
SEARCH_SHARE = 0.001
ENOUGH_HITS = 5_000


def fit(
    histories: Histories,
    names: dict[int, str],
    settings: ModelSettings,
    catalog: Catalog | None = None,
) -> Engine:
    replay = LocalTimeline.of(settings, histories, names, catalog)
    fit_until(replay, len(replay), catalog)
    if catalog is not None:
        replay.engine.use_catalog(catalog)
    return replay.engine


def fit_until(replay: Timeline, stop: int, catalog: Catalog | None = None) -> Examples:
    """Fits every part of the replay's engine to the events before `stop`.

    This is the whole recipe, here and on a cluster. Returns the ranker's examples.
    """
    engine = replay.engine
    examples = _fit_signals_and_ranker(replay, stop, ExtrasRecipe(replay, stop, catalog))
    engine.index = index_for(replay)
    engine.content_map = learn_map(catalog, engine.names, engine.taste)
    return examples


def _fit_signals_and_ranker(replay: Timeline, stop: int, recipe: ExtrasRecipe) -> Examples:
    """Returns the ranker's examples.

    They come from the newest events, in stretches, each against ALS factors fitted before it:
    factors that saw the answer would teach the ranker to overtrust them. The same goes for the
    extras, which are fitted less often.
    """
    engine, seed, pool = replay.engine, replay.engine.settings.seed, _balanced(replay, stop)
    events = replay.older + max(stop - 2 * LONGEST_TAIL, 0) + len(pool)
    tail = min(int(events * TAIL_SHARE), LONGEST_TAIL, len(pool))
    stretches = max(1, round(tail / max(events * STRETCH_SHARE, 1)))
    starts = [int(pool[-(tail * n // stretches)]) for n in range(1, stretches + 1) if tail]
    cuts = sorted({stop, *(min(replay.start_of_instant(start), stop) for start in starts)})
    positions = _sample(replay, pool[(pool >= cuts[0]) & replay.listable()[pool]])

    engine.use_extras(Extras(recipe.names))
    engine.ranker = fixed_blend(extras=len(recipe.names))
    extras_fitted_at = cuts[: -1 : max(-(-(len(cuts) - 1) // EXTRAS_FITS), 1)]
    collector, tastes = Collector(replay, positions), _Tastes(replay)
    # Replaying and the ranker take one core, so the next ALS fit runs beside them.
    with ThreadPoolExecutor(1) as background:
        coming = background.submit(tastes.before, cuts[0])
        for start, end in pairwise(cuts):
            replay.advance(start)
            if start in extras_fitted_at:
                engine.use_extras(recipe.before(start))
            engine.taste = searching(coming.result(), SEARCHED_FOR_EXAMPLES)
            coming = background.submit(tastes.before, end)
            collector.collect_until(end)
        if "ranker" in engine.settings.signals:
            engine.ranker = fit_ranker(collector.examples, seed)
        replay.advance(stop)
        engine.use_extras(recipe.before(stop))
        engine.taste = coming.result()
    if not _search_pays(engine.ranker, collector.examples):
        engine.taste = searching(engine.taste, 0)
    return collector.examples


def _balanced(replay: Timeline, stop: int) -> Longs:
    """The newest positions, thinned until no user has more than the `HEAVIEST`-th heaviest.

    A few bots would otherwise fill the ranker's examples, and with them the gate's.
    """
    first = max(stop - 2 * LONGEST_TAIL, 0)
    _, users, counts = np.unique(
        replay.users_at(slice(first, stop)), return_inverse=True, return_counts=True
    )
    most = np.sort(counts)[-HEAVIEST] if len(counts) >= HEAVIEST else stop
    kept = np.ones(len(users), np.bool_)
    for user in np.flatnonzero(counts > most):
        kept[users == user] = np.arange(counts[user]) * most % counts[user] < most
    return first + np.flatnonzero(kept)


def _search_pays(ranker: Ranker, examples: Examples) -> bool:
    """Whether searching by ALS factors finds hits that no other source does.

    It is the dearest source, and where items age fast it finds only old ones.
    """
    ranks = answer_ranks(ranker, examples)
    hits = examples.searched[(ranks != MISSED) & (ranks < 20)]
    return len(hits) < ENOUGH_HITS or bool(hits.mean() >= SEARCH_SHARE)


def _sample(replay: Timeline, pool: Longs) -> Longs:
    """Chooses by a hash of the event, so that refits share examples and can be compared on them."""
    if len(pool) <= EXAMPLES:
        return pool
    lots = replay.engine.items.keys[replay.items_at(pool)] + replay.times[pool].view(np.uint64)
    lots *= np.uint64(0x9E3779B97F4A7C15)
    return np.sort(pool[np.argpartition(lots, EXAMPLES)[:EXAMPLES]])


def fit_taste(replay: Timeline, stop: int) -> ItemFactors:
    """ALS item factors from the events before position `stop`."""
    return _Tastes(replay).before(stop)


class _Tastes:
    """ALS on ever more of a replay. Each fit starts from the last, and so needs few iterations."""

    def __init__(self, replay: Timeline) -> None:
        self._factoring, self._settings = replay.factoring(), replay.engine.settings
        self._first = -replay.older
        self._last: Floats = np.zeros(0, np.float32)

    def before(self, stop: int) -> ItemFactors:
        settings, last = self._settings, self._last
        if stop == self._first or "fold_in" not in settings.signals:
            return no_taste()
        items = self._factoring.load(stop)
        if last.any():
            # Noise lets new items, and directions that earlier data left unused, take part.
            random = np.random.default_rng(settings.seed)
            start = 0.003 * random.standard_normal((items, settings.factors), np.float32)
            start[: len(last)] += last
            self._last = self._factoring.fit(min(settings.iterations, WARM_ITERATIONS), start)
        else:
            self._last = self._factoring.fit(settings.iterations, None)
        # Idle BLAS threads would go on spinning on the cores that the kernels need.
        with threadpool_limits(1, "blas"):
            factors, eigenvalues = eigenbasis(self._last)
        return arrange(factors, eigenvalues + settings.regularization)
