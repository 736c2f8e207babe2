"""The catalogue by an engine's rows: which items a list may hold."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache, reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Bytes, Ints, Longs
from headrace.conditions.columns import FIELDS, Case, CatalogColumn, Value, readings
from headrace.conditions.condition import Condition, Context, InHand, Params, Work, parse
from headrace.data.catalog import Listing
from headrace.data.histories import FOREVER, SECOND
from headrace.data.products import Listings, Products
from headrace.data.profile import FILTERED, IN_CATALOG
from headrace.data.query import Query
from headrace.errors import HeadraceError

_CACHED, _CACHED_FEW = 64, 256
_FEW = 8
"""Testing chosen rows is quicker than testing all, if they are under one in so many."""
ANY_CART = (-2,)
"""In place of a cart's rows: the terms that read the item or cart in hand are left out."""


class Eligible(NamedTuple):
    flags: Bytes
    """By product: `FILTERED` and `IN_CATALOG`. It is shared, so copy it to change it."""
    ids: Bytes
    """The same by id."""
    rows: Ints | None = None
    """Every product that is not filtered out, if a filter chose them."""


class Bound(NamedTuple):
    """A condition with all that its result depends on, so that equal ones share that result."""

    condition: Condition
    in_hand: InHand
    seconds: int
    versions: tuple[object, ...]


class CatalogIndex:
    """Its columns have a row for each id. An id that the catalogue lacks fails only a filter."""

    _on_show: tuple[int, int, Eligible]
    """The times between which some flags hold, and those flags."""
    version: object
    """A new object whenever an item has entered or left, or its times have changed."""

    def __init__(self, products: Products) -> None:
        self._products, self._product_capacity = products, 0
        self.by_id: dict[int, Listing] = {}
        self.listings = self.by_id
        """By product."""
        self.names = {*FIELDS}
        """All that it has ever had."""
        self._spellings = {name: [name] for name in FIELDS}
        """The same names, by their lower case."""
        self._columns: dict[tuple[str, Case], CatalogColumn] = {}
        """Each is made when it is first read."""
        self._times: Longs = np.zeros((2, 0), np.int64)
        """By row: from when, and until when, it is on show."""
        self._in_catalog: Bytes = np.zeros(0, np.uint8)
        self.matching = lru_cache(_CACHED)(self._match)
        self._few_matching = lru_cache(_CACHED_FEW)(self._match_few)
        self._filtered = lru_cache(_CACHED)(self._filter)
        self.make_room(1)

    def make_room(self, products: int) -> None:
        """For so many products, and for every id."""
        capacity = max(len(self._products.columns.product), products)
        if (products, capacity) == (self._product_capacity, self.capacity):
            return
        self._product_capacity, more = products, capacity - self.capacity
        self._times = np.hstack([self._times, np.tile([[-FOREVER], [FOREVER]], more)])
        self._in_catalog = np.pad(self._in_catalog, (0, more))
        for column in self._columns.values():
            column.grow(capacity)
        self._forget_flags()

    def put(self, changes: Listings, by_product: Listings | None = None) -> None:
        """Takes the new listings by id and, if the site has variants, by product."""
        if by_product is not None and by_product is not changes:
            self.listings = dict(self.listings) if self.listings is self.by_id else self.listings
            _update(self.listings, by_product)
        _update(self.by_id, changes)
        for listing in filter(None, changes.values()):
            if not self.names.issuperset(listing.attributes):
                self._add_names(listing.attributes.keys() - self.names)
        for column in self._columns.values():
            column.put(changes, self._spellings_of(column.name))
        self._filtered.cache_clear()
        rows = list(changes)
        times = np.array(list(map(_shown_between, changes.values())), np.int64).reshape(-1, 2).T
        present = [IN_CATALOG if listing else 0 for listing in changes.values()]
        # The ids that stand for a product may have changed, though no id's own flags have.
        is_new = self._products.take_regrouped() or self._in_catalog[rows].tolist() != present
        if is_new or (self._times[:, rows] != times).any():
            self._times[:, rows], self._in_catalog[rows] = times, present
            self._forget_flags()

    def make_columns_of(self, other: "CatalogIndex") -> None:
        """Makes the columns that `other` has, so that no request has to wait for them."""
        for name, case in list(other._columns):
            self.column(name, case)

    def check_condition(self, text: str) -> None:
        condition = parse(text)
        self.check_names(condition.names | condition.hand)

    def check_names(self, names: Iterable[str]) -> None:
        for name in sorted(name for name in names if name.lower() not in self._spellings):
            by_lower = {each.lower(): each for each in sorted(self.names)}
            if close := get_close_matches(name[:200].lower(), by_lower, 1):
                mend = f"did you mean {by_lower[close[0]]!r}?"
            else:
                mend = f"it has {list(by_lower.values())[:30]}, and text goes in single quotes"
            raise HeadraceError(f"the catalogue has nothing named {name[:80]!r}; {mend}")

    def on_show(self, now: int) -> Eligible:
        """Keeps out what is hidden, expired or yet to be published."""
        start, stop, shown = self._on_show
        if not start <= now < stop:
            past = self._times <= now
            start = int(self._times.max(initial=-FOREVER, where=past))
            stop = int(self._times.min(initial=FOREVER, where=~past))
            flags = self._in_catalog | (past[1] | ~past[0]) * np.uint8(FILTERED)
            shown = Eligible(self._by_product(flags), flags)
            self._on_show = start, stop, shown
        return shown

    def eligible(self, query: Query, now: int, cart: tuple[int, ...] = ()) -> Eligible:
        """What the query's filters let through, of the items that are on show."""
        shown = self.on_show(now)
        if not query.has_filter:
            return shown
        terms = (term for text in query.filters for term in parse(text).terms)
        used = (term for term in terms if not (term.hand and cart == ANY_CART))
        conditions = tuple(self.bind(term, now, cart, query.params) for term in used)
        return self._filtered(query.categories, query.attributes, conditions, self._on_show[0])

    def bind(self, condition: Condition, now: int, cart: tuple[int, ...], params: Params) -> Bound:
        in_hand = condition.in_hand(list(map(self.by_id.get, cart))) if condition.hand else ()
        return Bound(
            condition,
            in_hand + condition.given(params),
            now // SECOND if condition.timed else 0,
            (self.version, *(self.column(*each).version for each in condition.columns)),
        )

    def matching_products(self, bound: Bound) -> Bools:
        """By product: whether any of its variants meets the condition."""
        return self._any_variant(self.matching(bound))

    def in_category(self, category: str) -> Bools:
        """By product."""
        return self._any_variant(self.column("categories").having([category]))

    def column(self, name: str, case: Case = None) -> CatalogColumn:
        """A column is kept only if the catalogue has its name, so callers cannot fill memory."""
        if (column := self._columns.get((name, case))) is not None:
            return column
        bare, spellings = name.removeprefix("."), self._spellings_of(name)
        if spellings and bare not in spellings:
            return self.column(name.removesuffix(bare) + spellings[0], case)
        column = CatalogColumn(name, case, self.capacity)
        if spellings:
            column.put(self.by_id, spellings)
            self._columns[name, case] = column
        return column

    def make_column(self, name: str, case: Case) -> bool:
        """Whether it was new, which takes a read of every listing."""
        before = len(self._columns)
        if self._spellings_of(name):
            self.column(name, case)
        return len(self._columns) > before

    @property
    def capacity(self) -> int:
        return len(self._in_catalog)

    def _add_names(self, names: set[str]) -> None:
        self.names |= names
        for name in sorted(names):
            self._spellings.setdefault(name.lower(), []).append(name)

    def _spellings_of(self, name: str) -> list[str]:
        return self._spellings.get(name.removeprefix(".").lower(), [])

    def _by_product(self, flags: Bytes) -> Bytes:
        return self._products.flags_by_product(flags, self._product_capacity)

    def _any_variant(self, by_id: Bools) -> Bools:
        if not self._products.has_variants:
            return by_id
        found: Bools = self._by_product((~by_id).view(np.uint8) * np.uint8(FILTERED)) == 0
        return found

    def _forget_flags(self) -> None:
        self.version = object()
        self._on_show = 0, 0, Eligible(self._in_catalog, self._in_catalog)
        self._filtered.cache_clear()

    def _match(self, bound: Bound) -> Bools:
        """By row: whether the item is in the catalogue and meets the condition."""
        context = Context(self.column, dict(bound.in_hand), bound.seconds, Work())
        return bound.condition.holds(context) & (self._in_catalog > 0)

    def _match_few(self, bound: Bound) -> Longs | None:
        """The rows that meet the condition, unless they are many."""
        holds = self.matching(bound)
        return np.flatnonzero(holds) if np.count_nonzero(holds) * _FEW < len(holds) else None

    def _match_among(self, bound: Bound, rows: Longs) -> Bools:
        """For each of some rows. A result that every request shares is kept for all rows."""
        if not bound.in_hand or bound.condition.work.searches or bound.condition.work.pairs:
            return self.matching(bound).take(rows)

        def column(name: str, case: Case) -> CatalogColumn:
            return self.column(name, case).part(rows)

        return bound.condition.holds(Context(column, dict(bound.in_hand), bound.seconds, Work()))

    def _filter(
        self,
        categories: tuple[str, ...],
        attributes: tuple[tuple[str, str], ...],
        conditions: Sequence[Bound],
        now: int,
    ) -> Eligible:
        wanted: dict[str, list[Value]] = {"categories": [*categories]} if categories else {}
        for name, text in attributes:
            wanted.setdefault(attribute_column(name), []).extend(readings(text))
        shown = self.on_show(now).ids
        masks = [self.column(name).having(values) for name, values in wanted.items()]
        # After a term such as `stores = param.store`, the others test only the rows that it leaves.
        first = next((each for each in conditions if each.condition.looks_up), None)
        if first and (rows := self._few_matching(first)) is not None:
            masks = [mask.take(rows) for mask in masks]
            masks += [self._match_among(each, rows) for each in conditions if each is not first]
            rows = rows.compress(reduce(and_, masks, shown.take(rows) == IN_CATALOG))
            flags = self._in_catalog | np.uint8(FILTERED)
            flags[rows] = IN_CATALOG
        else:
            passes = reduce(and_, [*masks, *map(self.matching, conditions)], shown == IN_CATALOG)
            rows = np.flatnonzero(passes)
            flags = self._in_catalog | (~passes).view(np.uint8) * np.uint8(FILTERED)
        if (products := self._by_product(flags)) is not flags:
            rows = np.flatnonzero(products == IN_CATALOG)
        return Eligible(products, flags, rows.astype(np.int32))


def _update(listings: dict[int, Listing], changes: Listings) -> None:
    for row, listing in changes.items():
        listings.pop(row, None)
        if listing:
            listings[row] = listing


def attribute_column(name: str) -> str:
    return f".{name}" if name.lower() in FIELDS else name


def _shown_between(listing: Listing | None) -> tuple[int, int]:
    if listing is None or listing.is_hidden:
        return -FOREVER, -FOREVER if listing else FOREVER
    return microseconds(listing.available_from, -FOREVER), microseconds(listing.expires, FOREVER)


def microseconds(seconds: float | None, otherwise: int) -> int:
    return otherwise if seconds is None else int(max(-FOREVER, min(seconds * SECOND, FOREVER)))
