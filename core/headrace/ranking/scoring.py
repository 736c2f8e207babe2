"""Calls of the ranking kernel."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Longs
from headrace.data.profile import EncodedHistories
from headrace.data.query import PERSONAL, TRENDING, Lists, empty_lists
from headrace.kernels.simd import LANES
from headrace.ranking.describing import describe
from headrace.ranking.ranker import Ranker
from headrace.ranking.ranking import list_best, rank_users, ranking_scratch
from headrace.ranking.workspace import NO_ROWS, Model, Workspace

if TYPE_CHECKING:
    from headrace.engine import Engine


class Described(NamedTuple):
    """What lies behind one user's scores."""

    rows: Ints
    user: Floats
    features: Floats
    """(rows, the ranker's features)"""
    content: Floats
    """What is added to the ranker's score of an item with no events."""


class Scorer:
    """An engine's scores at one moment, by its own ranker or by a fixed blend."""

    def __init__(self, engine: "Engine", ranker: Ranker, now: int) -> None:
        self.engine, self.ranker, self.now = engine, ranker, now
        self._by_content = ranker is engine.ranker and bool(engine.stock.listings)

    def best(
        self,
        past: EncodedHistories,
        offsets: Longs,
        k: int,
        marks: Bytes | None,
        offered: Ints | None,
    ) -> Lists:
        lists = empty_lists(len(offsets) - 1, k, self.engine.names)
        self.fill(past, offsets, marks, offered, lists)
        return lists

    def fill(
        self,
        past: EncodedHistories,
        offsets: Longs,
        marks: Bytes | None,
        offered: Ints | None,
        out: Lists,
    ) -> None:
        """Writes each user's best of `offered`, or of all items, less those that `marks` bars."""
        if offered is not None and not len(offered):
            out.sources[:] = np.where(np.diff(offsets), PERSONAL, TRENDING)
            return
        offered = NO_ROWS if offered is None else offered
        with self.engine.workspace(max(out.rows.shape[1], len(offered)), marks) as space:
            self._run(past, offsets, offered, space, out)

    def describe(self, past: EncodedHistories, rows: Ints) -> Described:
        """For one user, and those of `rows` that they may be shown."""
        with self.engine.workspace(len(rows)) as space:
            self._run(past, np.array([0, len(past.row)]), rows, space, empty_lists(1, 1, []))
            count = space.candidates.filled[0] if len(rows) else 0
            tiles = space.tiles[: count // LANES + 1, : len(self.ranker.linear)]
            features = tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:count]
            content = (
                space.candidates.scores[:count] if self._by_content else np.zeros(count, np.float32)
            )
            parts = space.candidates.rows[:count], space.user_features, features, content
            return Described._make(part.copy() for part in parts)

    def _run(
        self, past: EncodedHistories, offsets: Longs, offered: Ints, space: Workspace, out: Lists
    ) -> None:
        engine, found = self.engine, np.empty((len(out), 0), np.int64)
        model = engine.model
        if len(offered):
            model = model._replace(offered=offered)
        elif engine.index:
            found = engine.index.search(engine.search_vectors(past, offsets))
        if self.ranker.extras:
            self._run_with_extras(model, past, offsets, found, space, out)
        else:
            inputs = model, self.ranker, self._by_content, past, offsets, self.now, found
            rank_users(*inputs, space, out.rows, out.scores, out.lengths, out.sources)

    def _run_with_extras(
        self,
        model: Model,
        past: EncodedHistories,
        offsets: Longs,
        found: Longs,
        space: Workspace,
        out: Lists,
    ) -> None:
        """`rank_users` with one more step. As a kernel, each set of extras would compile anew."""
        add_extras, scratch = self.engine.extras.writer(), ranking_scratch(len(space.tiles))
        ranking, k = (model.live.trend, self.ranker, self._by_content), out.rows.shape[1]
        for user, (start, stop) in enumerate(pairwise(offsets.tolist())):
            count = describe(model, past, start, stop, self.now, k, found[user], space)
            add_extras(past, start, stop, space)
            described = space.candidates, count, space.user_features, space.tiles
            out.lengths[user], out.sources[user] = list_best(
                *ranking, described, scratch, out.rows[user], out.scores[user]
            )
