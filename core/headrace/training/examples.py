"""The ranker's training examples: candidates and features at past moments, and what came next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.data.lists import empty_lists
from headrace.data.query import Query
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.simd import LANES, broadcast, pointer, store, widen
from headrace.ranking.kernel import Workspace
from headrace.ranking.ranker import UNITS, Ranker, Weights, score
from headrace.ranking.scoring import Scope
from headrace.ranking.views import view
from headrace.training.cases import Cases
from headrace.training.timeline import Timeline

_UNSCORED = empty_lists(1, 0, [])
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
    """Fills one placement's examples, a case at a time."""

    def __init__(self, timeline: Timeline, placement: str, cases: Cases) -> None:
        self._timeline, self._query, self._cases = timeline, Query(placement=placement), cases
        count, scorer = len(cases), timeline.engine.scorers[placement]
        tiles = np.zeros((0, len(scorer.ranker.features), LANES), np.int16)
        users = np.zeros((count, len(scorer.ranker.user_features)), np.float32)
        starts = np.zeros(count, np.int64)
        counts, labels, sources = np.zeros((3, count), np.int32)
        self.examples = Examples(users, starts, counts, labels + MISSED, sources, tiles)
        self._tiles_used = 0
        contexts = np.stack((cases.starts, cases.stops, cases.instants))
        self._firsts: Longs = np.flatnonzero(np.diff(contexts, prepend=-1, append=-1).any(axis=0))
        """Where each run of cases begins, and the last ends. A run, such as one basket,
        has the same candidates and features."""

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Each run that is asked between two positions, and its instant."""
        instants = self._cases.instants[self._firsts[:-1]]
        first, last = instants.searchsorted([start, stop]).tolist()
        return enumerate(instants[first:last].tolist(), first)

    def collect(self, run: int) -> None:
        (first, stop), engine = self._firsts[run : run + 2].tolist(), self._timeline.engine
        events, now = self._cases.ask(self._timeline, first)
        events, mode = view(events, self._query, engine.settings.repeats)
        scorer, scope = engine.scorers[self._query.placement], Scope(now, mode)
        with scorer.scratch(scope) as scratch:
            scorer.run(events, scope, scratch, _UNSCORED)
            tiles = self.examples.tiles
            if (needed := self._tiles_used + len(scratch.space.tiles)) > len(tiles):
                # In place, since a copy would double the largest array.
                tiles.resize((needed + needed // 32, *tiles.shape[1:]), refcheck=False)
            kept = self.examples, first, stop, self._tiles_used
            self._tiles_used += _keep(scratch.space, self._cases.answers, *kept)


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
    for example, answer in enumerate(examples.labels):
        if answer != MISSED:
            start, count = examples.starts[example], examples.counts[example]
            tiles = np.empty(((count + LANES - 1) // LANES, len(ones), LANES), np.float32)
            unpack_tiles(examples.tiles[start:], zeros, ones, tiles)
            scores = np.empty(len(tiles) * LANES, np.float32)
            units = np.empty((len(tiles), UNITS, LANES), np.float32)
            score(ranker, examples.users[example], tiles, biases, units, scores)
            ranks[example] = 0
            for other in range(count):
                tied_before = scores[other] == scores[answer] and other < answer
                ranks[example] += scores[other] > scores[answer] or tied_before
    return ranks
