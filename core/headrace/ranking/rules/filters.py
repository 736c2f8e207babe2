"""Keeps out the items that are hidden or excluded, or that fail a filter.

It acts inside retrieval, so a list is full if enough items pass.
"""

from collections.abc import Iterable

import numpy as np

from headrace.arrays import Ints, name_key
from headrace.conditions.condition import Condition, parse
from headrace.data.profile import FILTERED
from headrace.data.query import Query
from headrace.placements.definition import SitePlacement
from headrace.ranking.rules.base import Rule, within
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site

RANKED_WHOLE = 1024
"""A filter that leaves no more items than this has them all ranked, with no retrieval."""


class FilterRule(Rule):
    passes = 1

    @staticmethod
    def check(site: Site, placement: SitePlacement) -> None:
        if placement.filter:
            with within("filter"):
                site.catalog.check_condition(placement.filter)

    @staticmethod
    def conditions(query: Query) -> list[Condition]:
        return [term for text in query.filters for term in parse(text).terms]

    def narrow(self, scope: Scope) -> Scope:
        site, query, mode = self.site, self.query, scope.mode
        flags, _, passed = site.catalog.eligible(query, scope.now, scope.cart)
        given = None
        if query.candidates is not None:
            given = site.items.of_ids(
                passing_ids(site, query, query.candidates, scope.now, scope.cart)
            )
        elif passed is not None and len(passed) <= RANKED_WHOLE and mode.fills:
            given = passed
        if mode.own_only and given is not None:
            # The list holds only the user's own items, so the given ones act as a filter.
            flags = np.where(np.isin(np.arange(len(flags)), given), flags, flags | FILTERED)
            given = None
        scope = scope._replace(flags=flags, given=given, passed=passed)
        return scope.without(left_out(site, query, scope.now))


def passing_ids(
    site: Site, query: Query, items: Iterable[str], now: int, cart: tuple[int, ...]
) -> Ints:
    """The rows of those ids that are known and pass the filters. A product's own id does so if
    any of its variants does."""
    products, (flags, by_id, _) = site.items, site.catalog.eligible(query, now, cart)
    ids = _known(products.ids.rows_of(items))
    ids = ids[products.of_ids(ids) >= 0]
    own = np.where(products.are_groups(ids), flags[products.of_ids(ids)], by_id[ids])
    passing: Ints = ids[own & FILTERED == 0]
    return passing


def left_out(site: Site, query: Query, now: int) -> list[int]:
    """The products that the caller excludes, and those of earlier pages."""
    if not (query.exclude or query.shown):
        return []
    keys = np.array([*map(name_key, query.exclude), *query.shown], np.uint64)
    ids = _known(site.items.ids.rows(keys))
    if query.conceals:  # Or a withheld variant would take its product out, and so give itself away.
        ids = ids[[not site.is_withheld(row, now) for row in ids.tolist()]]
    return list(_known(site.items.of_ids(ids)).tolist())


def _known(rows: Ints) -> Ints:
    return rows[rows >= 0]
