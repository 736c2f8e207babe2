"""How much one event may teach, given its user's others."""

from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Bools, Floats, Keys, Longs
from headrace.data.histories import DAY, RECENT, Histories, text_key
from headrace.data.orders import order_starts
from headrace.data.weights import type_weights
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.simd import Pointer, pointer
from headrace.settings.model import ModelSettings

_BUSY_DAY = 200
_LONG_LIFE = 5_000
_MOST_AS_CONTEXT = 2
_PAST_EVENTS, _PAST_AGE = 3, DAY // 2
LEAST_SHARE = 0.5
"""A user whose events are damped below this no longer counts as a person."""


class Contacts(NamedTuple):
    """`Histories`, as damping reads them."""

    offsets: Longs
    item: Keys
    time: Longs
    counts: Bools
    """Whether the event's type has a weight, even if it was later undone or replaced."""
    learned: Bools
    """Whether an earlier batch brought it."""
    learned_until: Longs
    """By user, the row after the last such event."""
    left_out: Longs
    order: Longs
    """By event, as `order_starts` gives it. Empty if there is no purchase."""
    price: Floats
    """NaN if it names another currency than the site's, since prices are compared."""
    storefront: Array

    @classmethod
    def of(cls, histories: Histories, learned: Bools, settings: ModelSettings) -> Self:
        counts, stops = type_weights(histories.kind, settings) != 0, histories.offsets[1:].copy()
        _back_to_learned(histories.offsets, learned, stops)
        columns = histories.offsets, histories.item, histories.time
        own = text_key(settings.currency or "")
        is_own = (histories.currency == 0) | (histories.currency == own)
        return cls(
            *columns,
            counts,
            learned,
            stops,
            histories.omitted(),
            order_starts(histories),
            np.where(is_own, histories.price, np.float32(np.nan)),
            histories.storefront,
        )


@no_alloc
def _back_to_learned(offsets: Longs, learned: Bools, stops: Longs) -> None:
    for user in range(len(stops)):
        while stops[user] > offsets[user] and not learned[stops[user] - 1]:
            stops[user] -= 1


@inline
def occurrences(keys: Pointer, count: int, key: np.uint64) -> int:
    found = 0
    for index in range(count):
        found += keys[index] == key
    return found


@inline
def _contacts_with(contacts: Contacts, event: int, start: int, stop: int) -> int:
    """The user's events with the same item that come before this one, or were learned before it."""
    item, counts, key = contacts.item, contacts.counts, contacts.item[event]
    found = 0
    for other in range(start, event):
        found += (item[np.uint64(other)] == key) & counts[np.uint64(other)]
    for other in range(event + 1, stop):
        found += (item[other] == key) & counts[other] & contacts.learned[other]
    return found


@inline
def is_overused(contacts: Contacts, event: int, start: int) -> bool:
    """Whether the user has met its item so often that it should no longer stand as a context.

    One user could otherwise tie an item to any number of others.
    """
    return _contacts_with(contacts, event, start, event) >= _MOST_AS_CONTEXT


@inline
def _counted(contacts: Contacts, start: int, stop: int) -> int:
    counts, found = pointer(contacts.counts, start), 0
    for index in range(stop - start):
        found += counts[index]
    return found


@inline
def is_newcomer(contacts: Contacts, user: int, event: int) -> bool:
    """Whether the user lacks a past, which is a few events from well before this one."""
    found, before = 0, contacts.time[event] - _PAST_AGE
    for other in range(max(contacts.offsets[user], event - RECENT), event):
        if found == _PAST_EVENTS or contacts.time[other] > before:
            break
        found += contacts.counts[other]
    return found < _PAST_EVENTS


@no_alloc
def activity_share(contacts: Contacts, user: int, event: int) -> float:
    """1, or less for a hyperactive user."""
    start, stop = contacts.offsets[user], max(contacts.learned_until[user], event + 1)
    window, time = max(start, event - RECENT), contacts.time
    day = window + np.searchsorted(time[window:event], time[event] - DAY)
    today = _counted(contacts, day, event)
    busy = min(1.0, (RECENT - today) / (RECENT - _BUSY_DAY))

    # The events in the window stand for the whole life, of which a long history shows only a part.
    counted_share = (_counted(contacts, window, day) + today + 1) / (event - window + 1)
    life = (stop - 1 - start + contacts.left_out[user]) * counted_share
    return float(busy * (_LONG_LIFE / max(life, _LONG_LIFE)) ** 2)


@no_alloc
def damping(contacts: Contacts, user: int, event: int) -> tuple[float, bool]:
    """The share of its weight that an event teaches with, and whether it brings a new person.

    The share is 1/n^2 for the n-th contact with an item, and less for a hyperactive user. Each
    factor has a bounded sum, so no one user can take over what is learned. An event that came late
    is damped by those learned before it too, or a bot whose clock runs backwards would never be.
    """
    start, stop = contacts.offsets[user], max(contacts.learned_until[user], event + 1)
    window, share = max(start, event - RECENT), activity_share(contacts, user, event)
    earlier = _contacts_with(contacts, event, window, min(stop, event + RECENT))
    is_first = earlier == 0 and share >= LEAST_SHARE
    if is_first and (window > start or stop > event + RECENT):
        is_first = _contacts_with(contacts, event, start, stop) == 0
    return float(share / (earlier + 1) ** 2), is_first
