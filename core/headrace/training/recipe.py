"""The refit's recipe: from every history to an engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from headrace.arrays import ODD, Longs
from headrace.data.catalog import Catalog
from headrace.data.histories import Histories
from headrace.data.products import ProductCatalog
from headrace.engine import Engine
from headrace.kernels.jit import cores
from headrace.placements.built_in import LEARNED
from headrace.ranking.ranker import Ranker
from headrace.settings.model import ModelSettings
from headrace.signals.shared.base import Signal
from headrace.signals.shared.tables import State
from headrace.training.ann import choose_search
from headrace.training.cases import Cases, targets_in
from headrace.training.examples import Collector, TrainingSet
from headrace.training.forks import Forks
from headrace.training.matrices import TimelineData
from headrace.training.ranker import fit_ranker
from headrace.training.thinning import LONGEST_TAIL
from headrace.training.timeline import LocalTimeline, Timeline

EXAMPLES = 50_000
SHARE_OF_EXAMPLES = {"for-you": 1, "next-purchase": 0.25, "bought-together": 0.4}
MOST_IN_BASKETS = 150_000
TAIL_SHARE = 0.5
HEAVIEST = 20
WINDOW_SHARE = 0.06


def fit(
    histories: Histories,
    names: dict[int, str],
    settings: ModelSettings,
    catalog: Catalog | None = None,
) -> Engine:
    products = ProductCatalog.of(catalog)
    timeline = LocalTimeline.of(settings, histories, names, catalog=products)
    fit_until(timeline, len(timeline), products)
    if catalog is not None:
        timeline.engine.use_catalog(catalog)
    return timeline.engine


def fit_until(
    timeline: Timeline, stop: int, catalog: Catalog | None = None
) -> dict[str, TrainingSet]:
    """Fits all of the timeline's engine to the events before `stop`, here or on a cluster."""
    training_sets = fit_signals_until(timeline, stop, catalog)
    fit_rankers(timeline, training_sets)
    return training_sets


def fit_signals_until(
    timeline: Timeline, stop: int, catalog: Catalog | None
) -> dict[str, TrainingSet]:
    """Fits the signals, and collects the rankers' examples on the way.

    The rankers' examples come from the newest events, in windows. Each window uses signals that
    were fitted before it, because the ranker would overrate a signal that had seen the answers.
    """
    engine, data = timeline.engine, TimelineData(timeline, stop, catalog)
    cuts, cases = _windows(timeline, stop)
    engine.describe_items(catalog)
    fitters = {signal: fitter for signal in engine.signals if (fitter := signal.fitter(data))}

    def fit_signals(window: int) -> dict[str, State]:
        due = (signal for signal in fitters if _is_due(signal, window, len(cuts) - 1))
        return {signal.name: fitters[signal](cuts[window]) for signal in due}

    # The next window's signals are fitted while this one's examples are collected.
    with ThreadPoolExecutor(1) as background, Forks(timeline, len(cuts) - 1) as forks:
        coming = background.submit(fit_signals, 0)
        for window, start in enumerate(cuts):
            timeline.advance(start)
            engine.signals.use_fitted(coming.result(), len(engine.items))
            if window == 0:
                blends = {name: engine.scorers.blend(name) for name in cases}
                for name, blend in blends.items():
                    engine.scorers.use(name, blend)  # This fixes the features of its examples.
                collectors = {name: Collector(timeline, name, cases[name]) for name in cases}
            if start < stop:
                coming = background.submit(fit_signals, window + 1)
                if len(cuts) == 2:  # A large store's ALS should not be held beside the examples.
                    coming.result()
                    fitters.clear()
                forks.collect(collectors.values(), cuts[window + 1])
    return {
        name: TrainingSet(cases[name], blends[name], each.examples)
        for name, each in collectors.items()
    }


def fit_rankers(timeline: Timeline, training_sets: dict[str, TrainingSet]) -> None:
    engine = timeline.engine

    def fit_one(name: str) -> Ranker:
        _, blend, examples = training_sets[name]
        learns = "ranker" in engine.settings.signals
        return fit_ranker(examples, blend, engine.settings.seed) if learns else blend

    with ThreadPoolExecutor(cores()) as threads:
        for name, ranker in zip(training_sets, threads.map(fit_one, training_sets), strict=True):
            # A blend follows the signals, some of which may have come into use since the examples.
            engine.scorers.use(name, ranker if ranker is not training_sets[name].blend else None)
    choose_search(timeline, training_sets["for-you"])


def _is_due(signal: Signal, window: int, windows: int) -> bool:
    """After the last window, every signal is fitted to all events."""
    return not signal.fits or window == windows or window % -(-windows // signal.fits) == 0


def _windows(timeline: Timeline, stop: int) -> tuple[list[int], dict[str, Cases]]:
    """The windows' bounds, and each learned placement's cases in them."""
    pool = _balanced(timeline, stop)
    events = max(stop - 2 * LONGEST_TAIL, 0) + len(pool)
    tail = min(int(events * TAIL_SHARE), LONGEST_TAIL, len(pool))
    windows = max(1, round(tail / max(events * WINDOW_SHARE, 1)))
    starts = [int(pool[-(tail * n // windows)]) for n in range(1, windows + 1) if tail]
    cuts = sorted({stop, *(min(timeline.start_of_instant(start), stop) for start in starts)})
    pool, cases = pool[pool >= cuts[0]], {}
    for placement in LEARNED:
        chosen = _sample(timeline, targets_in(timeline, pool, placement), placement)
        found = Cases.at(timeline, chosen, placement)
        cases[placement] = found[found.instants >= cuts[0]]
    return cuts, cases


def _balanced(timeline: Timeline, stop: int) -> Longs:
    """The newest positions, thinned until no user has more than the `HEAVIEST`-th heaviest.

    A few bots would otherwise fill the ranker's examples, and with them the gate's.
    """
    first = max(stop - 2 * LONGEST_TAIL, 0)
    _, users, counts = np.unique(
        timeline.users_at(slice(first, stop)), return_inverse=True, return_counts=True
    )
    most = np.sort(counts)[-HEAVIEST] if len(counts) >= HEAVIEST else stop
    kept = np.ones(len(users), np.bool_)
    for user in np.flatnonzero(counts > most):
        kept[users == user] = np.arange(counts[user]) * most % counts[user] < most
    return first + np.flatnonzero(kept)


def _sample(timeline: Timeline, pool: Longs, placement: str) -> Longs:
    """Chooses by a hash of the event, so that refits share examples and can be compared on them.

    A user's list takes whole baskets, whose items cost little more than one of them does.
    """
    most, times = int(EXAMPLES * SHARE_OF_EXAMPLES[placement]), timeline.times[pool].view(np.uint64)
    if placement == "bought-together":
        hashes = (timeline.engine.items.keys[timeline.items_at(pool)] + times) * ODD
    else:
        first = pool.min(initial=len(timeline))
        baskets = timeline.users_at(slice(first, None))[pool - first].view(np.uint64) * ODD + times
        most = min(most * len(pool) // max(len(np.unique(baskets)), 1), MOST_IN_BASKETS)
        hashes = times * ODD
    return pool if len(pool) <= most else np.sort(pool[np.argpartition(hashes, most)[:most]])
