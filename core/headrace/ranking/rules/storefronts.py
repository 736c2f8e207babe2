"""Makes the lists that are not personal follow the people of the query's storefront.

The whole site's score keeps a share, which is small once the storefront has many people.
"""

from functools import lru_cache

import numpy as np

from headrace.arrays import Doubles, Ints
from headrace.data.counts import HALF_LIVES, LATELY
from headrace.data.histories import SECOND, text_key
from headrace.data.lists import Reasons
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.placements.built_in import placement_named
from headrace.ranking.kernel import WHOLE_SITE, Local
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site
from headrace.signals.bestsellers import first_day
from headrace.signals.registry import Signals

MOST_STOREFRONTS = 64
"""So many have their counts kept between requests."""
SITE_PEOPLE = 5
"""The whole site's first item weighs as much as so many of the storefront's own people."""
HALF_LIFE = 3000
"""In the storefront's own people. Its counts also fade with the whole site's, in case it stops."""


class StorefrontRule(Rule):
    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        if not query.storefront or query.own_only:
            return False
        return placement_named(query.placement).ranker in ("for-you", "bestsellers")

    def narrow(self, scope: Scope) -> Scope:
        since = None if self.scorer.log_scores else first_day(scope.now, scope.window)
        scores = self.site.shared(LocalScores, self.site.signals)
        return scope._replace(local=scores.of(self.query.storefront, since, scope.now))

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        local = self.narrow(scope).local
        if len(local.rows) and not events.weight[events.row >= 0].max(initial=0):
            for name in reasons.signals:
                reasons.signals[name] *= local.site_share
            if own := local.scores.item(row):
                reasons.signals["storefront"] = own
                reasons.text = f"{reasons.text or 'popular'} in this storefront"
        return False


def is_established(site: Site, storefront: str, now: int) -> bool:
    """Whether its own people outweigh the whole site's. Naming it in requests cannot do that."""
    return site.shared(LocalScores, site.signals).of(storefront, None, now).site_share < 0.5


class LocalScores:
    """Under heavy traffic they are counted again once a second, and not after every event."""

    def __init__(self, signals: Signals) -> None:
        self._signals, self._as_of = signals, (0, 0.0, 0)
        self._counted = lru_cache(2 * MOST_STOREFRONTS)(self._count)

    def of(self, storefront: str, since: int | None, now: int) -> Local:
        """By the buyers `since` that day, or with None by the people of late."""
        signals, (version, before, second) = self._signals, self._as_of
        clock = signals.counts.clock.item(0)
        most_behind = before / 100 if second == now // SECOND else 0
        if version != signals.version or clock - before > most_behind:
            self._counted.cache_clear()
            self._as_of = signals.version, clock, now // SECOND
        return self._counted(text_key(storefront), since)

    def _count(self, key: int, since: int | None) -> Local:
        rows, counts = self._people(key) if since is None else self._buyers(key, since)
        if not len(rows):
            return WHOLE_SITE
        scores = np.zeros(self._signals.capacity, np.float32)
        if since is None:
            share = SITE_PEOPLE / (SITE_PEOPLE + counts.max())
            scores[rows] = (1 - share) * np.log1p(counts)
        else:
            buyers = self._signals.bestsellers.buyers(since)
            share, scores[rows] = SITE_PEOPLE / buyers.max(initial=SITE_PEOPLE), counts
            counts = counts + share * buyers[rows]
        return Local(rows[np.argsort(-counts, kind="stable")], scores, float(share))

    def _people(self, key: int) -> tuple[Ints, Doubles]:
        later, rows, weights = self._signals.storefront_people.of(key, 6 * HALF_LIFE)
        halvings = np.arange(len(rows))[::-1] / HALF_LIFE + later / HALF_LIVES[LATELY]
        rows, which = np.unique(rows, return_inverse=True)
        return rows, np.bincount(which, weights * np.exp2(-halvings)).astype(float)

    def _buyers(self, key: int, since: int) -> tuple[Ints, Doubles]:
        _, rows, days = self._signals.storefront_sales.of(key)
        rows, counts = np.unique(rows[days >= since], return_counts=True)
        return rows, counts.astype(float)
