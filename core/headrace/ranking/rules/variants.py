"""Names a variant for each product of the finished lists.

Of the variants that pass the filters, it takes the one that the user has met, else the one that
shares most of their usual options, else the best seller. A list of the user's own items names the
very variant, and a caller's own candidates are all kept.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Keys
from headrace.data.items import UNKNOWN
from headrace.data.lists import Lists
from headrace.data.products import IdColumns
from headrace.data.profile import FILTERED, PURCHASE, EncodedHistories
from headrace.data.query import Query
from headrace.kernels.jit import no_alloc
from headrace.ranking.kernel import ListMode
from headrace.ranking.rules.base import Rule
from headrace.ranking.rules.filters import passing_ids
from headrace.ranking.rules.pins import PinRule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site

_USUAL_OPTIONS, _EVENTS_READ = 32, 100
_SIZE_WEIGHT = 2
"""People change their size less often than their colour."""


class _Variants(NamedTuple):
    first_id: Ints
    columns: IdColumns
    on_show: Bytes
    passing: Bytes
    """Both are flags by id."""
    options: Keys
    weights: Floats
    """Room for one user's usual options, and for how much each counts."""


class VariantRule(Rule):
    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self._pins = PinRule(site, query) if query.rules.pins else None
        self.depth = 2 if query.own_only else 1

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        return site.items.has_variants and not query.as_products

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        if scope.mode.own_only and self.query.candidates is None:
            self._choose(drafts, events, scope, rename=False)

    def finish(self, lists: Lists, events: EncodedHistories, scope: Scope) -> None:
        if self.query.candidates is not None:
            return self._name_candidates(lists, scope)
        self._choose(lists, events, scope, rename=True)
        items = self.site.items
        for pinned in self._pins.variants(scope.now, scope.cart) if self._pins else ():
            is_pinned = items.of_ids(lists.rows) == items.columns.product[pinned]
            lists.rows[is_pinned] = pinned

    def _choose(self, lists: Lists, events: EncodedHistories, scope: Scope, rename: bool) -> None:
        items, catalog = self.site.items, self.site.catalog
        flags = (
            catalog.on_show(scope.now).ids,
            catalog.eligible(self.query, scope.now, scope.cart).ids,
        )
        usual = np.zeros(_USUAL_OPTIONS, np.uint64), np.zeros(_USUAL_OPTIONS, np.float32)
        variants = _Variants(items.first_id, items.columns, *flags, *usual)
        _choose(variants, events, scope.mode, rename, (lists.rows, lists.scores, lists.lengths))

    def _name_candidates(self, lists: Lists, scope: Scope) -> None:
        ids_of = defaultdict[int, list[int]](list)
        ids = passing_ids(self.site, self.query, self.query.candidates or (), scope.now, scope.cart)
        if self._pins:  # One may be pinned though it fails the placement's filter.
            ids = np.append(self._pins.ids(scope.now, scope.cart), ids).astype(np.int32)
        for product, row in zip(self.site.items.of_ids(ids).tolist(), ids.tolist(), strict=True):
            ids_of[product].append(row)
        for user in range(len(lists)):
            entries = zip(*lists.columns(user), strict=True)
            lists.write(user, {row: score for product, score in entries for row in ids_of[product]})


@no_alloc
def _choose(
    variants: _Variants,
    events: EncodedHistories,
    mode: ListMode,
    rename: bool,
    lists: tuple[Ints, Floats, Ints],
) -> None:
    """Drops the products that have no variant to name. With `rename`, the rest become ids."""
    rows, scores, lengths = lists
    for user in range(len(lengths)):
        start, stop = events.offsets[user], events.offsets[user + 1]
        usual, kept = _find_usual_options(variants, events, start, stop), 0
        for at in range(lengths[user]):
            product = rows[user, at]
            chosen, was_met = _met_variant(variants, events, start, stop, product, mode.only_bought)
            if chosen == UNKNOWN and not (was_met and mode.own_only):
                chosen = _best_variant(variants, product, usual)
            if chosen != UNKNOWN:
                rows[user, kept], scores[user, kept] = (
                    chosen if rename else product,
                    scores[user, at],
                )
                kept += 1
        lengths[user] = kept


@no_alloc
def _met_variant(
    variants: _Variants, events: EncodedHistories, start: int, stop: int, product: int, bought: bool
) -> tuple[int, bool]:
    """The user's newest variant of the product that passes, and whether they have met any."""
    was_met = False
    for event in range(stop - 1, start - 1, -1):
        if events.row[event] != product or events.weight[event] <= 0:
            continue
        row = variants.first_id[product]
        while row != UNKNOWN and row != events.ids[event]:  # It may be the product's own id.
            row = variants.columns.sibling[row]
        if row != UNKNOWN and (events.kind[event] == PURCHASE or not bought):
            was_met = True
            if not variants.passing[row] & FILTERED:
                return row, True
    return UNKNOWN, was_met


@no_alloc
def _find_usual_options(
    variants: _Variants, events: EncodedHistories, start: int, stop: int
) -> int:
    """Fills `variants.options` and `weights` from the user's newest events. Gives their number."""
    found = 0
    for event in range(stop - 1, max(start, stop - _EVENTS_READ) - 1, -1):
        if events.row[event] < 0 or events.weight[event] <= 0:
            continue
        for option in variants.columns.options[events.ids[event]]:
            place = 0
            while place < found and variants.options[place] != option:
                place += 1
            if option and place < _USUAL_OPTIONS:
                if place == found:
                    variants.options[place], variants.weights[place] = option, 0
                    found += 1
                is_size = option & np.uint64(1)
                variants.weights[place] += events.weight[event] * (_SIZE_WEIGHT if is_size else 1)
    return found


@no_alloc
def _best_variant(variants: _Variants, product: int, usual: int) -> int:
    """A variant that fails the filters is taken only for a pin that skips them."""
    columns, row, best, best_merit = (
        variants.columns,
        variants.first_id[product],
        UNKNOWN,
        (0.0,) * 3,
    )
    while row != UNKNOWN:
        shared = 0.0
        for option in columns.options[row]:
            for place in range(usual if option else 0):
                shared += variants.weights[place] * (variants.options[place] == option)
        merit = (
            1.0 if variants.passing[row] & FILTERED else 2.0,
            shared,
            np.float64(columns.sold[row]),
        )
        if merit > best_merit and not variants.on_show[row] & FILTERED:
            best, best_merit = row, merit
        row = columns.sibling[row]
    return int(best)
