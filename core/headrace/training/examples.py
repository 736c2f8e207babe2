"""The ranker's training examples: candidates and features at past moments, and what came next."""

from collections.abc import Iterable, Iterator
from heapq import merge
from threading import Lock
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.data.lists import empty_lists
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.simd import LANES, broadcast, pointer, store, widen
from headrace.ranking.kernel import Workspace
from headrace.ranking.ranker import UNITS, Ranker, Weights, score
from headrace.ranking.scoring import Scope, Scorer
from headrace.ranking.views import view
from headrace.signals.registry import Signals
from headrace.training.cases import Cases
from headrace.training.timeline import Timeline

_UNSCORED = empty_lists(1, 0, [])
_FIRST_TILES = 10_000
MISSED = -1
STEP = np.float32(1 / 1000)
"""Features are kept as 16-bit multiples of this, which halves a refit's largest array."""


class Examples(NamedTuple):
    """A row per case, except in `tiles`."""

    users: Floats
    starts: Longs
    counts: Ints
    """Example e's candidates fill `counts[e]` lanes of `tiles` from tile `starts[e]` on."""
    labels: Ints
    """Which candidate came next; `MISSED` if none did, and then no candidate is kept."""
    sources: Ints
    """The first of the scorer's signals that put that candidate forward."""
    tiles: Array

    def where(self, chosen: Bools) -> "Examples":
        return Examples._make([*(column[chosen] for column in self[:-1]), self.tiles])


class TrainingSet(NamedTuple):
    """What one placement's ranker was learned from."""

    cases: Cases
    blend: Ranker
    examples: Examples


class Collector:
    """Fills one placement's examples. Several threads may do so, each with its own timeline."""

    def __init__(self, timeline: Timeline, placement: str, cases: Cases) -> None:
        engine, self._placement, self._answers = timeline.engine, placement, cases.answers
        self._events, self._mode = view(
            cases.events, Query(placement=placement), engine.settings.repeats
        )
        contexts = np.stack((cases.starts, cases.stops, cases.instants))
        self._firsts: Longs = np.flatnonzero(np.diff(contexts, prepend=-1, append=-1).any(axis=0))
        """Where each run of cases begins, and the last ends. A run, such as one basket,
        has the same candidates and features."""
        self._runs = runs = cases[self._firsts[:-1]]
        self._nows = timeline.times[(runs.instants - 1).clip(0)]
        self._spans = np.column_stack((runs.starts, runs.stops))
        count, scorer = len(cases), engine.scorers[placement]
        self._ranker, self.signals = scorer.ranker, scorer.used
        tiles = np.zeros((_FIRST_TILES, len(scorer.ranker.features), LANES), np.int16)
        users = np.zeros((count, len(scorer.ranker.user_features)), np.float32)
        starts = np.zeros(count, np.int64)
        counts, labels, sources = np.zeros((3, count), np.int32)
        self.examples = Examples(users, starts, counts, labels + MISSED, sources, tiles)
        self._tiles_used, self._runs_done, self._lock = 0, 0, Lock()

    def collect(self, signals: Signals, start: int, stop: int) -> Iterator[int]:
        """For the runs between two positions. It yields each one's instant, and goes on once the
        signals have learned up to there."""
        scorer = Scorer(signals, self._placement, self._ranker)
        with scorer.scratch(Scope(0, self._mode)) as scratch:
            for run in range(*self._runs.instants.searchsorted([start, stop])):
                yield self._runs.instants.item(run)
                first, last = self._firsts[run : run + 2].tolist()
                scope = Scope(self._nows.item(run), self._mode, answers=self._answers[first:last])
                events = EncodedHistories(self._spans[run], *self._events[1:])
                scorer.run(events, scope, scratch, _UNSCORED)
                self._keep(scratch.space, first, last)

    def _keep(self, space: Workspace, first: int, last: int) -> None:
        with self._lock:
            tiles, used = self.examples.tiles, self._tiles_used
            self._runs_done += 1
            if (needed := used + len(space.tiles)) > len(tiles):
                # Room for all the runs, since a later copy would double the largest array.
                # Pages that are never written cost no memory.
                expected = needed * len(self._runs) // self._runs_done
                grown = np.zeros((expected * 2, *tiles.shape[1:]), np.int16)
                grown[:used] = tiles[:used]
                self.examples = self.examples._replace(tiles=grown)
            self._tiles_used += _keep(space, self._answers, self.examples, first, last, used)


def collect(collectors: Iterable[Collector], timeline: Timeline, stop: int) -> None:
    """Every placement's examples from the timeline's position to `stop`, in order of time."""
    asked = (each.collect(timeline.engine.signals, timeline.position, stop) for each in collectors)
    for instant in merge(*asked):
        timeline.advance(instant)


@no_alloc
def _keep(
    space: Workspace, answers: Ints, examples: Examples, first: int, stop: int, start: int
) -> int:
    """Fills the examples whose answers are candidates, and returns how many tiles they took."""
    count, tiles = space.candidates.filled[0], 0
    for index in range(first, stop):
        for label, row in enumerate(space.candidates.rows[:count]):
            if row == answers[index]:
                examples.starts[index], examples.counts[index] = start, count
                examples.labels[index] = label
                for added in space.added:
                    examples.sources[index] += added <= label
                for feature, value in enumerate(space.user_features):
                    examples.users[index, feature] = value
                tiles = (count + LANES - 1) // LANES
    _pack_tiles(space.tiles[:tiles], examples.tiles[start:])
    return tiles


@no_alloc
def _pack_tiles(tiles: Floats, out: Array) -> None:
    values, kept = pointer(tiles, 0), pointer(out, 0)
    for at in range(tiles.size):
        kept[at] = min(max(np.int32(np.rint(values[at] / STEP)), -32767), 32767)


@no_alloc
def unpack_tiles(kept: Array, mean: Floats, scale: Floats, out: Floats) -> None:
    """out = (the kept features - mean) * scale"""
    for tile in range(len(out)):
        for feature in range(len(mean)):
            at = (tile * len(mean) + feature) * LANES
            values = widen(kept, at) * broadcast(STEP)
            store(out, at, (values - broadcast(mean[feature])) * broadcast(scale[feature]))


@kernel
def answer_ranks(ranker: Weights, examples: Examples) -> Ints:
    """Where `ranker` would have listed each next item, from 0; `MISSED` if nowhere."""
    ranks = np.full(len(examples.counts), MISSED, np.int32)
    biases = np.empty(UNITS, np.float32)
    zeros, ones = np.zeros_like(ranker.linear), np.ones_like(ranker.linear)
    scored, scores = -1, np.empty(0, np.float32)
    for example, answer in enumerate(examples.labels):
        if answer == MISSED:
            continue
        start, count = examples.starts[example], examples.counts[example]
        if start != scored:  # The items of one basket share their candidates.
            tiles = np.empty(((count + LANES - 1) // LANES, len(ones), LANES), np.float32)
            unpack_tiles(examples.tiles[start:], zeros, ones, tiles)
            scored, scores = start, np.empty(len(tiles) * LANES, np.float32)
            units = np.empty((len(tiles), UNITS, LANES), np.float32)
            score(ranker, examples.users[example], tiles, biases, units, scores)
        rank = 0
        for other in range(count):
            tied_before = (scores[other] == scores[answer]) & (other < answer)
            rank += (scores[other] > scores[answer]) | tied_before
        ranks[example] = rank
    return ranks
