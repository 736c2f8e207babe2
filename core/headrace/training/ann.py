"""Whether a generation needs an index, and how hard the index must search."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs, Single
from headrace.data.profile import clear_marks, read_profile
from headrace.models.ann import Index
from headrace.ranking.describing import NEAREST_QUOTA
from headrace.signals.candidates import admit_found, admit_nearest
from headrace.training.timeline import Timeline

TOP = 20
LEAST_RECALL = 0.98
DEEP_SCAN = 25_000
"""An exact scan that reads fewer items than this, on average, is fast enough to keep."""

_AIM = 0.99
_MOMENTS, _NEWEST = 2000, 100_000


class Query(NamedTuple):
    """What a user searches with, just after their events `start:stop`."""

    start: int
    stop: int
    vector: Floats


def index_for(replay: Timeline) -> Index | None:
    """An index of the engine's factors, if it saves most of the exact scan and misses little.

    Half of the queries choose the number of probes, and the other half measure the recall.
    """
    engine = replay.engine
    if len(engine.taste.by_norm) <= DEEP_SCAN:
        return None
    queries = recent_queries(replay, np.random.default_rng(engine.settings.seed))
    exact = [nearest(replay, query) for query in queries]
    depths = scan_depths(replay, queries, exact)
    if len(queries) < _MOMENTS / 4 or depths.mean() <= DEEP_SCAN:
        return None

    # Items too short for all but the deepest scans to reach would only fill the cells.
    reach = max(int(np.quantile(depths, 0.99)), DEEP_SCAN)
    index = Index.build(engine.taste.factors, engine.taste.by_norm[:reach], engine.settings.seed)
    half = len(queries) // 2
    while recall(replay, index, queries[:half], exact[:half]) < _AIM:
        probes = index.probes + index.probes // 4 + 1
        if probes * reach / index.cells > depths.mean() / 2:
            break
        index.probes = probes
    index.recall = recall(replay, index, queries[half:], exact[half:])
    return index if index.recall >= LEAST_RECALL else None


def recent_queries(replay: Timeline, random: np.random.Generator) -> list[Query]:
    """Drawn by event, as lists are made, from the newest that the replay has learned."""
    newest = np.arange(max(replay.position - _NEWEST, 0), replay.position)
    events = replay.events_at(random.choice(newest, min(_MOMENTS, len(newest)), replace=False))
    engine, offsets = replay.engine, replay.histories.offsets
    starts = offsets[np.searchsorted(offsets, events, "right") - 1]
    return [
        Query(start, stop, vector)
        for start, stop in zip(starts.tolist(), (events + 1).tolist(), strict=True)
        for vector in engine.search_vectors(replay.past, np.array([start, stop]))
        if vector.any()
    ]


def nearest(replay: Timeline, query: Query, found: Longs | None = None) -> Ints:
    """The query's quota of unseen items, best first, among an index's finds or else of all.

    It is empty if the finds are too few, so that a list would turn to the exact scan.
    """
    engine, past, (start, stop, vector) = replay.engine, replay.past, query
    with engine.workspace(1) as space:
        candidates = space.candidates
        read_profile(past, start, stop, engine.switches.repeats, space.profile)
        candidates.filled[0] = 0
        if found is None:
            norm: Single = np.linalg.norm(vector)
            admit_nearest(candidates, engine.taste, vector, norm, NEAREST_QUOTA)
        else:
            admit_found(candidates, engine.taste, vector, found, NEAREST_QUOTA)
        rows = candidates.rows[: candidates.filled[0]].copy()
        clear_marks(past.row[start:stop], candidates.marks)
        clear_marks(rows, candidates.marks)
    return rows[np.argsort(-engine.taste.factors[rows] @ vector)[:NEAREST_QUOTA]]


def scan_depths(replay: Timeline, queries: list[Query], exact: list[Ints]) -> Longs:
    """How many items are long enough that an exact scan cannot rule them out unread."""
    taste = replay.engine.taste
    bars = [
        taste.factors[rows[-1]] @ vector / np.linalg.norm(vector)
        if len(rows) == NEAREST_QUOTA
        else 0
        for (_, _, vector), rows in zip(queries, exact, strict=True)
    ]
    return np.searchsorted(-taste.norms[taste.by_norm], np.negative(bars), "right")


def recall(replay: Timeline, index: Index, queries: list[Query], exact: list[Ints]) -> float:
    """The share of the `exact` top items that the index finds, for the queries that it answers.

    It is 0 if most queries are left to the exact scan, since the index then saves little.
    """
    found = index.search(np.array([query.vector for query in queries]))
    shares = [
        np.isin(rows[:TOP], answer[:TOP]).mean()
        for query, rows, offered in zip(queries, exact, found, strict=True)
        if len(answer := nearest(replay, query, offered))
    ]
    return float(np.mean(shares)) if len(shares) > len(queries) / 2 else 0.0
