"""What the user has done with the very candidate: how lately, how often, and whether it is due."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints
from headrace.data.candidates import Candidates, add_own
from headrace.data.histories import DAY, ORDER_GAP, RECENT
from headrace.data.profile import CART, FILTERED, LIKE, PURCHASE, SEEN
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import rough_log2
from headrace.kernels.simd import LANES, broadcast, fma, load, total
from headrace.kernels.topk import select_best
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.sums import (
    SparseSums,
    add_to,
    clear_sums,
    empty_sums,
    log_of,
    write_logs,
)

VIEWS, CARTS, PURCHASES = range(3)
DECAYED = {
    "views_15_minutes": (VIEWS, 0.01, 0),
    "views_3_hours": (VIEWS, 0.125, 0),
    "views_2_days": (VIEWS, 2, 0.3),
    "views": (VIEWS, 300, 0.03),
    "carts_3_hours": (CARTS, 0.125, 0),
    "carts_5_days": (CARTS, 5, 1),
    "purchases_3_days": (PURCHASES, 3, 0),
    "purchases_20_days": (PURCHASES, 20, 0),
    "purchases_100_days": (PURCHASES, 100, 1),
    "purchases": (PURCHASES, 2000, 0.1),
    "purchases_3_orders": (PURCHASES, -3, 0),
    "purchases_15_orders": (PURCHASES, -15, 0),
}
"""Sums of (scale / (scale + age))^2 over one kind of event: the kind, the scale in days or, if it
is negative, in orders, and the sum's weight in choosing candidates."""
OTHERS = (
    "since_met",
    "since_bought",
    "orders_since",
    "usual_gap",
    "overdue",
    "order_share",
    "in_cart",
)
SINCE_MET, SINCE_BOUGHT, ORDERS_SINCE, GAP, OVERDUE, SHARE, IN_CART = range(
    len(DECAYED), len(DECAYED) + len(OTHERS)
)
LAST_MET, LAST_BOUGHT, FIRST_BOUGHT, LAST_ORDER, FIRST_ORDER, ORDERS, CARTED = range(7)
"""What is noted of each item. Times are ages in days, and orders count back from the newest, 1."""
QUOTA, FAINTEST, LONG_AGO = 160, 0.003, 10.0

_DECAYED = len(DECAYED)
_KIND, _SIGNED, _WORTH = np.pad(
    np.array([*DECAYED.values()], np.float32).T, ((0, 0), (0, LANES - _DECAYED))
).copy()
_OF_KIND = np.array([(kind == _KIND) & (_SIGNED != 0) for kind in range(3)], np.float32)
_SCALE, _BY_ORDERS = np.abs(_SIGNED) + (_SIGNED == 0), (_SIGNED < 0).astype(np.float32)


class OwnItemsInputs(NamedTuple):
    sums: SparseSums
    notes: Doubles
    """By place. Row 0 is of all the user's purchases together."""

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        sums, notes = self
        _read_events(user, sums, notes)
        for place in range(sums.used[0] * wanted):
            worth = total(load(sums.values, place * LANES) * load(_WORTH, 0))
            candidates.scores[place] = worth * (
                not candidates.flags[sums.rows[place]] & (SEEN | FILTERED)
            )
        if wanted:
            for place in candidates.chosen[
                : select_best(candidates.scores, sums.used[0], QUOTA, candidates.chosen)
            ]:
                add_own(candidates, sums.rows[place])

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        sums, notes = self
        write_logs(sums, rows, out, _DECAYED, FAINTEST)
        for at, row in enumerate(rows):
            place = sums.places[row]
            own, orders = notes[place], notes[place, ORDERS] * (place > 0)
            gap = (own[FIRST_BOUGHT] - own[LAST_BOUGHT]) / (orders - 1) if orders > 1 else 0.0
            since = rough_log2(own[LAST_BOUGHT] + 0.1) if orders else LONG_AGO
            put(out, at, SINCE_MET, rough_log2(own[LAST_MET] + 0.001) if place else LONG_AGO)
            put(out, at, SINCE_BOUGHT, since)
            put(out, at, ORDERS_SINCE, rough_log2(own[LAST_ORDER]) if orders else LONG_AGO)
            put(out, at, GAP, np.log2(gap + 0.1) if gap else LONG_AGO)
            put(out, at, OVERDUE, min(own[LAST_BOUGHT] / (gap + 0.1), 1) - 1 if gap else 0)
            put(out, at, SHARE, orders / (own[FIRST_ORDER] + 2))
            put(out, at, IN_CART, own[CARTED] * (place > 0))
        whole = notes[0]
        if whole[ORDERS]:
            out.user[0], out.user[1] = (
                rough_log2(1 + whole[FIRST_ORDER]),
                rough_log2(whole[LAST_BOUGHT] + 0.1),
            )
            out.user[2] = rough_log2(whole[ORDERS] / whole[FIRST_ORDER])
            out.user[3] = rough_log2((whole[FIRST_BOUGHT] + 1) / whole[FIRST_ORDER])
        out.user[4] = (sums.used[0] - 1) / max(min(user.stop - user.start, RECENT), 1)
        clear_sums(sums)


@no_alloc
def _read_events(user: User, sums: SparseSums, notes: Doubles) -> None:
    events, used, order, last_purchase = user.events, 1, 0, 0
    notes[0, ORDERS] = 0
    for event in range(user.stop - 1, max(user.start, user.stop - RECENT) - 1, -1):
        row, time, kind = events.row[event], events.time[event], events.kind[event]
        if row < 0 or events.weight[event] <= 0:
            continue
        if kind == PURCHASE:
            order += not order or last_purchase - time > ORDER_GAP
            last_purchase = time
        days, which = max(user.now - time, 0) / DAY, PURCHASES if kind == PURCHASE else VIEWS
        which = CARTS if kind in (CART, LIKE) else which
        ages = fma(load(_BY_ORDERS, 0), broadcast(order - 1 - days), broadcast(days))
        left = load(_SCALE, 0) / (load(_SCALE, 0) + ages)
        is_new = sums.places[row] == 0
        used = add_to(sums, row, used, left * left * load(_OF_KIND, which * LANES))
        own = notes[sums.places[row]]
        if is_new:
            own[LAST_MET], own[ORDERS], own[FIRST_ORDER], own[CARTED] = days, 0, 0, 0
        if which == CARTS and not own[ORDERS]:
            own[CARTED] = 1
        if which == PURCHASES and own[FIRST_ORDER] != order:
            for each in own, notes[0]:
                if not each[ORDERS]:
                    each[LAST_BOUGHT], each[LAST_ORDER] = days, order
                each[FIRST_BOUGHT], each[FIRST_ORDER] = days, order
                each[ORDERS] += 1
    sums.used[0] = used


class OwnItems(Signal):
    features = (
        *(Feature(name, log_of(FAINTEST)) for name in DECAYED),
        *(Feature(name, LONG_AGO) for name in OTHERS[:4]),
        *map(Feature, OTHERS[4:]),
    )
    user_features = ("orders", "since_order", "order_size", "order_gap", "distinct_share")
    blends = {
        "next-purchase": {
            "views_15_minutes": 0.2,
            "views_2_days": 0.1,
            "views": 0.1,
            "in_cart": 1,
            "purchases_100_days": 0.2,
            "purchases": 0.3,
            "overdue": 1.5,
        }
    }
    quota = QUOTA

    def scratch(self, capacity: int) -> OwnItemsInputs:
        return OwnItemsInputs(empty_sums(capacity, RECENT), np.zeros((RECENT + 2, CARTED + 1)))

    def inputs(self, scratch: OwnItemsInputs, batch: UserBatch) -> OwnItemsInputs:
        return scratch

    def reason_for(self, features: Mapping[str, float]) -> str:
        if features["in_cart"]:
            return "you put it in your cart or saved it"
        days, thrice = round(2 ** features["usual_gap"] - 0.1), features["purchases"] > 1.05
        if thrice and days and features["usual_gap"] != LONG_AGO:
            return "you buy this about every " + (f"{days} days" if days > 1 else "day")
        return (
            "you have seen it before"
            if features["since_bought"] == LONG_AGO
            else "you have bought it before"
        )
