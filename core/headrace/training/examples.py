"""What the ranker saw at past moments, and what came next."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Floats, Ints, Longs
from headrace.data.profile import EncodedHistories
from headrace.kernels.jit import kernel, no_alloc
from headrace.kernels.simd import LANES, broadcast, pointer, store, widen
from headrace.ranking.describing import describe
from headrace.ranking.features import USER_FEATURES
from headrace.ranking.ranker import UNITS, Ranker, score
from headrace.ranking.workspace import Model, Workspace
from headrace.training.timeline import Timeline

MISSED = -1
STEP = np.float32(1 / 1000)
"""Features are kept as 16-bit multiples of this, which halves a refit's largest array."""


class Examples(NamedTuple):
    """A row per moment, except in `tiles`."""

    positions: Longs
    """Each event's position in the replay, ascending."""
    users: Floats
    starts: Longs
    counts: Ints
    """Example e's candidates fill `counts[e]` lanes of `tiles` from tile `starts[e]` on."""
    answers: Ints
    """Which candidate came next; `MISSED` if none did, and then no candidate is kept."""
    searched: Bools
    """Whether only the search by ALS factors put that candidate forward."""
    tiles: Array

    def where(self, chosen: Bools) -> "Examples":
        return Examples._make([*(column[chosen] for column in self[:-1]), self.tiles])


class Collector:
    """Fills the examples for given positions, in as many stretches as the caller likes."""

    def __init__(self, replay: Timeline, positions: Longs) -> None:
        self._replay, self._done, self._tiles_used = replay, 0, 0
        count = len(positions)
        with replay.engine.workspace(1) as space:
            # Pages that are never written cost no memory.
            tiles = np.zeros((count * len(space.tiles), *space.tiles.shape[1:]), np.int16)
        self.examples = Examples(
            positions,
            np.zeros((count, len(USER_FEATURES)), np.float32),
            np.zeros(count, np.int64),
            np.zeros(count, np.int32),
            np.full(count, MISSED, np.int32),
            np.zeros(count, np.bool_),
            tiles,
        )

    def collect_until(self, stop: int) -> None:
        """Describes the candidates at the instant before each event, up to position `stop`."""
        replay, examples, model = self._replay, self.examples, self._replay.engine.model
        first, self._done = self._done, int(examples.positions.searchsorted(stop))
        moments = replay.moments(examples.positions[first : self._done])
        add_extras = replay.engine.extras.writer() if replay.engine.extras.names else None
        with replay.engine.workspace(1) as space:
            for index, moment in enumerate(moments, first):
                examples.starts[index] = start = self._tiles_used
                used = _collect(model, replay.past, *moment, space, examples, index)
                if used and add_extras:
                    add_extras(replay.past, moment.start, moment.stop, space)
                    _pack_tiles(space.tiles[:used], examples.tiles[start:])
                self._tiles_used += used


@no_alloc
def _collect(
    model: Model,
    past: EncodedHistories,
    event: int,
    start: int,
    stop: int,
    now: int,
    space: Workspace,
    examples: Examples,
    index: int,
) -> int:
    """Fills one example, and returns how many tiles it took."""
    # A literal 1 would have numba compile `describe` a second time.
    nothing_found = examples.starts[:0]
    count = describe(model, past, start, stop, now, np.intp(1), nothing_found, space)  # type: ignore[arg-type]
    for answer, row in enumerate(space.candidates.rows[:count]):
        if row == past.row[event]:
            examples.counts[index], examples.answers[index] = count, answer
            examples.searched[index] = answer >= space.candidates.filled[1]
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
def answer_ranks(ranker: Ranker, examples: Examples) -> Ints:
    """Where `ranker` would have listed each next item, from 0; `MISSED` if nowhere."""
    ranks = np.full(len(examples.counts), MISSED, np.int32)
    biases = np.empty(UNITS, np.float32)
    zeros, ones = np.zeros_like(ranker.linear), np.ones_like(ranker.linear)
    for example, answer in enumerate(examples.answers):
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
