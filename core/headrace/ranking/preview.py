"""What a placement's rules do to the catalogue and to one list, for the person who edits them."""

from collections.abc import Container, Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Literal

import numpy as np
from msgspec import Struct

from headrace.arrays import Bools
from headrace.conditions.condition import Condition, parse
from headrace.data.catalog import Listing
from headrace.data.histories import SECOND
from headrace.data.profile import FILTERED, IN_CATALOG, EncodedHistories
from headrace.data.query import Query
from headrace.placements.definition import Pin
from headrace.ranking.rules.filters import passing_ids
from headrace.ranking.rules.pins import PinRule
from headrace.ranking.schedule import span_of
from headrace.ranking.site import Site
from headrace.ranking.views import cart_of

Absence = (
    Literal["early", "ended", "hidden", "expired", "unpublished", "filtered"]
    | Literal["displaced", "lower", "disliked", "seen", "unmet"]
)


class Reach(Struct):
    """Counts of the products that are on show."""

    among: int
    """Those that the condition chooses from."""
    passing: int
    without: list[int]
    """For each term that AND joins, how many would pass without it."""


class AbsentPin(Struct):
    item: str
    title: str
    position: int
    reason: Absence


class Effects:
    """`query` is resolved, and `events` are one user's."""

    def __init__(self, site: Site, query: Query, events: EncodedHistories, now: int) -> None:
        self._site, self._query, self._events, self._now = site, query, events, now
        self._cart = cart_of(events, 0)

    def reach(self, text: str, within: str) -> Reach | None:
        """None for no condition, and for one that reads the item in hand when there is none."""
        if not text or (
            not self._cart and any(each and parse(each).hand for each in (text, within))
        ):
            return None
        among = self._site.catalog.on_show(self._now).ids == IN_CATALOG
        among &= self._matching(parse(within)) if within else True
        terms = list(map(self._matching, parse(text).terms))
        without = [self._count(among, terms[:at] + terms[at + 1 :]) for at in range(len(terms))]
        return Reach(self._count(among, []), self._count(among, terms), without)

    def absent_pins(self, listed: Container[int]) -> Iterator[AbsentPin]:
        """`listed` has the rows of the list's products."""
        site = self._site
        placed = PinRule(site, self._query).pins(self._now, self._cart)[:, :2].tolist()
        for pin in self._query.rules.pins:
            row = site.items.rows_of([pin.item]).item()
            listing = site.catalog.by_id.get(site.items.ids.rows_of([pin.item]).item())
            reason = self._kept_out(pin, listing)
            if not reason and [pin.position - 1, row] not in placed:
                reason = "displaced"
            if not reason and row not in listed:
                reason = "lower" if pin.position > self._query.k else self._personal(row)
            if reason:
                yield AbsentPin(pin.item, listing.title if listing else "", pin.position, reason)

    def _kept_out(self, pin: Pin, listing: Listing | None) -> Absence | None:
        site, seconds, (start, end) = self._site, self._now / SECOND, span_of(pin)
        if not start <= seconds < end:
            return "early" if seconds < start else "ended"
        if not len(passing_ids(site, Query(), [pin.item], self._now, ())):
            if listing and not listing.hidden and listing.is_withheld(seconds):
                return "unpublished"
            return "expired" if listing and (listing.expires or np.inf) <= seconds else "hidden"
        passes = pin.always or len(
            passing_ids(site, self._query, [pin.item], self._now, self._cart)
        )
        return None if passes else "filtered"

    def _personal(self, row: int) -> Absence:
        events = self._events.compact()
        if (events.weight[events.row == row] < 0).any():
            return "disliked"
        return "unmet" if self._query.own_only else "seen"

    def _matching(self, condition: Condition) -> Bools:
        catalog = self._site.catalog
        return catalog.matching(catalog.bind(condition, self._now, self._cart, self._query.params))

    def _count(self, among: Bools, terms: Sequence[Bools]) -> int:
        flags = np.where(reduce(and_, terms, among), np.uint8(0), np.uint8(FILTERED))
        products = len(self._site.catalog.on_show(self._now).flags)
        return int(np.count_nonzero(self._site.items.flags_by_product(flags, products) == 0))
