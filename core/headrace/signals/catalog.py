"""What a candidate shares with the user's items, by the catalogue: categories, brand, words, price.

It puts forward the items most like the user's newest, and the top items of their newest
categories and brand, and of the categories that tend to follow.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Ints
from headrace.data.candidates import Candidates, add
from headrace.data.catalog import Listing
from headrace.data.counts import has_events
from headrace.data.histories import DAY
from headrace.data.profile import BOUGHT, IN_CATALOG
from headrace.data.tag_counts import (
    FOLLOWERS,
    GROUPS,
    HALF_LIFE,
    TOP_ITEMS,
    TagCounts,
    count_tags,
    empty_tag_counts,
    group_of,
)
from headrace.data.tags import BRAND, CATEGORY, NEWEST, SLOTS, STARTS, TAGS, Tags, no_tags
from headrace.data.updates import UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import rough_log2
from headrace.kernels.simd import LANES, Vector, broadcast, fma, load, store
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.sums import (
    SparseSums,
    add_highest,
    add_to,
    clear_sums,
    empty_sums,
    log_of,
    write_block,
)
from headrace.signals.shared.tables import State, Tables

KINDS = ("category", "brand", "words")
SPANS = ("last", "visit", "taste", "bought")
"""Of the user's items: the newest, the newest few, all, and those that they have just bought."""
LOGGED = (
    *(f"{kind}_{span}" for kind in KINDS for span in SPANS),
    *("tags_visit", "tags_taste"),  # TF-IDF cosines.
    *("follows_last", "follows_visit"),  # How often its category comes after theirs.
)
"""Each has one lane."""
COSINE, FOLLOWS = map(LOGGED.index, ("tags_visit", "follows_last"))
TOP_LEVEL, LIKENESS, NEW_LIKENESS, PRICE, PRICE_APART, SIZE = range(LANES, LANES + 6)

DEPTH, FAINTEST = 100, 0.003
VISIT_DECAY, TASTE_DECAY = 0.7, 0.97
OWN_CATEGORIES, NEXT_CATEGORIES, FOLLOWED, ALIKE_TO, ALIKE = 4, 2, 8, 3, 24
"""Candidates come from so many categories, and are so many items like the newest few."""
FEW_PEOPLE = 6

_LANES_OF = np.array(
    [[name.startswith(kind) for name in LOGGED] for kind in (*KINDS, "tags", "follows")], np.float32
)
_KINDS, _SPANS = len(KINDS), len(SPANS)


class TagSums(NamedTuple):
    by_tag: SparseSums
    by_item: SparseSums


@no_alloc
def novelty(user: User) -> float:
    """1 if nobody else has met the user's items, so that only their content says what the user
    wants. It falls to 0 as they reach `FEW_PEOPLE` more."""
    people = 0.0
    for row in user.profile.rows[: min(user.n_liked, FEW_PEOPLE + 1)]:
        people += max(user.counts.people[row], 1)
    return min(max(1 - (people - 1) / FEW_PEOPLE, 0), 1)


@inline
def _length(tags: Tags, row: int) -> float:
    squares = 1e-9
    for tag in tags.of_item[row]:
        squares += tags.rarity[tag] * (tag > 0)
    return float(np.sqrt(squares))


@no_alloc
def _sum_tags(sums: SparseSums, tags: Tags, counts: TagCounts, user: User) -> None:
    """For each tag, how much of each span of the user's items has it, or tends to lead to it."""
    profile, liked = user.profile, user.profile.rows[: min(user.n_liked, DEPTH)]
    lanes, used, visit = sums.block[0], 1, 1 - VISIT_DECAY
    taste = (1 - TASTE_DECAY) / (1 - TASTE_DECAY ** max(len(liked), 1))
    for place, row in enumerate(liked):
        lately = 1 / (1 + max(user.now - profile.times[place], 0) / DAY) ** 2
        for first in range(0, COSINE, _SPANS):
            lanes[first], lanes[first + 1], lanes[first + 2] = place == 0, visit, taste
            lanes[first + 3] = lately * bool(profile.flags[row] & BOUGHT)
        length = _length(tags, row)
        lanes[COSINE], lanes[COSINE + 1] = visit / length, taste / length
        lanes[FOLLOWS], lanes[FOLLOWS + 1] = place == 0, visit
        following = load(lanes, 0) * load(_LANES_OF, (_KINDS + 1) * LANES)
        for tag in tags.of_item[row]:
            if tag:
                used = add_to(sums, tag, used, load(lanes, 0) - following)
        if place < FOLLOWED and tags.of_item[row, CATEGORY]:
            group, whole = tags.of_item[row, CATEGORY] % GROUPS, 2.0
            for count in counts.followed[group]:
                whole += count
            for each, tag in enumerate(counts.followers[group]):
                if tag:
                    share = broadcast(counts.followed[group, each] / whole)
                    used = add_to(sums, tag, used, following * share)
        visit, taste = visit * VISIT_DECAY * (place < 30), taste * TASTE_DECAY
    sums.used[0] = used


@inline
def _shared(sums: SparseSums, tags: Tags, row: int) -> Vector:
    """The user's sums for an item's tags, in means that favour the rare ones."""
    means = load(sums.values, sums.places[tags.of_item[row, CATEGORY]] * LANES)
    means, products, squares = means * load(_LANES_OF, (_KINDS + 1) * LANES), broadcast(0), 1e-9
    for kind in range(_KINDS):
        shared, whole = broadcast(0), 1e-9
        for slot in range(STARTS[kind], STARTS[kind + 1]):
            tag = tags.of_item[row, slot]
            if not tag:
                break
            own = load(sums.values, sums.places[tag] * LANES)
            shared, whole = fma(own, broadcast(tags.rarity[tag]), shared), whole + tags.rarity[tag]
        means = fma(shared * load(_LANES_OF, kind * LANES), broadcast(1 / whole), means)
        products, squares = products + shared, squares + whole
    return fma(products * load(_LANES_OF, _KINDS * LANES), broadcast(1 / np.sqrt(squares)), means)


@no_alloc
def _new_share(sums: SparseSums, tags: Tags, user: User, row: int) -> float:
    """1 / how many items with no events have the rarest tag that this one shares with the user.
    A batch of new items thus divides one lift among them, and does not fill the list."""
    rarest, rivals = 0, 0
    for tag in tags.of_item[row]:
        if sums.places[tag] and (not rarest or tags.holders[tag] < tags.holders[rarest]):
            rarest = tag
    if tags.holders[rarest] > NEWEST:
        return float(1 / tags.holders[rarest])
    for other in tags.newest[rarest, : min(tags.given[rarest], NEWEST)]:
        rivals += not has_events(user.counts, other)
    return 1 / max(rivals, 1)


@no_alloc
def _add_top_items(
    candidates: Candidates, counts: TagCounts, user: User, tag: int, slot: int
) -> None:
    group = group_of(tag, slot)
    for place, row in enumerate(counts.rows[group]):
        if tag and counts.levels[group, place] and has_events(user.counts, row):
            add(candidates, row)


@no_alloc
def _add_by_category(
    candidates: Candidates, sums: SparseSums, tags: Tags, counts: TagCounts, user: User
) -> None:
    """While it runs, a category that has been used is marked by a negative tag in `sums.rows`."""
    taken = 0
    for row in user.profile.rows[: min(user.n_liked, DEPTH)]:
        tag = tags.of_item[row, CATEGORY]
        if taken < OWN_CATEGORIES and tag and sums.rows[sums.places[tag]] > 0:
            taken, sums.rows[sums.places[tag]] = taken + 1, -np.int32(tag)
            _add_top_items(candidates, counts, user, tag, CATEGORY)
    for _ in range(NEXT_CATEGORIES):
        best = 0
        for place in range(1, sums.used[0]):
            if (
                sums.rows[place] > 0
                and sums.values[place, LANES - 1] > sums.values[best, LANES - 1]
            ):
                best = place
        _add_top_items(candidates, counts, user, sums.rows[best], CATEGORY)
        sums.rows[best] *= -1
    for place in range(sums.used[0]):
        sums.rows[place] = abs(sums.rows[place])


@no_alloc
def _add_alike(
    candidates: Candidates, sums: SparseSums, tags: Tags, user: User, thorough: bool
) -> None:
    """Adds items that share tags with the user's newest items.

    Unless it is thorough, it skips tags that are too common for `tags.newest` to hold their items.
    """
    used = 1
    for place, row in enumerate(user.profile.rows[: min(user.n_liked, ALIKE_TO)]):
        share = VISIT_DECAY**place / _length(tags, row)
        for tag in tags.of_item[row]:
            if not thorough and tags.holders[tag] > NEWEST:
                continue
            for other in tags.newest[tag, : min(tags.given[tag], NEWEST)]:
                if candidates.flags[other] & IN_CATALOG or has_events(user.counts, other):
                    used = add_to(sums, other, used, broadcast(share * tags.rarity[tag]))
    sums.used[0] = used
    add_highest(sums, candidates, 0, ALIKE * (1 + 3 * thorough))
    clear_sums(sums)


class CatalogInputs(NamedTuple):
    tags: Tags
    counts: TagCounts
    scratch: TagSums
    thorough: bool

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        tags, counts, (by_tag, by_item), thorough = self
        _sum_tags(by_tag, tags, counts, user)
        if wanted and user.n_liked:
            _add_by_category(candidates, by_tag, tags, counts, user)
            _add_top_items(
                candidates, counts, user, tags.of_item[user.profile.rows[0], BRAND], BRAND
            )
            _add_alike(candidates, by_item, tags, user, thorough or novelty(user) > 0)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        tags, counts, (sums, _), _ = self
        usual, shares, share = 0.0, 1e-9, 1.0
        for row in user.profile.rows[: min(user.n_liked, 20)]:
            price = tags.prices[row] or counts.paid[row]
            usual, shares, share = usual + share * price, shares + share * (price > 0), share * 0.8
        usual = out.user[0] = usual / shares
        new = novelty(user)
        for first in range(0, len(rows), LANES):
            for lane, row in enumerate(rows[first : first + LANES]):
                store(sums.block, lane * LANES, _shared(sums, tags, row))
                visit, taste = sums.block[lane, COSINE], sums.block[lane, COSINE + 1]
                put(out, first + lane, LIKENESS, visit / (1 - VISIT_DECAY))
                share = 0 if has_events(user.counts, row) else _new_share(sums, tags, user, row)
                put(out, first + lane, NEW_LIKENESS, max(share, new) * taste)
            write_block(sums.block, out, first, LANES, FAINTEST)
        for place, row in enumerate(rows):
            category, price = tags.of_item[row, CATEGORY], tags.prices[row] or counts.paid[row]
            put(out, place, TOP_LEVEL, _top_level(counts, category, row, user.counts.clock[0]))
            put(out, place, PRICE, price)
            put(out, place, PRICE_APART, abs(price - usual) if price and usual else 0)
            put(out, place, SIZE, rough_log2(1 + tags.holders[category]))
        clear_sums(sums)


@inline
def _top_level(counts: TagCounts, category: int, row: int, clock: float) -> float:
    """4 + the log of its recent people, if it is among its category's top items; or else 0."""
    level, group = 0.0, category % GROUPS
    for place in range(TOP_ITEMS * (category > 0)):
        if counts.rows[group, place] == row and counts.levels[group, place]:
            level = max(4 + counts.levels[group, place] - clock / HALF_LIFE, level)
    return level


class CatalogSignal(Signal):
    features = (
        *(Feature(name, log_of(FAINTEST)) for name in LOGGED),
        *map(Feature, ("category_leader", "likeness")),
        Feature("new_likeness", fixed=True),  # Where the candidate or the user's items are new.
        *(Feature(name, None) for name in ("price", "price_unlike_user", "category_size")),
    )
    user_features = ("usual_price",)
    blends = {
        "for-you": {"category_visit": 0.05, "category_bought": -0.1, "new_likeness": 15},
        "next-purchase": {"category_visit": 0.05, "new_likeness": 5},
        "bought-together": {"category_visit": -0.15, "new_likeness": 1},
        "similar": {"likeness": 1.5, "price_unlike_user": -0.02},
        "liking": {"likeness": 0.1},
    }
    describes_only = ("bought-together",)
    quota = (OWN_CATEGORIES + NEXT_CATEGORIES + 1) * TOP_ITEMS + 4 * ALIKE
    reason = "related to {}"
    counted = True
    tables: Tables[TagCounts] = Tables("categories", empty_tag_counts, "rows")

    def set_up(self) -> None:
        self._tags, self._has_catalog = no_tags(), False

    @property
    def in_use(self) -> bool:
        return self._has_catalog

    def scratch(self, capacity: int) -> TagSums:
        by_tag = empty_sums(TAGS, DEPTH * SLOTS + FOLLOWED * FOLLOWERS)
        return TagSums(by_tag, empty_sums(capacity, ALIKE_TO * SLOTS * NEWEST))

    def inputs(self, scratch: TagSums, batch: UserBatch) -> CatalogInputs:
        return CatalogInputs(self._tags, self.tables.arrays, scratch, batch.placement == "similar")

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        count_tags(self.tables.arrays, self._tags.of_item, updates, clock)

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        (tags := self._tags).put(changes)
        rows = list(changes)
        self._has_catalog |= bool(tags.of_item[rows].any() or tags.prices[rows].any())

    def grow(self, capacity: int) -> None:
        super().grow(capacity)
        self._tags = self._tags.grown(capacity)

    def state(self, items: int) -> State:
        counts = self.tables.arrays
        return super().state(items) if counts.levels.any() or counts.paid.any() else {}
