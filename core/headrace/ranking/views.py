"""How a placement reads a history: which events speak for the user, and which hide their items."""

import numpy as np

from headrace.arrays import Bools
from headrace.data.histories import FOREVER, VISIT_GAP
from headrace.data.profile import CART, NO_RULES, PURCHASE, VISIT, EncodedHistories
from headrace.data.query import Query
from headrace.kernels.jit import no_alloc
from headrace.placements.built_in import check_seen, placement_named
from headrace.ranking.kernel import ListMode


def mode_of(query: Query, repeats: bool) -> ListMode:
    """`repeats` is the setting."""
    placement = placement_named(query.placement)
    check_seen(query.seen)
    seen, fills = query.seen or placement.seen, placement.ranker not in ("bestsellers", "latest")
    return ListMode(
        seen != "hide" if seen else repeats, query.own_only, placement.only_bought, fills
    )


def view(
    events: EncodedHistories, query: Query, repeats: bool
) -> tuple[EncodedHistories, ListMode]:
    """A cart's own items are never listed for it."""
    placement, mode = placement_named(query.placement), mode_of(query, repeats)
    if query.seen or placement.seen:
        events = events._replace(until=NO_RULES)
    if placement.reads != "history" and not mode.own_only:
        events = events.compact()
        in_cart = np.zeros(len(events.row), np.bool_)
        if placement.reads == "cart":
            _find_carts(events, in_cart)
            until = events.until if len(events.until) else -FOREVER if mode.repeats else FOREVER
            events = events._replace(until=np.where(in_cart, FOREVER, until))
        events = events._replace(weight=np.where(in_cart, events.weight, events.weight.clip(max=0)))
    return events, mode


def cart_of(events: EncodedHistories, user: int) -> tuple[int, ...]:
    """The rows of its ids, oldest first."""
    own = events.of_users(np.array([user])).compact()
    return tuple(reversed(dict.fromkeys(own.id_rows()[in_carts(own)][::-1].tolist())))


def in_carts(events: EncodedHistories) -> Bools:
    """By event: whether it is of its user's cart."""
    _find_carts(events, in_cart := np.zeros(len(events.row), np.bool_))
    return in_cart


@no_alloc
def _find_carts(events: EncodedHistories, in_cart: Bools) -> None:
    for user in range(len(events.offsets) - 1):
        newest, later, found = -1, 0, False
        for event in range(events.offsets[user + 1] - 1, events.offsets[user] - 1, -1):
            if events.weight[event] <= 0:
                continue
            if newest >= 0 and later - events.time[event] > VISIT_GAP:
                break
            if newest >= 0 and events.kind[newest] == VISIT != events.kind[event]:
                break  # A caller has said what is in hand.
            newest, later = max(newest, event), events.time[event]
            in_cart[event] = events.kind[event] in (CART, PURCHASE, VISIT)
            found |= in_cart[event]
        if newest >= 0 and not found:
            in_cart[newest] = True
