"""Users' histories as the engine reads them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Floats, Keys, Longs, name_key

SECOND = 1_000_000
FOREVER = 2**62
VISIT_GAP = 1800 * SECOND
"""A longer pause starts a new visit."""
DAY = 86_400 * SECOND
ORDER_GAP = 600 * SECOND
"""A longer pause between purchases that have no order id starts a new order."""
RECENT = 1024
"""The engine reads this many of a user's newest events; older ones only hide their items."""
VISITED = 0
"""The type of a `visit`'s events. It weighs 1 and hides its item, whatever the settings."""


@dataclass(frozen=True, slots=True)
class Histories:
    """The events of user `u` are rows `offsets[u]:offsets[u + 1]`, oldest first.

    Events of one time keep the order in which they arrived. An unknown user has no rows.
    """

    offsets: Longs
    item: Keys
    kind: Keys
    time: Longs
    """Unix microseconds, never later than the event's arrival."""
    value: Doubles
    """NaN where the event has none."""
    fresh: Bools
    """True for the events that the batch in hand added, which are yet to be learned."""
    left_out: Longs | None = None
    """By user, how many more events there are than rows; None if every history is whole.

    An abridged history is exact from `RECENT` rows before its first fresh event, or before its
    end. The rows before those only name each item and type that the user has met. A refit
    leaves out old events in its own way.
    """
    order: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The key of the event's order id, or 0. Empty, with the next four, if no event has any."""
    price: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """The item's unit price, or NaN."""
    progress: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """The share of the item that was watched or read, or NaN."""
    currency: Array = field(default_factory=lambda: np.zeros(0, np.uint32))
    """The `text_key` of the price's currency, or 0."""
    storefront: Array = field(default_factory=lambda: np.zeros(0, np.uint32))
    """The `text_key` of the event's storefront, or 0."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def of_user(self, user: int) -> "Histories":
        """A view of one user's rows."""
        start, stop = self.offsets[user : user + 2]
        own = slice(start, stop)
        columns = self.item[own], self.kind[own], self.time[own], self.value[own], self.fresh[own]
        optional = self.order[own], self.price[own], self.progress[own]
        texts = self.currency[own], self.storefront[own]
        return Histories(np.array([0, stop - start]), *columns, None, *optional, *texts)

    def omitted(self) -> Longs:
        """`left_out`, with zeros for None."""
        return np.zeros(len(self), np.int64) if self.left_out is None else self.left_out


def text_key(text: str) -> int:
    """It is 0 for no text. Generations hold the keys of storefronts, so it must not change."""
    return zlib.crc32(text.encode())


def visit(items: Sequence[str], now: int) -> Histories:
    """One unnamed user who has just met `items`, in that order: a cart, or a trial visitor."""
    count, keys = len(items), np.array([name_key(item) for item in items], np.uint64)
    kinds, times = np.full(count, VISITED, np.uint64), np.full(count, now, np.int64)
    values, fresh = np.full(count, np.nan), np.zeros(count, np.bool_)
    return Histories(np.array([0, count]), keys, kinds, times, values, fresh)
