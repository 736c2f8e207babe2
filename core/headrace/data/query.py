"""What a caller asks of one list."""

from typing import NamedTuple

from headrace.placements.built_in import Seen, placement_named, window_days
from headrace.placements.definition import Boost, Pin, SitePlacements


class Query(NamedTuple):
    k: int = 10
    placement: str = "for-you"
    categories: tuple[str, ...] = ()
    """An item must be in one of them."""
    attributes: tuple[tuple[str, str], ...] = ()
    """Names and values. An item must have, for every name, one of the values given for it."""
    filters: tuple[str, ...] = ()
    """SQL conditions on the catalogue. An item must meet them all."""
    placement_filters: int = 0
    """How many of the first `filters` are the placement's. The rest are the request's."""
    boosts: tuple[Boost, ...] = ()
    pins: tuple[Pin, ...] = ()
    exclude: tuple[str, ...] = ()
    shown: tuple[int, ...] = ()
    """The keys of earlier pages' items. They and their groups stay out."""
    candidates: tuple[str, ...] | None = None
    """If given, only these are ranked. Those that the engine does not know come last."""
    per_category: int | None = None
    """The most items of one category; the setting if None."""
    seen: Seen | None = None
    """The placement's own way if None."""
    window: float | None = None
    """The days whose sales `bestsellers` counts; `USUAL_WINDOW` if None."""
    explore: bool = False
    unverified: bool = False
    """Whether it may hold ids that could be invented, as the ranker's examples do."""
    conceals: bool = False
    """Whether a withheld item, in hand or in `shown`, counts as an unknown id."""

    def resolved(self, placements: SitePlacements) -> "Query":
        """With a site's own placement replaced by its base and its rules, as the engine needs.

        The query's own options come before the placement's, and both filters apply.
        """
        if (own := placements.get(self.placement)) is None:
            placement_named(self.placement, placements)
            return self
        return self._replace(
            placement=own.base,
            filters=(own.filter, *self.filters) if own.filter else self.filters,
            placement_filters=1 if own.filter else 0,
            boosts=own.boosts,
            pins=own.pins,
            seen=self.seen or own.seen,
            window=self.window or (window_days(own.window) if own.window else None),
            per_category=self.per_category or own.per_category,
        )
