"""Multiplies the scores of the items that meet a boost's condition.

The most popular items of a boost above 1 also become candidates, as no signal may retrieve them.
"""

import math
from functools import lru_cache

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.conditions.condition import Condition, parse
from headrace.data.counts import SLOWEST, ItemCounts
from headrace.data.histories import SECOND
from headrace.data.lists import Reasons
from headrace.data.profile import FILTERED, EncodedHistories
from headrace.data.query import Query
from headrace.placements.definition import SitePlacement
from headrace.ranking.catalog_index import Bound, CatalogIndex
from headrace.ranking.rules.base import Rule, within
from headrace.ranking.schedule import in_force, span_of
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site

TOP_ITEMS = 512
_CACHE_SECONDS, _MOST_CACHED = 60, 1000

Bounds = tuple[tuple[Bound, float], ...]
"""Each boost's condition and factor."""


class BoostRule(Rule):
    passes = 11

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self._cache = site.shared(BoostCache, site.catalog)
        if not self.scorer.log_scores:
            self.depth = 5  # A chart, such as `latest`, retrieves no more than it is asked for.

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        return bool(query.rules.boosts)

    @staticmethod
    def check(site: Site, placement: SitePlacement) -> None:
        for at, boost in enumerate(placement.boosts):
            with within(f"boosts[{at}]"):
                site.catalog.check_condition(boost.where)
                span_of(boost)

    @staticmethod
    def conditions(query: Query) -> list[Condition]:
        return [parse(boost.where) for boost in query.rules.boosts]

    def narrow(self, scope: Scope) -> Scope:
        if not (bounds := self._bounds(scope)):
            return scope
        extra = [scope.extra]
        for bound, by in bounds:
            if by > 1 and scope.mode.fills and not scope.mode.own_only:
                rows = self._cache.top_items(bound, self.site.signals.counts, scope.now)
                extra.append(rows[scope.flags[rows] & FILTERED == 0][: self.query.k * 3 // 2])
        return scope._replace(boosts=self._cache.log_factors(bounds), extra=np.concatenate(extra))

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        if (bounds := self._bounds(scope)) and (boost := self._cache.log_factors(bounds).item(row)):
            score = sum(reasons.signals.values())
            reasons.signals["boost"] = (
                boost if self.scorer.log_scores else score * math.expm1(boost)
            )
            if boost > 0:
                reasons.text = ", and ".join(filter(None, (reasons.text, "boosted")))
        return False

    def _bounds(self, scope: Scope) -> Bounds:
        bind, boosts = self.site.catalog.bind, in_force(self.query.rules.boosts, scope.now)
        given = scope.now, scope.cart, self.query.params
        return tuple((bind(parse(each.where), *given), each.by) for each in boosts)


class BoostCache:
    def __init__(self, catalog: CatalogIndex) -> None:
        self._catalog = catalog
        self.log_factors = lru_cache(16)(self._log_factors)
        self._top: dict[Bound, Ints] = {}
        self._period = 0

    def top_items(self, bound: Bound, counts: ItemCounts, now: int) -> Ints:
        """The most popular items that meet the condition, best first."""
        period = now // SECOND // _CACHE_SECONDS
        if period != self._period or len(self._top) >= _MOST_CACHED:
            self._period, self._top = period, {}
        if (rows := self._top.get(bound)) is None:
            rows = np.flatnonzero(self._catalog.matching_products(bound)).astype(np.int32)
            if len(rows) > TOP_ITEMS:
                rows = rows[np.argpartition(-counts.items[rows, SLOWEST], TOP_ITEMS)[:TOP_ITEMS]]
            rows = self._top[bound] = rows[np.argsort(-counts.items[rows, SLOWEST])]
        return rows

    def _log_factors(self, bounds: Bounds) -> Floats:
        parts = [
            self._catalog.matching_products(bound) * np.float32(math.log(by))
            for bound, by in bounds
        ]
        return sum(parts[1:], parts[0])
