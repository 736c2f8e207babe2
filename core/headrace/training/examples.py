"""What the ranker saw at past moments, and what came next."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.data.profile import EncodedHistories
from headrace.data.query import empty_lists
from headrace.engine import Engine
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.simd import LANES, broadcast, pointer, store, widen
from headrace.ranking.kernel import Workspace
from headrace.ranking.ranker import UNITS, Weights, score
from headrace.ranking.scoring import Scope
from headrace.training.timeline import ExamplePoint

_UNSCORED = empty_lists(1, 0, [])
MISSED = -1
STEP = np.float32(1 / 1000)
"""Features are kept as 16-bit multiples of this, which halves a refit's largest array."""


class Examples(NamedTuple):
    """A row per example, except in `tiles`."""

    positions: Longs
    """Each event's position in the timeline, ascending."""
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


class Collector:
    """Fills one placement's examples, at given positions of a timeline."""

    def __init__(self, engine: Engine, placement: str, positions: Longs) -> None:
        self._engine, self._placement, self._done, self._tiles_used = engine, placement, 0, 0
        count, scorer = len(positions), engine.scorers[placement]
        with scorer.scratch(Scope(0, False)) as (_, space, _):
            # Pages that are never written cost no memory.
            tiles = np.zeros((count * len(space.tiles), *space.tiles.shape[1:]), np.int16)
        users = np.zeros((count, len(scorer.ranker.user_features)), np.float32)
        starts, (counts, labels, sources) = (
            np.zeros(count, np.int64),
            np.zeros((3, count), np.int32),
        )
        self.examples = Examples(positions, users, starts, counts, labels + MISSED, sources, tiles)

    def collect(self, events: EncodedHistories, point: ExamplePoint) -> None:
        """Takes the candidates and features of the next position, whose instant this is."""
        scorer, examples, index = self._engine.scorers[self._placement], self.examples, self._done
        scope = Scope(point.now, self._engine.settings.repeats)
        with scorer.scratch(scope) as scratch:
            scorer.run(events.between(point.start, point.stop), scope, scratch, _UNSCORED)
            examples.starts[index] = self._tiles_used
            self._tiles_used += _keep(scratch.space, events.row[point.event], examples, index)
        self._done += 1


@no_alloc
def _keep(space: Workspace, answer: int, examples: Examples, index: int) -> int:
    """Fills one example if the answer is among its candidates; returns how many tiles it took."""
    count = space.candidates.filled[0]
    for label, row in enumerate(space.candidates.rows[:count]):
        if row == answer:
            examples.counts[index], examples.labels[index] = count, label
            for added in space.added:
                examples.sources[index] += added <= label
            for feature, value in enumerate(space.user_features):
                examples.users[index, feature] = value
            tiles = space.tiles[: (count + LANES - 1) // LANES]
            _pack_tiles(tiles, examples.tiles[examples.starts[index] :])
            return len(tiles)
    return 0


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
            store(
                out,
                at,
                (widen(kept, at) * broadcast(STEP) - broadcast(mean[feature]))
                * broadcast(scale[feature]),
            )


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
