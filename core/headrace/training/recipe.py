"""The refit's recipe: from every history to an engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from headrace.arrays import Longs
from headrace.data.catalog import Catalog
from headrace.data.histories import Histories
from headrace.engine import Engine
from headrace.settings.model import ModelSettings
from headrace.signals.base import Signal
from headrace.signals.tables import State
from headrace.training.ann import choose_search
from headrace.training.examples import Collector, Examples
from headrace.training.matrices import TimelineData
from headrace.training.ranker import fit_ranker
from headrace.training.timeline import LocalTimeline, Timeline

EXAMPLES = 50_000
TAIL_SHARE = 0.5
LONGEST_TAIL = 300_000
HEAVIEST = 20
WINDOW_SHARE = 0.06


def fit(
    histories: Histories,
    names: dict[int, str],
    settings: ModelSettings,
    catalog: Catalog | None = None,
) -> Engine:
    timeline = LocalTimeline.of(settings, histories, names, catalog)
    fit_until(timeline, len(timeline), catalog)
    if catalog is not None:
        timeline.engine.use_catalog(catalog)
    return timeline.engine


def fit_until(timeline: Timeline, stop: int, catalog: Catalog | None = None) -> Examples:
    """Fits every part of the timeline's engine to the events before `stop`, here or on a cluster.

    Returns the ranker's examples. They come from the newest events, in windows, each against
    signals that were fitted before it: one that saw the answer would be trusted too much.
    """
    engine, data = timeline.engine, TimelineData(timeline, stop, catalog)
    cuts, positions = _windows(timeline, stop)
    fitters = {signal: fitter for signal in engine.signals if (fitter := signal.fitter(data))}

    def fit_signals(window: int) -> dict[str, State]:
        due = (signal for signal in fitters if _is_due(signal, window, len(cuts) - 1))
        return {signal.name: fitters[signal](cuts[window]) for signal in due}

    # Playing the timeline takes one core, so the next window's signals are fitted beside it.
    with ThreadPoolExecutor(1) as background:
        coming = background.submit(fit_signals, 0)
        for window, start in enumerate(cuts):
            timeline.advance(start)
            engine.signals.use_fitted(coming.result(), len(engine.items))
            if window == 0:
                collector = Collector(engine, "for-you", positions)
            if start < stop:
                coming = background.submit(fit_signals, window + 1)
                for point in timeline.points(
                    positions[slice(*positions.searchsorted(cuts[window : window + 2]))]
                ):
                    collector.collect(timeline.encoded, point)
            if window == max(len(cuts) - 2, 0):
                ranker = engine.scorers.blend("for-you")
                if "ranker" in engine.settings.signals:
                    ranker = fit_ranker(collector.examples, ranker, engine.settings.seed)
                engine.scorers.use("for-you", ranker)
    choose_search(timeline, collector.examples)
    return collector.examples


def _is_due(signal: Signal, window: int, windows: int) -> bool:
    """After the last window, every signal is fitted to all events."""
    return not signal.fits or window == windows or window % -(-windows // signal.fits) == 0


def _windows(timeline: Timeline, stop: int) -> tuple[list[int], Longs]:
    """The windows' bounds, and the positions of the examples in them."""
    pool = _balanced(timeline, stop)
    events = timeline.older + max(stop - 2 * LONGEST_TAIL, 0) + len(pool)
    tail = min(int(events * TAIL_SHARE), LONGEST_TAIL, len(pool))
    windows = max(1, round(tail / max(events * WINDOW_SHARE, 1)))
    starts = [int(pool[-(tail * n // windows)]) for n in range(1, windows + 1) if tail]
    cuts = sorted({stop, *(min(timeline.start_of_instant(start), stop) for start in starts)})
    return cuts, _sample(timeline, pool[(pool >= cuts[0]) & timeline.listable()[pool]])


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


def _sample(timeline: Timeline, pool: Longs) -> Longs:
    """Chooses by a hash of the event, so that refits share examples and can be compared on them."""
    if len(pool) <= EXAMPLES:
        return pool
    hashes = timeline.engine.items.keys[timeline.items_at(pool)] + timeline.times[pool].view(
        np.uint64
    )
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    return np.sort(pool[np.argpartition(hashes, EXAMPLES)[:EXAMPLES]])
