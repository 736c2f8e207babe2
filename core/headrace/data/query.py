"""What a caller asks of one list."""

from typing import NamedTuple

from headrace.outcomes.experiments import Assignment
from headrace.placements.built_in import Seen, placement_named, window_days
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.placements.inheritance import with_inherited

_NO_RULES = SitePlacement()


class Query(NamedTuple):
    k: int = 10
    placement: str = "for-you"
    categories: tuple[str, ...] = ()
    """An item must be in one of them."""
    attributes: tuple[tuple[str, str], ...] = ()
    """Names and values. An item must have, for every name, one of the values given for it."""
    filters: tuple[str, ...] = ()
    """SQL conditions on the catalogue. An item must meet them all."""
    params: tuple[tuple[str, str], ...] = ()
    """Names and values, which conditions read as `param.NAME`."""
    storefront: str = ""
    rules: SitePlacement = _NO_RULES
    """The settings of the site's own placement. Its filter, if any, is the first of `filters`."""
    exclude: tuple[str, ...] = ()
    shown: tuple[int, ...] = ()
    """The keys of earlier pages' items. Their products stay out."""
    offset: int = 0
    """How many entries the earlier pages had."""
    candidates: tuple[str, ...] | None = None
    """If given, only these are ranked. Those that the engine does not know come last."""
    relevance: tuple[float, ...] = ()
    """If given, the caller's own score for each of the `candidates`."""
    personal: float | None = None
    """How far taste may move the candidates against their `relevance`, from 0 to 1."""
    per_category: int | None = None
    """The most items of one category; the setting if None."""
    seen: Seen | None = None
    """The placement's own way if None."""
    window: float | None = None
    """The days whose sales `bestsellers` counts; `USUAL_WINDOW` if None."""
    explore: bool = False
    unverified: bool = False
    """Whether it may hold ids that could be invented, as the ranker's examples do."""
    as_products: bool = False
    """Whether the lists keep the rows of products, and name no variant."""
    conceals: bool = False
    """Whether a withheld item, in hand or in `shown`, counts as an unknown id."""

    @property
    def has_filter(self) -> bool:
        return bool(self.categories or self.attributes or self.filters)

    @property
    def own_only(self) -> bool:
        """Whether the list holds only the user's own items."""
        return "only" in (self.seen, placement_named(self.placement).seen)

    def without_rules(self) -> "Query":
        """With the request's own filters only, and none of its placement's rules."""
        return self._replace(filters=self.filters[bool(self.rules.filter) :], rules=_NO_RULES)

    def assigned(self, assignment: Assignment, placements: SitePlacements) -> "Query":
        """Resolved, with the rules that the assignment's users get."""
        query = self
        if assignment.served != self.placement:
            query = self._replace(placement=assignment.served)
        return query.resolved(assignment.rules(placements))

    def resolved(self, placements: SitePlacements) -> "Query":
        """With a site's own placement replaced by its base and its rules, as the engine needs.

        The query's own options come before the placement's, and both filters apply.
        """
        if self.placement not in placements:
            placement_named(self.placement, placements)
            return self
        own = with_inherited(self.placement, placements)
        return self._replace(
            placement=own.base,
            filters=(own.filter, *self.filters) if own.filter else self.filters,
            rules=own,
            seen=self.seen or own.seen,
            window=self.window or (window_days(own.window) if own.window else None),
            per_category=self.per_category or own.per_category,
        )
