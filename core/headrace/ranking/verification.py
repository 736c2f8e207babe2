"""Any browser can send an id that is no item. This keeps such ids out of lists."""

import numpy as np

from headrace.arrays import Bytes, Ints
from headrace.data.counts import ENOUGH_PEOPLE, SLOWEST, ItemCounts, is_tiny, log_counts
from headrace.data.profile import FILTERED, IN_CATALOG, UNVERIFIED
from headrace.data.query import Query
from headrace.kernels.jit import no_alloc
from headrace.placements.built_in import PLACEMENTS
from headrace.ranking.filters import CatalogIndex

COMPLETE = 0.9
"""A catalogue whose items draw this share of the people is taken to name every item."""
CROWD = 12
"""So many people make an id that a complete catalogue lacks fit to be a best seller."""
_NO_NUMBER = 2**31 - 1


class Verifier:
    """An id is verified by the catalogue or, unless that is complete, by the people who met it.

    A list of a user's own items needs no verifying, since it shows them to nobody else.
    """

    def __init__(self) -> None:
        self._checked: tuple[object, float, bool] = None, 0, False

    def filtered(
        self, query: Query, flags: Bytes, counts: ItemCounts, catalog: CatalogIndex, fitted: int
    ) -> Bytes:
        if is_tiny(counts) or "only" in (query.seen, PLACEMENTS[query.placement].seen):
            return flags
        version, clock, complete = self._checked
        if catalog.listings and (version is not catalog.version or counts.clock[0] > 1.01 * clock):
            complete = _coverage(flags, counts, fitted or len(flags)) >= COMPLETE
            self._checked = catalog.version, counts.clock[0], complete
        needed, flag = ENOUGH_PEOPLE, UNVERIFIED
        if complete and catalog.listings:
            needed, flag = CROWD if query.placement == "bestsellers" else _NO_NUMBER, FILTERED
        _filter_unverified(flags, counts.people, needed, flag, out := np.empty_like(flags))
        return out


def _coverage(flags: Bytes, counts: ItemCounts, items: int) -> float:
    """Over the items of the last refit, so that a flood of new ids cannot lower it."""
    people = np.exp2(log_counts(counts, SLOWEST)[:items])
    return float(people.sum(where=flags[:items] & IN_CATALOG > 0) / max(people.sum(), 1))


@no_alloc
def _filter_unverified(flags: Bytes, people: Ints, needed: int, flag: int, out: Bytes) -> None:
    for row in range(len(flags)):
        out[row] = flags[row] | flag * ((people[row] < needed) & (flags[row] & IN_CATALOG == 0))
