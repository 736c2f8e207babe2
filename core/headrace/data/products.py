"""Products and their variants. This is the one place where an item's id becomes a product's row.

Items that share a `group` are variants of one product, and any other item is its own product.
Signals learn and rank products. Filters read ids, and a list names one id for each product.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Bytes, Floats, Ints, Keys, name_key
from headrace.data.catalog import Catalog, Listing
from headrace.data.event_types import standard_types
from headrace.data.histories import Histories
from headrace.data.items import UNKNOWN, Items
from headrace.data.profile import FILTERED, IN_CATALOG, PURCHASE
from headrace.data.variants import OPTIONS, Product, product_named
from headrace.kernels.jit import no_alloc

Listings = dict[int, Listing | None]
"""By row. None stands for a row that has left the catalogue."""


class IdColumns(NamedTuple):
    """A row for each id."""

    product: Ints
    """The row of its product, or `UNKNOWN`."""
    sibling: Ints
    """The next id that a list may name for the same product, or `UNKNOWN`."""
    key: Keys
    """The key of its product's name."""
    sold: Floats
    options: Keys
    """(ids, OPTIONS): as `Product.options`, then zeros."""


def _blank_columns(count: int) -> IdColumns:
    product, sibling = np.full((2, count), UNKNOWN, np.int32)
    key, options = np.zeros(count, np.uint64), np.zeros((count, OPTIONS), np.uint64)
    return IdColumns(product, sibling, key, np.zeros(count, np.float32), options)


class Products(Items):
    """A row for each product. `rows` gives it for the product's name and for its variants."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: Items = self
        """A row for each id. Until an item has a group, these are the same rows."""
        self.columns = _blank_columns(0)
        self.first_id: Ints = np.zeros(0, np.int32)
        """By product: the first id that a list may name for it, or `UNKNOWN`."""
        self.groups: set[int] = set()
        """The keys of the products that are named after a group. Such a name is no item."""
        self.sold: Counter[int] = Counter()
        """The purchases of each variant, by its key."""
        self._product_of: dict[str, str] = {}
        self._is_regrouped = False

    @property
    def has_variants(self) -> bool:
        return self.ids is not self

    def rows(self, keys: Keys) -> Ints:
        return self.of_ids(self.ids.rows(keys)) if self.has_variants else super().rows(keys)

    def of_ids(self, id_rows: Ints) -> Ints:
        # The columns' last row is always unused, so `UNKNOWN` gives `UNKNOWN`.
        return self.columns.product[id_rows] if self.has_variants else id_rows

    def are_groups(self, id_rows: Ints) -> Bools:
        """Which of these ids are the names of products that have variants."""
        if not self.groups:
            return np.zeros(len(id_rows), np.bool_)
        return np.array([key in self.groups for key in self.ids.keys[id_rows].tolist()], np.bool_)

    def extend(self, keys: Keys, names: list[str]) -> None:
        start = len(self)
        super().extend(keys, names)
        if self.has_variants:
            self._stand_alone(np.arange(start, len(self)))

    def merged(
        self, histories: Histories, names: dict[int, str]
    ) -> tuple[Histories, dict[int, str]]:
        """With each variant replaced by its product. Another thread may change this meanwhile."""
        if not self.has_variants:
            return histories, names
        keys = self.product_keys(histories.item)
        given = self.product_keys(np.fromiter(names, np.uint64, len(names)))
        more = zip(given.tolist(), self.ids.rows(given).tolist(), strict=True)
        names = names | {key: self.ids.names[row] for key, row in more if key not in names}
        return replace(histories, item=keys), names

    def product_keys(self, keys: Keys) -> Keys:
        if not self.has_variants:
            return keys
        rows = self.ids.rows(keys)
        found = self.columns.key[rows]
        return np.where(found > 0, found, keys)

    def count_sales(self, sales: Mapping[int, int]) -> None:
        self.sold.update(sales)
        if self.has_variants:
            rows = self.ids.rows(np.fromiter(sales, np.uint64, len(sales)))
            self.columns.sold[rows[rows >= 0]] = [
                self.sold[key] for key, row in zip(sales, rows, strict=True) if row >= 0
            ]

    def regroup(
        self, catalog: Catalog, changed: list[str], people: Ints
    ) -> tuple[Listings, Listings]:
        """Takes in some items' changes. Gives the new listings by id and by product.

        Variants that had rows of their own before they were grouped share the row that the most
        `people` have met, until a refit learns them together.
        """
        if not self.has_variants and not catalog.has_groups:
            names = {name_key(item): item for item in changed if catalog.get(item)}
            self.add(np.array(list(names), np.uint64), names)
            rows = zip(self.rows_of(changed).tolist(), changed, strict=True)
            listings = {row: catalog.get(item) for row, item in rows if row >= 0}
            return listings, listings
        self._separate_ids()
        before = [self._product_of.pop(item, item) for item in changed]
        near = catalog.products_near([*changed, *before])
        products = [product_named(catalog, name) for name in near]
        are_known = (self.ids.rows_of(near) >= 0).tolist()
        products = [p for p, known in zip(products, are_known, strict=True) if known or p.listing]
        ids = {name_key(each): each for product in products for each in product.ids}
        own_rows = dict(zip(ids.values(), super().rows(_keys(ids)).tolist(), strict=True))
        old_rows = self.rows(_keys(ids))
        self.first_id[old_rows[old_rows >= 0]] = UNKNOWN

        new = [p.name for p in products if p.listing and all(own_rows[i] < 0 for i in p.ids)]
        own_rows.update(zip(new, range(len(self), len(self) + len(new)), strict=True))
        super().extend(_keys(map(name_key, new)), new)
        self._add_ids(ids)
        id_rows = dict(zip(ids.values(), self.ids.rows(_keys(ids)).tolist(), strict=True))

        def standing(row: int) -> tuple[bool, int]:
            return row >= 0, people.item(row) if 0 <= row < len(people) else 0

        by_id: Listings = {}
        by_product: Listings = dict.fromkeys(old_rows[old_rows >= 0].tolist())
        for product in products:
            row = max((own_rows[each] for each in product.ids), key=standing)
            self._link(product, row, [id_rows[each] for each in product.ids])
            by_id[id_rows[product.name]] = product.listing
            by_id.update((id_rows[each.item], each) for each in product.variants)
            if row >= 0:
                by_product[row] = product.listing
        self._is_regrouped |= bool((self.rows(_keys(ids)) != old_rows).any())
        return by_id, by_product

    def take_regrouped(self) -> bool:
        """Whether an id has gone to another product since the last call."""
        found, self._is_regrouped = self._is_regrouped, False
        return found

    def flags_by_product(self, flags: Bytes, capacity: int) -> Bytes:
        """From flags by id. A product passes if any of its ids does."""
        if not self.has_variants:
            return flags
        out = np.full(capacity, flags[-1])  # As an item that comes later, and is in no catalogue.
        _merge_flags(flags, self.first_id[: len(self)], self.columns.sibling, out)
        return out

    def state(self) -> dict[str, Array]:
        keys = sorted(self.sold)
        state = {
            "variants.groups": _keys(sorted(self.groups)),
            "variants.keys": _keys(keys),
            "variants.sold": np.array([self.sold[key] for key in keys], np.int64),
        }
        return state if self.groups or self.sold else {}

    def load(self, state: Mapping[str, Array]) -> None:
        if "variants.groups" in state:
            self.groups = set(state["variants.groups"].tolist())
            sold = state["variants.keys"].tolist(), state["variants.sold"].tolist()
            self.sold = Counter(dict(zip(*sold, strict=True)))
            self._separate_ids()

    def _separate_ids(self) -> None:
        if not self.has_variants:
            ids = Items()
            self._grow(len(self))
            self.ids = ids
            self._stand_alone(np.arange(len(self)))

    def _stand_alone(self, rows: Array) -> None:
        """Each of these products has one id, its name, unless it is named after a group."""
        keys = self.keys[rows]
        self._add_ids(dict(zip(keys.tolist(), map(self.names.__getitem__, rows), strict=True)))
        id_rows = self.ids.rows(keys)
        self.columns.product[id_rows], self.columns.sibling[id_rows] = rows, UNKNOWN
        self.first_id[rows] = np.where(self.are_groups(id_rows), UNKNOWN, id_rows)

    def _link(self, product: Product, row: int, id_rows: list[int]) -> None:
        """`id_rows` are those of `product.ids`."""
        columns, key = self.columns, name_key(product.name)
        if product.variants:
            self.groups.add(key)
        elif product.listing:
            self.groups.discard(key)
        for at in id_rows:
            columns.product[at], columns.key[at], columns.sibling[at] = row, key, UNKNOWN
        variant_rows = id_rows[len(id_rows) - len(product.variants) :]
        for at, variant, options in zip(
            variant_rows, product.variants, product.options, strict=True
        ):
            self._product_of[variant.item] = product.name
            self.groups.discard(own := name_key(variant.item))
            columns.sold[at], columns.options[at] = self.sold[own], options
        named = variant_rows or ([] if key in self.groups else id_rows)
        for at, following in pairwise(named):
            columns.sibling[at] = following
        if row >= 0 and named:
            self.first_id[row] = named[0]

    def _add_ids(self, names: dict[int, str]) -> None:
        # The columns grow first, so that another thread never finds a row that they lack.
        self._grow(len(self.ids) + len(names))
        self.ids.add(_keys(names), names)

    def _grow(self, ids: int) -> None:
        if ids >= len(self.columns.product):
            more = _blank_columns(ids * 3 // 2 + 1 - len(self.columns.product))
            pairs = zip(list[Array](self.columns), list[Array](more), strict=True)
            self.columns = IdColumns._make(map(np.concatenate, pairs))
        if len(self) > len(self.first_id):
            self.first_id = np.pad(self.first_id, (0, len(self)), constant_values=UNKNOWN)


def _keys(keys: Iterable[int]) -> Keys:
    return np.array(list(keys), np.uint64)


@no_alloc
def _merge_flags(flags: Bytes, first_id: Ints, sibling: Ints, out: Bytes) -> None:
    for product, row in enumerate(first_id):
        filtered, in_catalog = FILTERED, 0
        while row != UNKNOWN:
            filtered, in_catalog = filtered & flags[row], in_catalog | flags[row] & IN_CATALOG
            row = sibling[row]
        out[product] = filtered | in_catalog


def variant_sales(sent: Histories, merged: Histories, chosen: Array | bool = True) -> Counter[int]:
    """By key: the purchases of variants among the `chosen` events."""
    if merged is sent:
        return Counter()
    rows = np.flatnonzero((sent.item != merged.item) & chosen)
    return Counter(sent.item[rows[standard_types(sent.kind[rows]) == PURCHASE]].tolist())


class ProductCatalog(Catalog):
    """A catalogue as a refit sees it: a listing for each product, and none for a variant."""

    def __init__(self, source: Catalog) -> None:
        super().__init__()
        self.source, self.products = source, Products()
        _, listings = self.products.regroup(source, source.changed_since(0), np.zeros(0, np.int32))
        self.update(filter(None, listings.values()))

    @classmethod
    def of(cls, catalog: Catalog | None) -> Catalog | None:
        return cls(catalog) if catalog and catalog.has_groups else catalog
