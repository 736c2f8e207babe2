"""What a rule may do."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.conditions.condition import Condition
from headrace.data.lists import Lists, Reasons
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.placements.definition import SitePlacement
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site


class Rule:
    """Made for each query that it applies to. A subclass overrides only what it has a use for.

    A user's draft holds their entries in order of priority. After the last rule, the first `k` are
    sorted by score and become the list.
    """

    depth = 1
    """How many times `k` entries a draft needs, since the rule may refuse some."""
    passes = 0
    """For each of its `conditions`, how often it reads every item, besides testing them."""

    def __init__(self, site: Site, query: Query) -> None:
        self.site, self.query, self.scorer = site, query, site.scorers.of(query.placement)

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        return True

    @staticmethod
    def check(site: Site, placement: SitePlacement) -> None:
        """Raises `HeadraceError` if the rule's settings in a placement are wrong."""

    @staticmethod
    def conditions(query: Query) -> list[Condition]:
        """The conditions on the catalogue that it will test."""
        return []

    def narrow(self, scope: Scope) -> Scope:
        """Limits or adds to what is retrieved."""
        return scope

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        """Changes the drafts."""

    def finish(self, lists: Lists, events: EncodedHistories, scope: Scope) -> None:
        """Changes the lists once they are sorted."""

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        """Adds to an entry's reasons. If it returns true, no later rule adds to them."""
        return False


@contextmanager
def within(part: str) -> Iterator[None]:
    """Makes an error say which part of a placement is wrong."""
    try:
        yield
    except HeadraceError as error:
        raise HeadraceError(f"{part}: {error}") from None
