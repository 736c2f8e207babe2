"""Chooses how a generation searches its factors: not at all, exactly, or through an index."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs
from headrace.data.candidates import empty_candidates
from headrace.data.profile import empty_profile, read_profile
from headrace.models.als.search import add_ann_hits, add_nearest
from headrace.models.ann import Index, has_faiss
from headrace.signals.fold_in import QUOTA
from headrace.training.examples import MISSED, TrainingSet, answer_ranks
from headrace.training.timeline import Timeline

TOP = 20
LEAST_RECALL = 0.98
DEEP_SCAN = 25_000
"""An exact scan that reads fewer items than this, on average, is fast enough to keep."""

SEARCH_SHARE, ENOUGH_HITS = 0.001, 5_000
_AIM = 0.99
_SEARCHES, _NEWEST = 2000, 100_000


class SampleQuery(NamedTuple):
    """What a user searches with, just after their events `start:stop`."""

    start: int
    stop: int
    vector: Floats


def choose_search(timeline: Timeline, learned: TrainingSet) -> None:
    """Turns the search by factors off if it adds hardly any hit. Otherwise it tries an index.

    This is the slowest source of candidates, and where items age fast it finds only old ones.
    """
    scorer, factors = timeline.engine.scorers["for-you"], timeline.engine.signals.factors
    _, blend, examples = learned
    ranks = answer_ranks(scorer.ranker.over(blend.features, blend.user_features).weights, examples)
    own = examples.sources[(ranks != MISSED) & (ranks < TOP)] == scorer.signals.index(factors)
    if len(own) >= ENOUGH_HITS and own.mean() < SEARCH_SHARE:
        factors.search_with(None, items=0)
    else:
        factors.search_with(index_for(timeline))


def index_for(timeline: Timeline) -> Index | None:
    """An index of the engine's factors, if it saves most of the exact scan and misses little.

    Half of the queries choose the number of probes, and the other half measure the recall.
    """
    fitted, seed = timeline.engine.signals.factors.fitted, timeline.engine.settings.seed
    if len(fitted.by_norm) <= DEEP_SCAN:
        return None
    queries = recent_queries(timeline, np.random.default_rng(seed))
    exact = [nearest(timeline, query) for query in queries]
    depths = scan_depths(timeline, queries, exact)
    if len(queries) < _SEARCHES / 4 or depths.mean() <= DEEP_SCAN or not has_faiss():
        return None

    # An item of so low a norm that 99% of exact scans never reach it is left out of the index.
    reach = max(int(np.quantile(depths, 0.99)), DEEP_SCAN)
    index = Index.build(fitted.factors, fitted.by_norm[:reach], seed)
    half = len(queries) // 2
    while recall(timeline, index, queries[:half], exact[:half]) < _AIM:
        probes = index.probes + index.probes // 4 + 1
        if probes * reach / index.cells > depths.mean() / 2:
            break
        index.probes = probes
    index.recall = recall(timeline, index, queries[half:], exact[half:])
    return index if index.recall >= LEAST_RECALL else None


def recent_queries(timeline: Timeline, random: np.random.Generator) -> list[SampleQuery]:
    """The queries after a sample of the newest events, so that active users count for more."""
    newest = np.arange(max(timeline.position - _NEWEST, 0), timeline.position)
    events = timeline.events_at(random.choice(newest, min(_SEARCHES, len(newest)), replace=False))
    factors, offsets = timeline.engine.signals.factors, timeline.histories.offsets
    scratch = empty_profile(timeline.engine.signals.capacity), factors.scratch(0)
    starts = offsets[np.searchsorted(offsets, events, "right") - 1]
    return [
        SampleQuery(start, stop, vector)
        for start, stop in zip(starts.tolist(), (events + 1).tolist(), strict=True)
        for vector in factors.search_vectors(timeline.encoded.between(start, stop), *scratch)
        if vector.any()
    ]


def nearest(timeline: Timeline, query: SampleQuery, found: Longs | None = None) -> Ints:
    """The query's quota of unseen items, best first, among an index's hits or among all.

    It is empty if the hits are too few, so that a list would turn to the exact scan.
    """
    engine, (start, stop, vector) = timeline.engine, query
    fitted, profile = engine.signals.factors.fitted, empty_profile(engine.signals.capacity)
    candidates = empty_candidates(profile.flags, QUOTA)
    read_profile(timeline.encoded.between(start, stop), 0, 0, engine.settings.repeats, profile)
    if found is None:
        add_nearest(candidates, fitted, vector, QUOTA)
    else:
        add_ann_hits(candidates, fitted, vector, found, QUOTA, False)
    rows = candidates.rows[: candidates.filled[0]]
    return rows[np.argsort(-fitted.factors[rows] @ vector)[:QUOTA]]


def scan_depths(timeline: Timeline, queries: list[SampleQuery], exact: list[Ints]) -> Longs:
    """How many items are long enough that an exact scan cannot rule them out unread."""
    fitted = timeline.engine.signals.factors.fitted
    least = [
        fitted.factors[rows[-1]] @ vector / np.linalg.norm(vector) if len(rows) == QUOTA else 0
        for (_, _, vector), rows in zip(queries, exact, strict=True)
    ]
    return np.searchsorted(-fitted.norms[fitted.by_norm], np.negative(least), "right")


def recall(
    timeline: Timeline, index: Index, queries: list[SampleQuery], exact: list[Ints]
) -> float:
    """The share of the `exact` top items that the index finds, for the queries that it answers.

    It is 0 if most queries are left to the exact scan, since the index then saves little.
    """
    found = index.search(np.array([query.vector for query in queries]))
    shares = [
        np.isin(rows[:TOP], answer[:TOP]).mean()
        for query, rows, offered in zip(queries, exact, found, strict=True)
        if len(answer := nearest(timeline, query, offered))
    ]
    return float(np.mean(shares)) if len(shares) > len(queries) / 2 else 0.0
