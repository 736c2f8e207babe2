"""Keeps no more than a cap of entries for each category."""

from collections import Counter

import numpy as np

from headrace.data.lists import Lists
from headrace.data.profile import FILTERED, EncodedHistories
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site


class DiversityRule(Rule):
    depth = 3

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self._cap = _cap(site, query)

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        # With `keep`, the caller's candidates are a page to sort, and none of them may go.
        whole = query.candidates is not None and query.seen == "keep" and query.per_category is None
        # A search is capped later, once it is in order of relevance.
        return bool(_cap(site, query)) and not whole and not query.relevance

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        catalog, k, width = self.site.catalog, self.query.k, drafts.rows.shape[1]
        for user in range(len(drafts)):
            kept, categories, offered = dict[int, float](), Counter[str](), drafts.columns(user)
            self.take(*offered, kept, categories)
            # Too few are left, so it retrieves again without all that it would now refuse.
            while len(kept) < k and len(offered[0]) == width:
                flags = scope.flags.copy()
                flags[list(kept)] |= FILTERED
                for category, count in categories.items():
                    if count == self._cap:
                        flags[catalog.in_category(category)] |= FILTERED
                own = events.of_users(np.array([user]))
                offered = self.scorer.best(own, scope._replace(flags=flags), width).columns(0)
                self.take(*offered, kept, categories)
            drafts.write(user, kept)

    def take(
        self, rows: list[int], scores: list[float], kept: dict[int, float], categories: Counter[str]
    ) -> None:
        """Adds to `kept` the entries that break no limit, and counts their categories."""
        catalog, cap = self.site.catalog, self._cap
        for row, score in zip(rows, scores, strict=True):
            if len(kept) >= self.query.k:
                return
            if cap and (listing := catalog.listings.get(row)):
                if any(categories[category] >= cap for category in listing.categories):
                    continue
                categories.update(set(listing.categories))
            kept[row] = score


def _cap(site: Site, query: Query) -> int | None:
    # The setting would end a category's own page after a few items.
    usual = None if len(query.categories) == 1 else site.settings.per_category
    cap = usual if query.per_category is None else query.per_category
    if cap is not None and cap < 1:
        raise HeadraceError(f"per_category is {cap}; ask for 1 or more")
    return cap if site.catalog.listings else None
