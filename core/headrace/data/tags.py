"""What the catalogue says of each item, as hashed tags: its categories, its brand and its words."""

import math
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints, name_key
from headrace.data.catalog import Listing, attribute_of, number_of, words_of
from headrace.kernels.jit import no_alloc

TAGS = 2**16
CATEGORY, BRAND, WORD, SLOTS = STARTS = 0, 4, 5, 16
"""Where each kind begins among an item's tags. The first is its last category, the narrowest."""
NEWEST = 64
_MANY = 5000


class Tags(NamedTuple):
    of_item: Array
    """(items, SLOTS). Tag 0 is none."""
    prices: Floats
    """By item: the log of its price, or 0."""
    holders: Ints
    """By tag: how many items have it."""
    rarity: Floats
    """By tag: about the square of its inverse document frequency."""
    newest: Ints
    """(TAGS, NEWEST): a ring of the last items to be given each tag."""
    given: Ints
    """By tag: how many have entered that ring."""

    def grown(self, capacity: int) -> "Tags":
        more = 0, capacity - len(self.prices)
        return self._replace(
            of_item=np.pad(self.of_item, (more, (0, 0))), prices=np.pad(self.prices, more)
        )

    def put(self, changes: Mapping[int, Listing | None]) -> None:
        rows, tags = np.array(list(changes), np.int32), np.zeros((len(changes), SLOTS), np.uint16)
        by_place = tags.reshape(-1).data
        for first, listing in zip(count(0, SLOTS), changes.values(), strict=False):
            for start, terms in zip(STARTS, _terms(listing) if listing else (), strict=False):
                for place, term in enumerate(terms, first + start):
                    by_place[place] = name_key(term) % (TAGS - 1) + 1
        self.prices[rows] = [
            math.log2(1 + max(number_of(each, "price"), 0)) for each in changes.values()
        ]
        _retag(self, rows, tags)


def no_tags() -> Tags:
    holders, given = np.zeros((2, TAGS), np.int32)
    by_item = np.zeros((1, SLOTS), np.uint16), np.zeros(1, np.float32)
    return Tags(
        *by_item, holders, np.zeros(TAGS, np.float32), np.zeros((TAGS, NEWEST), np.int32), given
    )


def _terms(listing: Listing) -> tuple[list[str], ...]:
    brand = attribute_of(listing, "brand")
    return (
        [f"category:{name}" for name in listing.categories[::-1][:BRAND]],
        [f"brand={brand}"] * bool(brand),
        list(dict.fromkeys(words_of(listing.title)))[: SLOTS - WORD],
    )


@no_alloc
def _retag(tags: Tags, rows: Ints, new: Array) -> None:
    for at, row in enumerate(rows):
        for slot in range(SLOTS):
            old, tag = tags.of_item[row, slot], new[at, slot]
            if old == tag:
                continue
            tags.of_item[row, slot] = tag
            tags.holders[old] -= old > 0
            tags.holders[tag] += tag > 0
            for each in old, tag:
                tags.rarity[each] = math.log2(2 + _MANY / max(tags.holders[each], 1)) ** 2
            tags.newest[tag, tags.given[tag] % NEWEST] = row
            tags.given[tag] += tag > 0
