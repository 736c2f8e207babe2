"""Gives an unknown item an empty `similar` list, and not the popular items."""

from headrace.data.lists import TRENDING, Lists
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site


class SimilarRule(Rule):
    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        return query.placement == "similar" and query.candidates is None

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        drafts.lengths[drafts.sources == TRENDING] = 0
