"""Any browser can send an id that is no item. This keeps such ids out of lists.

An id is verified if the catalogue has it. Unless the catalogue is complete, it is also verified
once enough people have met it.
"""

import numpy as np

from headrace.arrays import Bytes
from headrace.data.counts import ENOUGH_PEOPLE, SLOWEST, UNCOUNTED, ItemCounts, is_tiny, log_counts
from headrace.data.profile import FILTERED, IN_CATALOG, UNVERIFIED
from headrace.data.query import Query
from headrace.kernels.jit import no_alloc
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site

COMPLETE = 0.9
"""A catalogue whose items draw this share of the people is taken to name every item."""
CROWD = 12
"""An id that a complete catalogue lacks may be a best seller once so many people have met it."""
_DOUBT = 0.8
"""A newcomer who was refused is so much less than a person, so a rush must bring seven or more."""
_NO_NUMBER = 2**31 - 1


class VerificationRule(Rule):
    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        """A filter lets only the catalogue's items through, and a list of a user's own items
        shows them to nobody else. Neither needs this rule."""
        if query.has_filter or query.candidates is not None or query.unverified:
            return False
        return not query.own_only and not is_tiny(site.signals.counts)

    def narrow(self, scope: Scope) -> Scope:
        site, needed, flag = self.site, ENOUGH_PEOPLE, UNVERIFIED
        counts, by_sales = site.signals.counts, self.query.placement == "bestsellers"
        if site.catalog.listings and site.shared(Coverage).is_complete(site, scope.flags):
            needed, flag = CROWD if by_sales else _NO_NUMBER, FILTERED
        out = np.empty_like(scope.flags)
        _filter_unverified(scope.flags, counts, by_sales, needed, flag, out)
        return scope._replace(flags=out)


class Coverage:
    """It is measured again when the catalogue has changed, or the events have grown by 1%."""

    _measured: tuple[object, float, bool] = None, 0, False

    def is_complete(self, site: Site, flags: Bytes) -> bool:
        (version, clock, complete), counts = self._measured, site.signals.counts
        if version is not site.catalog.version or counts.clock[0] > 1.01 * clock:
            # Only the items of the last refit count, so that a flood of new ids cannot lower it.
            items = len(site.signals.factors.fitted.factors) or len(flags)
            people = np.exp2(log_counts(counts, SLOWEST)[:items])
            covered = people.sum(where=flags[:items] & IN_CATALOG > 0)
            complete = bool(covered / max(people.sum(), 1) >= COMPLETE)
            self._measured = site.catalog.version, counts.clock[0], complete
        return complete


@no_alloc
def _filter_unverified(
    flags: Bytes, counts: ItemCounts, by_sales: bool, needed: int, flag: int, out: Bytes
) -> None:
    """Buyers who come in a rush are not counted as a trend, but their sales are."""
    if needed == _NO_NUMBER:  # Reading every item's counts takes longer than making a list.
        for row in range(len(flags)):
            out[row] = flags[row] | flag * (flags[row] & IN_CATALOG == 0)
        return
    for row in range(len(flags)):
        people = counts.people[row] - counts.newcomers[row, UNCOUNTED] * _DOUBT * (not by_sales)
        out[row] = flags[row] | flag * ((people < needed) & (flags[row] & IN_CATALOG == 0))
