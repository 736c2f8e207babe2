"""The one way from histories to lists.

profile -> retrieve -> features -> score      `kernel.rank_users`, for each user
rules -> top k                                here
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from headrace.arrays import Bools, Floats, Ints
from headrace.data.histories import SECOND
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
from headrace.ranking.views import cart_of, in_carts, mode_of, view

MAX_K = 10_000
_USERS_A_THREAD = 32
_MOST_PLANS, _PLAN_LASTS = 64, SECOND // 10
"""A plan may hold a byte for each item, and its schedules and expiries are those of its time."""


class Plan:
    """What is the same for every list of one query. It holds until the engine changes."""

    def __init__(self, site: Site, query: Query, now: int) -> None:
        check_k(query.k)
        self._site, self._query, self.made_at = site, query, now
        self._whole = Scope(now, mode_of(query, site.settings.repeats), query.window)
        self._rules, self._scorer = rules_for(site, query), site.scorers.of(query.placement)
        self._depth = query.k * max(rule.depth for rule in self._rules)
        self._names = site.items.names if query.as_products else site.items.ids.names
        self._scope = None if reads_cart(query) else self._scope_for(())

    @contextmanager
    def ranking(
        self, events: EncodedHistories, now: int
    ) -> Iterator[tuple[Lists, Iterator[slice]]]:
        """Gives lists that other threads are still filling, and each run of users once ready."""
        site, query = self._site, self._query
        events = concealed(site, events, query, now)
        viewed, _ = view(events, query, site.settings.repeats)
        lists = empty_lists(len(events.offsets) - 1, query.k, self._names)

        def rank(first: int, last: int, scope: Scope) -> None:
            some = viewed._replace(offsets=viewed.offsets[first : last + 1])
            self._rank(some, scope._replace(now=now), lists.part(slice(first, last)))

        def rank_some(first: int, last: int) -> slice:
            if self._scope:
                rank(first, last, self._scope)
            else:
                for user in range(first, last):
                    rank(user, user + 1, self._scope_for(cart_of(events, user)))
            return slice(first, last)

        with under_way(rank_some, len(lists), _USERS_A_THREAD) as ready:
            yield lists, ready

    def rank(self, events: EncodedHistories, now: int) -> Lists:
        with self.ranking(events, now) as (lists, ready):
            list(ready)
        return lists

    def _scope_for(self, cart: tuple[int, ...]) -> Scope:
        whole = self._whole._replace(cart=cart)
        return reduce(lambda scope, rule: rule.narrow(scope), self._rules, whole)

    def _rank(self, events: EncodedHistories, scope: Scope, out: Lists) -> None:
        drafts = self._scorer.best(events, scope, self._depth)
        for rule in self._rules:
            rule.apply(drafts, events, scope)
        _top_k((drafts.rows, drafts.scores, drafts.lengths), (out.rows, out.scores, out.lengths))
        out.sources[:] = drafts.sources
        for rule in self._rules:
            rule.finish(out, events, scope)


Plans = dict[Query, Plan]
"""Those that a caller keeps between calls. It must clear them whenever the engine changes."""


def plan_for(site: Site, query: Query, now: int, kept: Plans | None) -> Plan:
    if kept is None:
        return Plan(site, query, now)
    if not (plan := kept.get(query)) or abs(now - plan.made_at) > _PLAN_LASTS:
        plan = Plan(site, query, now)
        if len(kept) >= _MOST_PLANS:
            kept.clear()
        kept[query] = plan
    return plan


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
    has_any = query.filters or query.rules.boosts  # Most have none, and every request asks.
    return bool(has_any) and any(condition.hand for condition in conditions_of(query))


def concealed(site: Site, events: EncodedHistories, query: Query, now: int) -> EncodedHistories:
    """If the query asks for it, treats the withheld items in hand as unknown ids.

    The items in hand are those that the caller gave, or the user's cart in a list that reads it.
    The rest of a history still shapes the user's taste, even if its items are hidden now.
    """
    if not query.conceals:
        return events
    is_about_cart = placement_named(query.placement).reads == "cart" or reads_cart(query)
    (in_hand,) = (in_carts(events) if is_about_cart else events.kind == VISIT).nonzero()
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
