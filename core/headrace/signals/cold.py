"""Factors for the catalogue's items that the last refit did not fit."""

import numpy as np

from headrace.arrays import Doubles, Floats
from headrace.data.catalog import Listing
from headrace.data.counts import BORN_CLOCK, BORN_TIME, SPEEDS, ItemCounts
from headrace.kernels.simd import aligned_zeros
from headrace.models.content import guess
from headrace.ranking.workspace import NO_NEWCOMERS, Newcomers
from headrace.signals.factors import ItemFactors, arrange

SEARCHED = 4096
"""Every list searches so many of them, the newest. Filters and exploration reach them all."""


class Cold:
    def __init__(self, fitted: ItemFactors, content_map: Floats) -> None:
        self.taste = fitted
        """The fitted factors, and after them the guessed ones."""
        self._fitted, self._map = len(fitted.factors), content_map
        self._searched = NO_NEWCOMERS

    def put(self, changes: dict[int, Listing | None]) -> None:
        changed = {row: listing for row, listing in changes.items() if row >= self._fitted}
        if not changed or not len(self._map):
            return
        self._make_room(max(changed) + 1)
        factors, norms, rows = self.taste.factors, self.taste.norms, list(changed)
        factors[rows] = guess(self._map, [each or Listing("") for each in changed.values()])
        norms[rows] = np.linalg.norm(factors[rows], axis=1)
        newest = (np.flatnonzero(norms[self._fitted :])[-SEARCHED:] + self._fitted).astype(np.int32)
        arranged = arrange(factors[newest], self.taste.diagonal)
        self._searched = NO_NEWCOMERS._replace(rows=newest[arranged.by_norm], tiles=arranged.tiles)

    def newcomers(self, trend: ItemCounts) -> Newcomers:
        return Newcomers(self._searched.rows, self._searched.tiles, _stand_in(trend))

    def _make_room(self, items: int) -> None:
        old = self.taste
        if items > len(old.factors):
            room = items + items // 8
            factors = aligned_zeros(room, len(old.diagonal))
            factors[: len(old.factors)] = old.factors
            norms = np.pad(old.norms, (0, room - len(old.norms)))
            self.taste = old._replace(factors=factors, norms=norms)


def _stand_in(trend: ItemCounts) -> Doubles:
    """The ranker never saw an item with no events, so it is shown one as old and long unused."""
    levels = np.full(trend.items.shape[1], trend.items[0, BORN_TIME])
    levels[:SPEEDS], levels[BORN_CLOCK] = -1e9, 0
    return levels
