"""The catalogue by an engine's rows: which items a list may hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Ints, Longs
from headrace.data.catalog import Listing, attribute_values
from headrace.data.histories import FOREVER, SECOND
from headrace.data.profile import FILTERED, IN_CATALOG
from headrace.data.query import Query

_CATEGORY, _GROUP = 0, 1
_CACHED_FILTERS = 64

Label = tuple[str | int, str | float]
"""An attribute's name, `_CATEGORY` or `_GROUP`, and a value."""


class Eligible(NamedTuple):
    flags: Bytes
    """By row: `FILTERED` and `IN_CATALOG`. It is shared, so copy it to change it."""
    rows: Ints | None = None
    """Every row that is not filtered out, if a filter chose them."""


class CatalogIndex:
    """An item that the catalogue lacks passes every rule but a filter."""

    _unexpired: tuple[int, int, Bytes]
    """The times between which some flags hold, and those flags."""
    _filtered: Callable[..., Eligible]
    version: object
    """A new object after every change."""

    def __init__(self, capacity: int) -> None:
        self.listings: dict[int, Listing] = {}
        self.groups: dict[int, str] = {}
        self._rows_with: dict[Label, set[int]] = defaultdict(set)
        self._until: Longs = np.zeros(0, np.int64)
        self._in_catalog: Bytes = np.zeros(0, np.uint8)
        self.grow(capacity)

    def grow(self, capacity: int) -> None:
        more = 0, capacity - len(self._until)
        self._until = np.pad(self._until, more, constant_values=FOREVER)
        self._in_catalog = np.pad(self._in_catalog, more)
        self._forget_flags()

    def put(self, changes: dict[int, Listing | None]) -> None:
        """Takes each row's new listing, or None for one that has left the catalogue."""
        for row, listing in changes.items():
            self.groups.pop(row, None)
            if old := self.listings.pop(row, None):
                for label in set(_labels(old)):
                    self._rows_with[label].remove(row)
                    if not self._rows_with[label]:
                        del self._rows_with[label]
            if listing:
                self.listings[row] = listing
                if listing.group:
                    self.groups[row] = listing.group
                for label in _labels(listing):
                    self._rows_with[label].add(row)
        rows = list(changes)
        self._until[rows] = [_shown_until(listing) for listing in changes.values()]
        self._in_catalog[rows] = [IN_CATALOG if listing else 0 for listing in changes.values()]
        self._forget_flags()

    def eligible(self, query: Query, now: int) -> Eligible:
        """What the query's filters let through, of the items that are on show."""
        start, stop, flags = self._unexpired
        if not start <= now < stop:
            gone = self._until <= now
            start = int(self._until.max(initial=-FOREVER, where=gone))
            stop = int(self._until.min(initial=FOREVER, where=~gone))
            flags = self._in_catalog | gone * np.uint8(FILTERED)
            self._unexpired = start, stop, flags
        if query.categories or query.attributes:
            return self._filtered(query.categories, query.attributes, start)
        return Eligible(flags)

    def with_groups(self, rows: list[int]) -> list[int]:
        """The rows, and all that share a group with one."""
        groups = {self.groups[row] for row in rows if row in self.groups}
        return [*rows, *(row for group in groups for row in self._rows_with[_GROUP, group])]

    def in_category(self, category: str) -> Ints | None:
        return self._filtered((category,), (), -FOREVER).rows

    def _forget_flags(self) -> None:
        self.version = object()
        self._unexpired = 0, 0, self._in_catalog
        self._filtered = lru_cache(_CACHED_FILTERS)(self._filter)

    def _filter(
        self, categories: tuple[str, ...], attributes: tuple[tuple[str, str], ...], now: int
    ) -> Eligible:
        wanted: dict[str | int, list[str | float]] = (
            {_CATEGORY: [*categories]} if categories else {}
        )
        for name, text in attributes:
            wanted.setdefault(name, []).extend(_readings(text))
        passes = self._until > now
        for field, values in wanted.items():
            has_one = np.zeros_like(passes)
            for value in values:
                rows = self._rows_with.get((field, value), ())
                has_one[np.fromiter(rows, np.int32, len(rows))] = True
            passes &= has_one
        flags = self._in_catalog | ~passes * np.uint8(FILTERED)
        return Eligible(flags, np.flatnonzero(passes).astype(np.int32))


def _labels(listing: Listing) -> Iterator[Label]:
    for category in listing.categories:
        yield _CATEGORY, category
    if listing.group:
        yield _GROUP, listing.group
    for name, values in listing.attributes.items():
        for value in attribute_values(values):
            yield name, value


def _readings(text: str) -> list[str | float]:
    """A filter's value is text, and matches a number that it spells."""
    try:
        return [text, float(text)]
    except ValueError:
        return [text]


def _shown_until(listing: Listing | None) -> int:
    if listing and listing.hidden:
        return -FOREVER
    if listing is None or listing.expires is None:
        return FOREVER
    return int(max(-FOREVER, min(listing.expires * SECOND, FOREVER)))
