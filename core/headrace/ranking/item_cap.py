"""A limit on how many of many users' lists one item may fill."""

import math
from collections import Counter
from itertools import product

import numpy as np
from msgspec.structs import replace

from headrace.arrays import Bools, Floats, Ints, Longs
from headrace.data.lists import Lists, empty_lists
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.ranking.pipeline import MAX_K, Plan, reads_cart
from headrace.ranking.rules.diversity import DiversityRule
from headrace.ranking.rules.pins import PinRule
from headrace.ranking.rules.variants import VariantRule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site
from headrace.ranking.views import cart_of, view

_LEAST_DEPTH = 60
"""About as many candidates are scored in any case."""
_MOST_DRAFT_ENTRIES = 2_000_000


class ItemCap:
    """For one pass over `users` users, in batches. Each batch gets its part of an item's places.

    They go to those who rank the item highest, and among them by score. Pins are not limited.
    """

    def __init__(self, site: Site, share: float, users: int) -> None:
        self._site, self._users, self._served = site, users, 0
        self._most = max(math.floor(round(share * users, 6)), 1)
        self._used = np.zeros(len(site.items), np.int64)

    def rank(self, events: EncodedHistories, query: Query, now: int) -> Lists:
        site, pin = self._site, PinRule(self._site, query)
        lists = empty_lists(len(events.offsets) - 1, query.k, site.items.ids.names)
        self._served += len(lists)
        room = math.ceil(self._most * self._served / self._users) - self._used
        # A filter on the item in hand can let a pin or a variant through for some users only.
        runs: list[tuple[int, int, tuple[int, ...]]] = [(0, len(lists), ())]
        if (query.rules.pins or site.items.has_variants) and reads_cart(query):
            runs = [(user, user + 1, cart_of(events, user)) for user in range(len(lists))]
        for _, _, cart in runs:
            room[pin.pins(now, cart)[:, 1]] = 0
        unpinned = query._replace(rules=replace(query.rules, pins=()), as_products=True)
        self._fill(lists, room, events, unpinned, now)
        viewed, mode = view(events, query, site.settings.repeats)
        last_rules = [pin, VariantRule(site, query)] if site.items.has_variants else [pin]
        for (first, last, cart), rule in product(runs, last_rules):
            some = viewed.of_users(np.arange(first, last))
            rule.finish(lists.part(slice(first, last)), some, Scope(now, mode, cart=cart))
        listed = site.items.of_ids(lists.rows[lists.filled()])
        self._used += np.bincount(listed, minlength=len(self._used))
        return lists

    def _fill(
        self, lists: Lists, room: Longs, events: EncodedHistories, query: Query, now: int
    ) -> None:
        waiting, depth = np.arange(len(lists)), min(max(3 * query.k, _LEAST_DEPTH), MAX_K)
        # Each round uses up an item, and ranks again for those whom that has left short.
        while len(waiting):
            used_up = [self._site.items.names[row] for row in np.flatnonzero(room <= 0)]
            wider = query._replace(k=depth, exclude=(*query.exclude, *used_up))
            drafts = Plan(self._site, wider, now).rank(events.of_users(waiting), now)
            allowed = self._allowed(drafts, query, lists, waiting)
            refused = _allot(drafts, allowed, room, lists, waiting)
            waiting = waiting[refused & (lists.lengths[waiting] < query.k)]
            if 2 * depth * len(waiting) <= _MOST_DRAFT_ENTRIES:
                depth = min(2 * depth, MAX_K)
        _sort_by_score(lists)

    def _allowed(self, drafts: Lists, query: Query, lists: Lists, users: Longs) -> Bools:
        """Which entries of the users' drafts may join what their lists hold already."""
        allowed = drafts.filled()
        for place in range(lists.lengths[users].max()):
            held = np.where(lists.lengths[users] > place, lists.rows[users, place], -1)
            allowed &= drafts.rows != held[:, None]
        if DiversityRule.applies(self._site, query):
            diversity = DiversityRule(self._site, query._replace(k=query.k + drafts.rows.shape[1]))
            for at in np.flatnonzero(lists.lengths[users]).tolist():
                kept, categories = dict[int, float](), Counter[str]()
                diversity.take(*lists.columns(users[at]), kept, categories)
                new = at, allowed[at].nonzero()[0]
                rows = drafts.rows[new].tolist()
                diversity.take(rows, drafts.scores[new].tolist(), kept, categories)
                allowed[new] = [row in kept for row in rows]
        return allowed


def _allot(drafts: Lists, allowed: Bools, room: Longs, lists: Lists, users: Longs) -> Bools:
    """Moves entries to the users' lists while there is room. Tells who was refused any."""
    refused, wanting = np.zeros(len(users), np.bool_), np.arange(len(users))
    for place in range(drafts.lengths.max()):
        wanting = wanting[lists.lengths[users[wanting]] < lists.rows.shape[1]]
        asking = wanting[allowed[wanting, place]]
        rows, scores = drafts.rows[asking, place], drafts.scores[asking, place]
        won = _winners(rows, scores, room)
        refused[asking[~won]] = True
        np.subtract.at(room, rows[won], 1)
        winners = users[asking[won]]
        ends = winners, lists.lengths[winners]
        lists.rows[ends], lists.scores[ends] = rows[won], scores[won]
        lists.lengths[winners] += 1
    return refused


def _winners(rows: Ints, scores: Floats, room: Longs) -> Bools:
    """For each item, as many of its highest scores as it has room for."""
    won: Bools = room[rows] > 0
    order = np.flatnonzero(won)
    order = order[np.lexsort((-scores[order], rows[order]))]
    ordered = rows[order]
    won[order] = np.arange(len(order)) - ordered.searchsorted(ordered) < room[ordered]
    return won


def _sort_by_score(lists: Lists) -> None:
    order = np.argsort(np.where(lists.filled(), -lists.scores, np.inf), axis=1, kind="stable")
    for column in lists.rows, lists.scores:
        column[:] = np.take_along_axis(column, order, axis=1)
