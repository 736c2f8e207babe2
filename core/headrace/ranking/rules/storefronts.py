"""Makes the lists that are not personal follow the people of the query's storefront.

They start from the whole site's scores, and move further from them the more people it has.
"""

from functools import lru_cache

import numpy as np

from headrace.arrays import Floats, Ints, Longs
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
"""The whole site weighs as much as so many of an item's people in the storefront."""
ENOUGH = 500
"""In trends, that weight has halved once the storefront has so many recent first contacts."""
NEWEST = 2000
"""A storefront's trending candidates are the commonest items of so many first contacts."""


class StorefrontRule(Rule):
    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        if not query.storefront or query.own_only:
            return False
        return placement_named(query.placement).ranker in ("for-you", "bestsellers")

    def narrow(self, scope: Scope) -> Scope:
        since = None if self.scorer.log_scores else first_day(scope.now, scope.window)
        scores = self.site.shared(LocalScores, self.site.signals)
        return scope._replace(local=scores.of(self.query.storefront, since, scope.now)[0])

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        local = self.narrow(scope).local
        if len(local.rows) and not events.weight[events.row >= 0].max(initial=0):
            for name in reasons.signals:
                reasons.signals[name] *= local.site_share
            if own := local.scores.item(row):
                reasons.signals["storefront"] = own
            if own > 0:
                reasons.text = f"{reasons.text or 'popular'} in this storefront"
        return False


def is_established(site: Site, storefront: str, now: int) -> bool:
    """Whether several of its people have lately met one item, which no request can bring about."""
    return site.shared(LocalScores, site.signals).of(storefront, None, now)[1] > SITE_PEOPLE


class LocalScores:
    """Under heavy traffic they are counted again once a second, and not after every event."""

    def __init__(self, signals: Signals) -> None:
        self._signals, self._as_of = signals, (0, 0.0, 0)
        self._counted = lru_cache(2 * MOST_STOREFRONTS)(self._count)
        self._site_shares = lru_cache(1)(self._count_site)

    def of(self, storefront: str, since: int | None, now: int) -> tuple[Local, float]:
        """With its top count: of buyers `since` that day, or with None of recent people."""
        signals, (version, before, second) = self._signals, self._as_of
        clock = signals.counts.clock.item(0)
        most_behind = before / 100 if second == now // SECOND else 0
        if version != signals.version or clock - before > most_behind:
            self._counted.cache_clear()
            self._site_shares.cache_clear()
            self._as_of = signals.version, clock, now // SECOND
        return self._counted(text_key(storefront), since)

    def _count(self, key: int, since: int | None) -> tuple[Local, float]:
        return self._people(key) if since is None else self._buyers(key, since)

    def _buyers(self, key: int, since: int) -> tuple[Local, float]:
        _, rows, days = self._signals.storefront_sales.of(key)
        rows, own = np.unique(rows[days >= since], return_counts=True)
        if not len(rows):
            return WHOLE_SITE, 0
        buyers = self._signals.bestsellers.buyers(since)
        share, scores = SITE_PEOPLE / float(buyers.max(initial=SITE_PEOPLE)), np.zeros_like(buyers)
        scores[rows] = own
        best = rows[np.argsort(-own - share * buyers[rows], kind="stable")]
        return Local(best, scores, share), own.max()

    def _people(self, key: int) -> tuple[Local, float]:
        """The log of an item's people here, over those that the whole site would lead one to
        expect. The ranker still judges what is new, which a storefront has too few people for."""
        later, rows, weights = self._signals.storefront_people.of(key)
        if not len(rows):
            return WHOLE_SITE, 0
        own = self._by_row(later, rows, weights)
        expected = self._site_shares() * own.sum()
        prior = SITE_PEOPLE * ENOUGH / (ENOUGH + own.sum())
        scores = np.log((own + prior) / (expected + prior))
        newest, counts = np.unique(rows[-NEWEST:], return_counts=True)
        return Local(newest[np.argsort(-counts, kind="stable")], scores, 1.0), own.max()

    def _count_site(self) -> Floats:
        people = self._by_row(*self._signals.storefront_people.of(None))
        shares: Floats = people / people.sum()
        return shares

    def _by_row(self, later: Longs, rows: Ints, weights: Floats) -> Floats:
        faded = weights * np.exp2(-later / HALF_LIVES[LATELY])
        return np.bincount(rows, faded, self._signals.capacity).astype(np.float32)
