"""Finds the ids that only bots have met, so that a refit can leave them out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.arrays import Keys, Longs, name_key, owners
from headrace.data.catalog import Catalog
from headrace.data.counts import ENOUGH_PEOPLE
from headrace.data.histories import RECENT, Histories
from headrace.data.items import Items


def invented_items(each: Callable[..., list[Any]], catalog: Catalog | None) -> Keys:
    """The ids that the catalogue lacks, and that only one or two users of very many items met.

    `each(work, *arguments)` calls `work` on every shard of the histories.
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
