"""What the ranker saw at past moments, and what came next."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Floats, Ints, Longs
from headrace.kernels import kernel
from headrace.model.describing import describe
from headrace.model.features import ITEM_FEATURES, USER_FEATURES
from headrace.model.ranker import UNITS, Ranker, score
from headrace.model.replay import Replay
from headrace.model.simd import LANES, aligned_zeros

MISSED = -1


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
    tiles: Floats

    def where(self, chosen: Bools) -> "Examples":
        positions, users, starts, counts, answers, tiles = self
        return Examples(
            positions[chosen], users[chosen], starts[chosen], counts[chosen], answers[chosen], tiles
        )


class Collector:
    """Fills the examples for given positions, in as many stretches as the caller likes."""

    def __init__(self, replay: Replay, positions: Longs) -> None:
        self._replay, self._done, self._tiles_used = replay, 0, 0
        count = len(positions)
        with replay.engine.workspace(1) as space:
            # Pages that are never written cost no memory.
            tiles = aligned_zeros(count * len(space.tiles), len(ITEM_FEATURES), LANES)
        self.examples = Examples(
            positions,
            np.zeros((count, len(USER_FEATURES)), np.float32),
            np.zeros(count, np.int64),
            np.zeros(count, np.int32),
            np.full(count, MISSED, np.int32),
            tiles,
        )

    def collect_until(self, stop: int) -> None:
        """Describes the candidates at the instant before each event, up to position `stop`."""
        replay, engine = self._replay, self._replay.engine
        positions, users, starts, counts, answers, tiles = self.examples
        first, self._done = self._done, int(positions.searchsorted(stop))
        model, moments = engine.model, replay.moments(positions[first : self._done])
        with engine.workspace(1) as space:
            for index, (event, start, end, now) in enumerate(moments, first):
                count = describe(model, replay.past, start, end, now, 1, space)
                (hits,) = (space.candidates.rows[:count] == replay.past.row[event]).nonzero()
                if len(hits):
                    starts[index], counts[index], answers[index] = self._tiles_used, count, hits[0]
                    users[index], used = space.user_features, -(-count // LANES)
                    self._tiles_used += used
                    tiles[starts[index] : self._tiles_used] = space.tiles[:used]


@kernel
def answer_ranks(ranker: Ranker, examples: Examples) -> Ints:
    """Where `ranker` would have listed each next item, from 0; `MISSED` if nowhere."""
    ranks = np.full(len(examples.counts), MISSED, np.int32)
    biases = np.empty(UNITS, np.float32)
    for example, answer in enumerate(examples.answers):
        if answer != MISSED:
            start, count = examples.starts[example], examples.counts[example]
            tiles = examples.tiles[start : start + (count + LANES - 1) // LANES]
            scores = np.empty(len(tiles) * LANES, np.float32)
            units = np.empty((len(tiles), UNITS, LANES), np.float32)
            score(ranker, examples.users[example], tiles, biases, units, scores)
            ranks[example] = 0
            for other in range(count):
                tied_before = scores[other] == scores[answer] and other < answer
                ranks[example] += scores[other] > scores[answer] or tied_before
    return ranks
