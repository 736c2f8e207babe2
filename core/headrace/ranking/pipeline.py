"""The one way from histories to lists.

profile -> retrieve -> features -> score      `kernel.rank_users`, for each user
rules -> top k                                here
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from headrace.arrays import Bools, Floats, Ints
from headrace.data.items import UNKNOWN
from headrace.data.lists import Lists, empty_lists
from headrace.data.profile import FILTERED, VISIT, EncodedHistories
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.kernels.jit import no_alloc, under_way
from headrace.kernels.topk import keep_best
from headrace.placements.built_in import placement_named
from headrace.ranking.catalog_index import ANY_CART
from headrace.ranking.kernel import ListMode
from headrace.ranking.rules.filters import FilterRule
from headrace.ranking.rules.pins import PinRule
from headrace.ranking.rules.registry import conditions_of, rules_for
from headrace.ranking.rules.verification import VerificationRule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site
from headrace.ranking.views import cart_of, in_carts, view

MAX_K = 10_000
_USERS_A_THREAD = 32


@contextmanager
def ranking(
    site: Site, events: EncodedHistories, query: Query, now: int
) -> Iterator[tuple[Lists, Iterator[slice]]]:
    """Gives lists that other threads are still filling, and each run of users once it is ready."""
    check_k(query.k)
    events = concealed(site, events, query, now)
    viewed, mode = view(events, query, site.settings.repeats)
    rules = rules_for(site, query)
    scorer, depth = site.scorers.of(query.placement), max(rule.depth for rule in rules)
    names = site.items.names if query.as_products else site.items.ids.names
    lists = empty_lists(len(events.offsets) - 1, query.k, names)

    def scope_for(cart: tuple[int, ...]) -> Scope:
        whole = Scope(now, mode, query.window, cart=cart)
        return reduce(lambda scope, rule: rule.narrow(scope), rules, whole)

    def rank(first: int, last: int, scope: Scope) -> None:
        some = viewed._replace(offsets=viewed.offsets[first : last + 1])
        drafts, out = scorer.best(some, scope, depth * query.k), lists.part(slice(first, last))
        for rule in rules:
            rule.apply(drafts, some, scope)
        _top_k((drafts.rows, drafts.scores, drafts.lengths), (out.rows, out.scores, out.lengths))
        out.sources[:] = drafts.sources
        for rule in rules:
            rule.finish(out, some, scope)

    shared = None if reads_cart(query) else scope_for(())

    def rank_some(first: int, last: int) -> slice:
        if shared:
            rank(first, last, shared)
        else:
            for user in range(first, last):
                rank(user, user + 1, scope_for(cart_of(events, user)))
        return slice(first, last)

    with under_way(rank_some, len(lists), _USERS_A_THREAD) as ready:
        yield lists, ready


def check_k(k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise HeadraceError(f"k is {k}; ask for between 1 and {MAX_K:,} items")


def kept_out(site: Site, query: Query, now: int) -> Bools:
    """By id: the items that the rules keep out of this query's list, whoever the user is."""
    scope = FilterRule(site, query).narrow(Scope(now, ListMode(), cart=ANY_CART))
    if VerificationRule.applies(site, query):
        scope = VerificationRule(site, query).narrow(scope)
    out: Bools = scope.flags & FILTERED > 0
    if (items := site.items).has_variants:
        with_product = out[items.columns.product[: len(items.ids)]]
        out = site.catalog.eligible(query, now, ANY_CART).ids & FILTERED > 0
        out[: len(items.ids)] |= with_product
    pins = PinRule(site, query).pins(now, ANY_CART)
    out[pins[:, 2]] = False
    return out


def reads_cart(query: Query) -> bool:
    """Whether a rule's condition refers to the item or cart in hand."""
    return any(condition.hand for condition in conditions_of(query))


def concealed(site: Site, events: EncodedHistories, query: Query, now: int) -> EncodedHistories:
    """If the query asks for it, treats the withheld items in hand as unknown ids.

    The items in hand are those that the caller gave, or the user's cart in a list that reads it.
    The rest of a history still shapes the user's taste, even if its items are hidden now.
    """
    if not query.conceals:
        return events
    is_about_cart = placement_named(query.placement).reads == "cart" or reads_cart(query)
    in_hand = np.flatnonzero(in_carts(events) if is_about_cart else events.kind == VISIT)
    ids = events.id_rows()
    if withheld := [at for at in in_hand.tolist() if site.is_withheld(ids.item(at), now)]:
        events = events._replace(row=events.row.copy())
        events.row[withheld] = UNKNOWN
    return events


@no_alloc
def _top_k(drafts: tuple[Ints, Floats, Ints], lists: tuple[Ints, Floats, Ints]) -> None:
    """The first `k` entries of each draft, by falling score."""
    (rows, scores, lengths), (best_rows, best_scores, kept) = drafts, lists
    for user in range(len(kept)):
        count = min(lengths[user], best_rows.shape[1])
        kept[user] = keep_best(rows[user], scores[user], count, best_rows[user], best_scores[user])
