"""Test-then-learn: where a log is cut, when it is refitted, and the engine's own lists."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from headrace.arrays import Bools, Ints
from headrace.data.catalog import Catalog
from headrace.data.histories import SECOND, Histories
from headrace.data.lists import PERSONAL
from headrace.data.products import ProductCatalog
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.errors import HeadraceError
from headrace.placements.built_in import LEARNED
from headrace.settings.model import ModelSettings
from headrace.training.cases import Cases, targets_in
from headrace.training.recipe import fit_until
from headrace.training.timeline import LocalTimeline, Timeline
from headrace_batch.evaluation.metrics import MISSED

HOUR, DAY = 3600, 86_400
FEWEST_CASES = 20
MOST_REFITS = 10

Step = TypeVar("Step")


class Track(Protocol):
    """Yields `steps`, and may show how far it has come."""

    def __call__(self, label: str, steps: Sequence[Step]) -> Iterable[Step]: ...


def silently(label: str, steps: Sequence[Step]) -> Iterable[Step]:
    return steps


class Log(NamedTuple):
    histories: Histories
    names: dict[int, str]
    catalog: Catalog | None = None
    """Signals read it. It hides nothing, and every id is then taken to be real."""
    undated_from: float = math.inf
    """Rows with no time are given times from this one on, which keep their order and no more."""

    def with_catalog(self, catalog: Catalog) -> "Log":
        """Its groups make each variant's events count for its product, for every contender."""
        if not isinstance(found := ProductCatalog.of(catalog), ProductCatalog):
            return self._replace(catalog=catalog)
        return Log(*found.products.merged(self.histories, self.names), found, self.undated_from)

    def replay(self, settings: ModelSettings) -> LocalTimeline:
        return LocalTimeline(Engine(settings), self.histories, self.names)


class Run(NamedTuple):
    """One contender's answer to every case."""

    lists: Ints
    """(cases, k) item rows, best first, then `MISSED`."""
    cold: Bools
    """Whether it had nothing personal to go on."""
    settings: dict[str, Any]
    fit_seconds: float | None = None
    """Of the last refit."""


def cases_between(timeline: LocalTimeline, first: float, last: float, most: int) -> Cases:
    """A sample of the events between two shares of the log. Refuses a log that has too few."""
    if not len(timeline):
        raise HeadraceError(
            "the log has no events of a type with a positive weight; name its types in `weights`"
        )
    start, stop = (timeline.start_of_instant(int(len(timeline) * share)) for share in (first, last))
    if not start and len(timeline) >= FEWEST_CASES:
        raise HeadraceError(
            f"the first {first:.0%} of the events share one time, so none comes before another; "
            "check the time column (times in the future count as now)"
        )
    cases = Cases.sample(timeline, start, stop, most, timeline.engine.settings.seed)
    if len(cases) < FEWEST_CASES:
        repeats = timeline.engine.settings.repeats
        raise HeadraceError(
            f"too little to judge: between {first:.0%} and {last:.0%} of the log's "
            f"{len(timeline):,} events, {len(cases)} can be predicted "
            f"and {FEWEST_CASES} are needed; "
            "use a longer log" + ("" if repeats else ", or count repeats with --set repeats=true")
        )
    return cases


def placement_cases(timeline: LocalTimeline, start: int, most: int) -> dict[str, Cases]:
    """From position `start` on, a sample for each other learned placement that has enough."""
    random, found = np.random.default_rng(timeline.engine.settings.seed), {}
    for placement in LEARNED[1:]:
        pool = targets_in(timeline, np.arange(start, len(timeline)), placement)
        cases = Cases.at(timeline, np.sort(random.permutation(pool)[:most]), placement)
        found[placement] = cases[cases.instants >= start]
    return {placement: cases for placement, cases in found.items() if len(cases) >= FEWEST_CASES}


def between_refits(timeline: LocalTimeline, cases: Cases) -> list[slice]:
    """The cases after each refit. Refits are a day apart, or a tenth of the cases' time."""
    times = timeline.times[cases.positions]
    gap = max(DAY * SECOND, int(times[-1] - times[0]) // MOST_REFITS + 1)
    bounds = [0]
    while bounds[-1] < len(cases):
        bounds.append(int(times.searchsorted(times[bounds[-1]] + gap)))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def run_engine(
    log: Log, settings: ModelSettings, cases: Cases, k: int, periods: Iterable[slice]
) -> Run:
    return run_placements(log, settings, {"for-you": cases}, k, periods)["for-you"]


def run_placements(
    log: Log, settings: ModelSettings, cases: Mapping[str, Cases], k: int, periods: Iterable[slice]
) -> dict[str, Run]:
    """Each period of for-you's cases begins with a refit from nothing, and then learns live."""
    bounds, parts = np.append(cases["for-you"].instants, np.iinfo(np.int64).max), []
    for period in periods:
        timeline, started = log.replay(settings), time.perf_counter()
        fit_until(timeline, int(bounds[period.start]), log.catalog)
        seconds, span = time.perf_counter() - started, bounds[[period.start, period.stop]]
        due = {name: each[slice(*each.instants.searchsorted(span))] for name, each in cases.items()}
        parts.append(engine_runs(timeline, due, Query(k, unverified=bool(log.catalog))))
    lists = {name: np.concatenate([part[name].lists for part in parts]) for name in cases}
    cold = {name: np.concatenate([part[name].cold for part in parts]) for name in cases}
    return {name: Run(lists[name], cold[name], {}, seconds) for name in cases}


def engine_runs(timeline: Timeline, cases: Mapping[str, Cases], query: Query) -> dict[str, Run]:
    """What the timeline's engine lists for each placement's cases, as it learns its way past."""
    runs, asked = {}, []
    for name, each in cases.items():
        lists, own = np.full((len(each), query.k), MISSED, np.int32), query._replace(placement=name)
        runs[name] = Run(lists, np.zeros(len(each), np.bool_), {})
        asked += [(instant, name, case, own) for case, instant in enumerate(each.instants.tolist())]
    for _, name, case, own in sorted(asked):
        events, now = cases[name].ask(timeline, case)
        found = timeline.engine.rank(events, own, now)
        runs[name].lists[case, : found.lengths[0]] = found.rows[0, : found.lengths[0]]
        runs[name].cold[case] = found.sources[0] != PERSONAL
    return runs
