"""Any browser can send an id that is no item. These rules keep such ids out of lists and refits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.arrays import Bytes, Ints, Keys, Longs, name_key, owners
from headrace.data.catalog import Catalog
from headrace.data.counts import ENOUGH_PEOPLE, SLOWEST, ItemCounts, is_tiny, log_counts
from headrace.data.histories import RECENT, Histories
from headrace.data.items import Items
from headrace.data.profile import FILTERED, IN_CATALOG
from headrace.kernels.jit import no_alloc
from headrace.ranking.filters import CatalogIndex

COMPLETE = 0.9
"""A catalogue whose items draw this share of the people is taken to name every item."""
_NO_NUMBER = 2**31 - 1


class Verifier:
    """An id is verified by the catalogue or, unless that is complete, by the people who met it."""

    def __init__(self) -> None:
        self._checked: tuple[object, float, bool] = None, 0, False

    def barring(self, marks: Bytes, trend: ItemCounts, stock: CatalogIndex, fitted: int) -> Bytes:
        if is_tiny(trend):
            return marks
        version, clock, complete = self._checked
        if stock.listings and (version is not stock.version or trend.clock[0] > 1.01 * clock):
            complete = _coverage(marks, trend, fitted or len(marks)) >= COMPLETE
            self._checked = stock.version, trend.clock[0], complete
        needed = _NO_NUMBER if complete and stock.listings else ENOUGH_PEOPLE
        _bar(marks, trend.people, needed, out := np.empty_like(marks))
        return out


def _coverage(marks: Bytes, trend: ItemCounts, items: int) -> float:
    """Over the items of the last refit, so that a flood of new ids cannot lower it."""
    counts = np.exp2(log_counts(trend, SLOWEST)[:items])
    return float(counts.sum(where=marks[:items] & IN_CATALOG > 0) / max(counts.sum(), 1))


@no_alloc
def _bar(marks: Bytes, people: Ints, needed: int, out: Bytes) -> None:
    for row in range(len(marks)):
        out[row] = marks[row] | FILTERED * ((people[row] < needed) & (marks[row] & IN_CATALOG == 0))


def invented_items(each: Callable[..., list[Any]], catalog: Catalog | None) -> Keys:
    """The ids that the catalogue lacks, and that only one or two users of very many items met.

    `each(work, *arguments)` calls `work` on every share of the histories.
    """
    keys: Keys = np.unique(np.concatenate(each(_items_of_heavy_users)))
    if len(keys):
        keys = keys[sum(each(_people, keys)) < ENOUGH_PEOPLE]
    if len(keys) and catalog:
        keys = np.setdiff1d(keys, np.array([name_key(item.item) for item in catalog], np.uint64))
    return keys


def _heavy_users(histories: Histories) -> dict[int, Keys]:
    """Those who have met more than `RECENT` items, and their items."""
    long = np.flatnonzero(np.diff(histories.offsets) > RECENT).tolist()
    met = {user: np.unique(histories.of_user(user).item) for user in long}
    return {user: items for user, items in met.items() if len(items) > RECENT}


def _items_of_heavy_users(histories: Histories) -> Keys:
    return np.concatenate([histories.item[:0], *_heavy_users(histories).values()])


def _people(histories: Histories, keys: Keys) -> Longs:
    """How many heavy users met each item. One ordinary user counts as enough."""
    table, heavy = Items(), _heavy_users(histories)
    table.extend(keys, [""] * len(keys))
    people = np.zeros(len(keys) + 1, np.int64)  # The last place takes every other item.
    for items in heavy.values():
        people[table.rows(items)] += 1
    ordinary = ~np.isin(owners(histories.offsets), list(heavy))
    people[table.rows(histories.item[ordinary])] = ENOUGH_PEOPLE
    return people[:-1]
