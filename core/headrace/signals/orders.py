"""What else was in the recent orders that held the items of the user's cart.

The newest orders are kept whole, with no user, as lines in a ring. Each line points to the one
before it of the same item and of the same order.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Bytes, Floats, Ints, Longs
from headrace.data.candidates import Candidates
from headrace.data.histories import DAY, RECENT, SECOND, VISIT_GAP
from headrace.data.profile import BOUGHT
from headrace.data.updates import Purged, UpdateColumns
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import prefetch_span, rough_log2
from headrace.kernels.simd import LANES, Vector, broadcast, load, store
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch
from headrace.signals.shared.sums import (
    SparseSums,
    add_highest,
    add_to,
    clear_sums,
    empty_sums,
    log_of,
    write_logs,
)
from headrace.signals.shared.tables import State, Tables, wrong_shape

MOST_LINES = 2**20
ITEM, SAME_ITEM, SAME_ORDER, ORDER, REPEATS, LAST_LINE, SIZE, MINUTE = range(8)
"""A line's columns. Lines are numbered from 1, and `ORDER` is the order's first, which alone has
the last three. A line that a purge has removed has -1 `REPEATS`."""
OPEN_ORDERS = 4096
CART_ITEMS, ORDERS_READ, LARGEST_ORDER, MOST_ITEMS = 6, 500, 200, 30_000
SHARED = {
    "orders_shared": (0, 120),
    "orders_shared_damped": (0.5, 120),
    "orders_shared_small": (1, 120),
    "orders_shared_smallest": (2, 120),
    "orders_shared_lately": (0.7, 12),
    "orders_shared_ever": (0.7, 2000),
}
"""The share of a cart item's orders that also held the candidate, summed over the cart. An order
weighs size^-damping * (scale / (scale + its age in days))^2: the damping, and that scale."""
OVERLAP, SUPPORT, HABIT = range(len(SHARED), len(SHARED) + 3)
"""Lanes for orders that held several of the cart's items, for the plain number of orders, and for
a share in which one user's repeats are damped less."""
FEATURES = (*SHARED, "orders_overlap", "orders_support", "orders_habit")
QUOTA, FAINTEST, PRIOR_ORDERS = 80, 1e-4, 2

_FEATURES = len(FEATURES)
_DAMPING, _SCALE = np.pad(
    np.array([*SHARED.values()]).T, ((0, 0), (0, LANES - len(SHARED))), "edge"
)
_BY_SIZE = np.array(np.arange(LARGEST_ORDER + 1).clip(1)[:, None] ** -_DAMPING, np.float32)
_SCALES = _SCALE.astype(np.float32)
_BY_REPEATS = np.array(np.arange(1, 2 * RECENT + 2)[:, None] ** [-1, -0.5], np.float32)


class Lines(NamedTuple):
    newest: Ints
    """By item: its newest line."""
    open_orders: Longs
    """(OPEN_ORDERS, 2): a hash table from an order's key to its first line."""
    written: Longs


def empty_lines(items: int) -> Lines:
    return Lines(
        np.zeros(items, np.int32), np.zeros((OPEN_ORDERS, 2), np.int64), np.zeros(1, np.int64)
    )


@inline
def _holds(lines: Lines, ring: Ints, number: int) -> bool:
    return bool(number > max(lines.written[0] - len(ring), 0))


@no_alloc
def _learn(lines: Lines, ring: Ints, updates: UpdateColumns) -> None:
    last = len(ring) - 1
    for at, row in enumerate(updates.item):
        if updates.bought[at] < 0.5:
            continue
        key, opens = np.int64(updates.order[at] >> np.uint64(1)), updates.order[at] & np.uint64(1)
        number = lines.written[0] = lines.written[0] + 1
        slot, line = lines.open_orders[key % OPEN_ORDERS], ring[number & last]
        if opens or slot[0] != key or not _holds(lines, ring, slot[1]):
            slot[0], slot[1] = key, number
            line[LAST_LINE], line[SIZE], line[MINUTE] = 0, 0, updates.time[at] // (60 * SECOND)
        order = ring[slot[1] & last]
        line[ITEM], line[ORDER], line[REPEATS] = row, slot[1], updates.repeats[at]
        line[SAME_ITEM], lines.newest[row] = lines.newest[row], number
        line[SAME_ORDER], order[LAST_LINE] = order[LAST_LINE], number
        order[SIZE] += 1


class OrdersInputs(NamedTuple):
    lines: Lines
    ring: Ints
    whole_profile: bool
    """Whether the user's items are a cart. If not, only this visit's purchases are."""
    sums: SparseSums
    found: Ints
    """(CART_ITEMS, 1 + ORDERS_READ): for each, a number of orders and then its lines in them."""
    overlaps: Bytes
    """By an order's place in the ring: how many of the cart's items it held."""
    totals: Floats

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        _, ring, _, sums, found, overlaps, totals = self
        items, last = _find_orders(self, user), len(ring) - 1
        minute, used = user.counts.clock[1] / 60, 1
        for cart_item in found[:items]:
            numbers, whole = cart_item[1 : 1 + cart_item[0]], broadcast(0)
            for number in numbers:
                whole += _weights(ring, number, minute) / broadcast(
                    np.sqrt(1 + ring[number & last, REPEATS])
                )
            store(totals, 0, whole + load(_BY_SIZE, 10 * LANES) * broadcast(PRIOR_ORDERS))
            for place, number in enumerate(numbers):
                first = ring[number & last, ORDER]
                _prefetch_order(ring, numbers[min(place + 2, len(numbers) - 1)])
                order, weights = ring[first & last], totals[LANES:]
                store(weights, 0, _weights(ring, number, minute) / load(totals, 0))
                weights[OVERLAP] = (overlaps[first & last] - 1) * weights[1]
                weights[SUPPORT], weights[HABIT], other = 0.01, 0, order[LAST_LINE]
                damped, habit = load(weights, 0), load(_ONLY_HABIT, 0) * broadcast(weights[1])
                while other >= first and used < len(sums.rows) - 1:
                    line = ring[other & last]
                    if line[REPEATS] >= 0:
                        at = min(line[REPEATS], 2 * RECENT)
                        share, root = broadcast(_BY_REPEATS[at, 0]), broadcast(_BY_REPEATS[at, 1])
                        used = add_to(sums, line[ITEM], used, damped * share + habit * root)
                    other = line[SAME_ORDER]
        sums.used[0] = used
        for cart_item in found[:items]:
            for number in cart_item[1 : 1 + cart_item[0]]:
                overlaps[ring[number & last, ORDER] & last] = 0
        totals[0], totals[1] = items, found[:items, 0].sum()
        for lane in (2, HABIT):
            if wanted and items:
                add_highest(sums, candidates, lane, QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        write_logs(self.sums, rows, out, _FEATURES, FAINTEST)
        clear_sums(self.sums)
        out.user[0], out.user[1] = rough_log2(1 + self.totals[0]), rough_log2(1 + self.totals[1])


_ONLY_HABIT = np.eye(LANES, dtype=np.float32)[HABIT].copy()


@inline
def _prefetch_order(ring: Ints, number: int) -> None:
    """An order's lines mostly lie side by side."""
    first, width = ring[number & len(ring) - 1, ORDER] & len(ring) - 1, MINUTE + 1
    prefetch_span(ring, first * width, ring[first, SIZE] * width)


@inline
def _weights(ring: Ints, number: int, minute: float) -> Vector:
    """For each of `SHARED`, the weight of the order that a line is in."""
    order = ring[ring[number & len(ring) - 1, ORDER] & len(ring) - 1]
    days = max(minute - order[MINUTE], 0) * (60 * SECOND / DAY)
    left = load(_SCALES, 0) / (load(_SCALES, 0) + broadcast(days))
    return load(_BY_SIZE, order[SIZE] * LANES) * left * left


@no_alloc
def _find_orders(inputs: OrdersInputs, user: User) -> int:
    """Fills `found` and `overlaps`, and returns how many items the cart has."""
    lines, ring, whole_profile, _, found, overlaps, _ = inputs
    profile, items, last = user.profile, 0, len(ring) - 1
    for place, row in enumerate(profile.rows[: user.n_liked]):
        if items == CART_ITEMS or not (
            whole_profile or user.now - profile.times[place] <= VISIT_GAP
        ):
            break
        if not (whole_profile or profile.flags[row] & BOUGHT):
            continue
        number, count = lines.newest[row], 0
        for _ in range(ORDERS_READ):
            if not _holds(lines, ring, number):
                break
            line = ring[number & last]
            if (
                line[REPEATS] >= 0
                and _holds(lines, ring, line[ORDER])
                and 1 < ring[line[ORDER] & last, SIZE] <= LARGEST_ORDER
            ):
                count += 1
                found[items, count] = number
                overlaps[line[ORDER] & last] += 1
            number = line[SAME_ITEM]
        found[items, 0] = count
        items += 1
    return items


class Orders(Signal):
    features = tuple(Feature(name, log_of(FAINTEST)) for name in FEATURES)
    user_features = ("cart_size", "cart_orders")
    blends = {
        "bought-together": {"orders_shared_damped": 0.4, "orders_shared_small": 0.4},
        "for-you": {"orders_shared_damped": 0.3},
    }
    quota = 2 * QUOTA
    reason = "often bought with {}"
    tables: Tables[Lines] = Tables("orders", empty_lines)

    def set_up(self) -> None:
        self._ring = np.zeros((1, MINUTE + 1), np.int32)

    @property
    def in_use(self) -> bool:
        return bool(self.tables.arrays.written[0])

    def scratch(self, capacity: int) -> tuple[SparseSums, Ints, Bytes, Floats]:
        found = np.zeros((CART_ITEMS, 1 + ORDERS_READ), np.int32)
        totals = np.zeros(2 * LANES, np.float32)
        return empty_sums(capacity, MOST_ITEMS), found, np.zeros(MOST_LINES, np.uint8), totals

    def inputs(
        self, scratch: tuple[SparseSums, Ints, Bytes, Floats], batch: UserBatch
    ) -> OrdersInputs:
        return OrdersInputs(self.tables.arrays, self._ring, batch.placement != "for-you", *scratch)

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        needed = min(self.tables.arrays.written.item() + len(updates.item), MOST_LINES - 1)
        if needed >= len(self._ring) and updates.bought.any():
            # The ring has not come round yet, so its lines keep their places.
            self._ring = np.pad(
                self._ring, ((0, (1 << needed.bit_length()) - len(self._ring)), (0, 0))
            )
        _learn(self.tables.arrays, self._ring, updates)

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        """Lines have no user, so all of an item's lines in the purged span of time are removed."""
        ring, rows = self._ring, purged.item[purged.bought]
        minutes = purged.time[purged.bought] // (60 * SECOND)
        since, until = np.full(len(kept), np.inf), np.full(len(kept), -np.inf)
        np.minimum.at(since, rows, minutes - 60)
        np.maximum.at(until, rows, minutes)
        ordered = ring[ring[:, ORDER] & len(ring) - 1, MINUTE]
        ring[(since[ring[:, ITEM]] <= ordered) & (ordered <= until[ring[:, ITEM]]), REPEATS] = -1

    def fork(self) -> Self:
        other = super().fork()
        other._ring = self._ring.copy()
        return other

    def state(self, items: int) -> State:
        return super().state(items) | {"orders.ring": self._ring} if self.in_use else {}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        super().load(state, items)
        ring = np.array(state.get("orders.ring", self._ring))
        size, needed = len(ring), min(self.tables.arrays.written.item() + 1, MOST_LINES)
        if ring.shape[1:] != (MINUTE + 1,) or size & size - 1 or not needed <= size <= MOST_LINES:
            raise wrong_shape("orders.ring")
        self._ring = ring
