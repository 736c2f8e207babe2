"""What the catalogue says a candidate shares with the user's items: categories, words and price.

It also puts forward the items that people have lately met in the user's newest categories.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints, name_key
from headrace.data.candidates import Candidates, add
from headrace.data.catalog import Listing, number_of
from headrace.data.counts import has_events
from headrace.data.histories import DAY
from headrace.data.profile import BOUGHT
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import rough_log2
from headrace.kernels.simd import LANES, Vector, broadcast, fma, load, store
from headrace.models.content import words_of
from headrace.settings.model import ModelSettings
from headrace.signals.base import Batch, Feature, Output, Signal, User, put
from headrace.signals.sums import Sums, add_to, clear_sums, empty_sums, log_of, write_block
from headrace.signals.tables import State, Tables

TAGS = 2**16
CATEGORIES, WORDS = 4, 8
"""How many of each an item keeps, as hashed tags. The first is its last category, the narrowest."""
SPANS = ("last", "visit", "taste", "bought")
"""Of the user's items: the newest, the newest few, all, and those that they have just bought."""
SHARED = tuple(f"{kind}_{span}" for kind in ("category", "words") for span in SPANS)
LEADER, PRICE, PRICE_APART, SIZE = range(len(SHARED), len(SHARED) + 4)
DEPTH, FAINTEST = 100, 0.003
CATEGORY_SLOTS, LEADERS, RETRIEVING, HALF_LIFE = 2**13, 12, 4, 30_000

_SHARED, _MANY = len(SHARED), 5000
_OF_SLOT = np.array(
    [np.arange(LANES) // len(SPANS) == (slot >= CATEGORIES) for slot in range(CATEGORIES + WORDS)],
    np.float32,
)


class Described(NamedTuple):
    """What is read from the catalogue, and so is not stored."""

    tags: Array
    """(items, CATEGORIES + WORDS). Tag 0 is none."""
    prices: Floats
    """By item: the log of its price, or 0."""
    holders: Ints
    """By tag: how many items have it."""


def empty_described(items: int) -> Described:
    tags = np.zeros((items, CATEGORIES + WORDS), np.uint16)
    return Described(tags, np.zeros(items, np.float32), np.zeros(TAGS, np.int32))


class CategoryLeaders(NamedTuple):
    rows: Ints
    levels: Floats
    """For each of those, log2(1 + its recent people) + clock / half-life; 0 for an empty place."""
    paid: Floats
    """By item: the log of the price last paid for it, in case the catalogue has none."""


def empty_leaders(items: int) -> CategoryLeaders:
    shape = CATEGORY_SLOTS, LEADERS
    return CategoryLeaders(
        np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(items, np.float32)
    )


@no_alloc
def _learn(leaders: CategoryLeaders, tags: Array, updates: UpdateColumns, clock: float) -> None:
    for at, row in enumerate(updates.item):
        clock += updates.weight[at]
        if updates.price[at] > 0:
            leaders.paid[row] = math.log2(1 + updates.price[at])
        if not (updates.first[at] and tags[row, 0]):
            continue
        rows, levels = (
            leaders.rows[tags[row, 0] % CATEGORY_SLOTS],
            leaders.levels[tags[row, 0] % CATEGORY_SLOTS],
        )
        place, level = 0, 1 + clock / HALF_LIFE
        for each in range(LEADERS):
            if rows[each] == row and levels[each]:
                place, level = each, np.logaddexp2(level, levels[each])
                break
            place = each if levels[each] < levels[place] else place
        if level >= levels[place]:
            rows[place], levels[place] = row, level


@inline
def _rarity(holders: Ints, tag: int) -> float:
    return float(rough_log2(2 + _MANY / max(holders[tag], 1)) ** 2)


@inline
def _shared(sums: Sums, described: Described, row: int, first: int, stop: int) -> Vector:
    """The user's sums for some of an item's tags, in a mean that favours the rare ones."""
    shared, whole = broadcast(0), 1e-9
    for slot in range(first, stop):
        tag = described.tags[row, slot]
        if not tag:
            break
        weight = _rarity(described.holders, tag)
        shared = fma(load(sums.values, sums.places[tag] * LANES), broadcast(weight), shared)
        whole += weight
    return shared * load(_OF_SLOT, first * LANES) / broadcast(whole)


class ContentInputs(NamedTuple):
    described: Described
    leaders: CategoryLeaders
    sums: Sums
    """By tag."""

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        (tags, _, _), leaders, sums = self
        profile, liked = user.profile, user.profile.rows[: min(user.n_liked, DEPTH)]
        spans, used, categories, visit, taste = (
            sums.block[0],
            1,
            0,
            0.3,
            0.03 / (1 - 0.97 ** max(len(liked), 1)),
        )
        for place, row in enumerate(liked):
            lately = 1 / (1 + max(user.now - profile.times[place], 0) / DAY) ** 2
            for first in (0, len(SPANS)):
                spans[first], spans[first + 1], spans[first + 2] = place == 0, visit, taste
                spans[first + 3] = lately * bool(profile.flags[row] & BOUGHT)
            visit, taste = visit * 0.7 * (place < 30), taste * 0.97
            if (
                wanted
                and tags[row, 0]
                and not sums.places[tags[row, 0]]
                and categories < RETRIEVING
            ):
                categories, slot = categories + 1, tags[row, 0] % CATEGORY_SLOTS
                for leader in range(LEADERS):
                    if leaders.levels[slot, leader] and has_events(
                        user.counts, leaders.rows[slot, leader]
                    ):
                        add(candidates, leaders.rows[slot, leader])
            for tag in tags[row]:
                if tag:
                    used = add_to(sums, tag, used, load(spans, 0))
        sums.used[0] = used

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        described, leaders, sums = self
        usual, shares, share = 0.0, 1e-9, 1.0
        for row in user.profile.rows[: min(user.n_liked, 20)]:
            price = described.prices[row] or leaders.paid[row]
            usual, shares, share = usual + share * price, shares + share * (price > 0), share * 0.8
        usual = out.user[0] = usual / shares
        for first in range(0, len(rows), LANES):
            for lane, row in enumerate(rows[first : first + LANES]):
                shared = _shared(sums, described, row, 0, CATEGORIES)
                store(
                    sums.block,
                    lane * LANES,
                    shared + _shared(sums, described, row, CATEGORIES, CATEGORIES + WORDS),
                )
            write_block(sums.block, out, first, _SHARED, FAINTEST)
        for place, row in enumerate(rows):
            category, price = described.tags[row, 0], described.prices[row] or leaders.paid[row]
            level, slot = -4.0, category % CATEGORY_SLOTS
            for leader in range(LEADERS * (sums.places[category] > 0)):
                if leaders.rows[slot, leader] == row and leaders.levels[slot, leader]:
                    level = max(
                        leaders.levels[slot, leader] - user.counts.clock[0] / HALF_LIFE, level
                    )
            put(out, place, LEADER, level + 4)
            put(out, place, PRICE, price)
            put(out, place, PRICE_APART, abs(price - usual) if price and usual else 0)
            put(out, place, SIZE, rough_log2(1 + described.holders[category]) if category else 0)
        clear_sums(sums)


class Content(Signal):
    features = (
        *(Feature(name, log_of(FAINTEST)) for name in SHARED),
        Feature("category_leader"),
        *(Feature(name, None) for name in ("price", "price_unlike_user", "category_size")),
    )
    user_features = ("usual_price",)
    blends = {
        "for-you": {"category_visit": 0.05, "category_bought": -0.1},
        "next-purchase": {"category_visit": 0.05},
        "bought-together": {"category_visit": -0.15},
    }
    describes_only = ("bought-together",)
    quota = RETRIEVING * LEADERS
    reason = "related to {}"
    counted = True
    tables: Tables[CategoryLeaders]

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self.tables = Tables("categories", empty_leaders, "rows")
        self._described, self._has_catalog = Tables("", empty_described), False

    @property
    def in_use(self) -> bool:
        return self._has_catalog

    def scratch(self, capacity: int) -> Sums:
        return empty_sums(TAGS, DEPTH * (CATEGORIES + WORDS))

    def inputs(self, scratch: Sums, batch: Batch) -> ContentInputs:
        return ContentInputs(self._described.arrays, self.tables.arrays, scratch)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        _learn(self.tables.arrays, self._described.arrays.tags, updates, clock)

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        (tags, prices, holders), rows = self._described.arrays, list(changes)
        np.subtract.at(holders, tags[rows], 1)
        tags[rows] = 0
        for row, listing in changes.items():
            prices[row] = math.log2(1 + max(number_of(listing, "price"), 0))
            for first, terms in _terms(listing) if listing else ():
                tags[row, first : first + len(terms)] = [
                    name_key(term) % (TAGS - 1) + 1 for term in terms
                ]
        np.add.at(holders, tags[rows], 1)
        self._has_catalog |= bool(tags[rows].any() or prices[rows].any())

    def grow(self, capacity: int) -> None:
        super().grow(capacity)
        self._described.grow(capacity)

    def state(self, items: int) -> State:
        arrays = super().state(items)
        return arrays if any(array.any() for array in arrays.values()) else {}


def _terms(listing: Listing) -> tuple[tuple[int, list[str]], ...]:
    brand = listing.attributes.get("brand")
    words = [f"brand={brand}"] * bool(brand) + list(dict.fromkeys(words_of(listing.title)))
    return (0, [f"category:{name}" for name in listing.categories[::-1][:CATEGORIES]]), (
        CATEGORIES,
        words[:WORDS],
    )
