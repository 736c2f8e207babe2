"""What events say of tags: the top items of each category and brand, and what follows it."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints
from headrace.data.tags import BRAND, CATEGORY
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc

GROUPS, TOP_ITEMS, HALF_LIFE = 2**13, 12, 30_000
"""Tags share so many rows of the tables, by their remainder."""
FOLLOWERS, MOST_FOLLOWED = 24, 4000


class TagCounts(NamedTuple):
    rows: Ints
    """(2 * GROUPS, TOP_ITEMS): for categories, then for brands."""
    levels: Floats
    """For each of those, log2(1 + its recent people) + clock / half-life; 0 for an empty place."""
    followers: Array
    """(GROUPS, FOLLOWERS): the categories that people went to next."""
    followed: Floats
    """How often. A row is halved whenever it passes `MOST_FOLLOWED`."""
    paid: Floats
    """By item: the log of the price last paid for it, in case the catalogue has none."""


def empty_tag_counts(items: int) -> TagCounts:
    leading, following = (2 * GROUPS, TOP_ITEMS), (GROUPS, FOLLOWERS)
    return TagCounts(
        np.zeros(leading, np.int32),
        np.zeros(leading, np.float32),
        np.zeros(following, np.uint16),
        np.zeros(following, np.float32),
        np.zeros(items, np.float32),
    )


@inline
def group_of(tag: int, slot: int) -> int:
    """The row of top items for a category or a brand."""
    return tag % GROUPS + GROUPS * (slot == BRAND)


@no_alloc
def count_tags(counts: TagCounts, tags: Array, updates: UpdateColumns, clock: float) -> None:
    for at, row in enumerate(updates.item):
        clock += updates.weight[at]
        if updates.price[at] > 0:
            counts.paid[row] = math.log2(1 + updates.price[at])
        if not updates.first[at]:
            continue
        for slot in CATEGORY, BRAND:
            if tags[row, slot]:
                group = group_of(tags[row, slot], slot)
                _count_person(counts.rows[group], counts.levels[group], row, 1 + clock / HALF_LIFE)
        before = updates.context[at, 0]
        if before >= 0 and tags[before, CATEGORY] and tags[row, CATEGORY]:
            group, weight = tags[before, CATEGORY] % GROUPS, min(updates.weight[at], 1.0)
            _follow(counts.followers[group], counts.followed[group], tags[row, CATEGORY], weight)


@inline
def _count_person(rows: Ints, levels: Floats, row: int, level: float) -> None:
    place = 0
    for each in range(TOP_ITEMS):
        if rows[each] == row and levels[each]:
            place, level = each, np.logaddexp2(level, levels[each])
            break
        place = each if levels[each] < levels[place] else place
    if level >= levels[place]:
        rows[place], levels[place] = row, level


@inline
def _follow(followers: Array, followed: Floats, tag: int, weight: float) -> None:
    """A new follower takes the place of the weakest."""
    place = 0
    for each in range(FOLLOWERS):
        if followers[each] == tag:
            place = each
            break
        place = each if followed[each] < followed[place] else place
    followed[place] = weight + followed[place] * (followers[place] == tag)
    followers[place] = tag
    for each in range(FOLLOWERS * (followed[place] > MOST_FOLLOWED)):
        followed[each] /= 2
