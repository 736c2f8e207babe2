"""What one user's history says: which items are out of bounds, and which ones they like."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Bytes, Floats, Ints, Longs, rows_between
from headrace.data.histories import RECENT
from headrace.kernels.jit import inline, no_alloc
from headrace.settings.event_types import StandardType

DEPTH = 200
"""How many of a user's newest distinct items shape their list."""

# An item's flags are bits. The first five are one user's, and are clear between users.
DISLIKED, SEEN, PROFILED, CHOSEN, BOUGHT = 1, 2, 4, 8, 16
FILTERED, IN_CATALOG, UNVERIFIED = 32, 64, 128
"""`FILTERED`: the catalogue or the query keeps the item out. `IN_CATALOG`: it may be listed with no
events. `UNVERIFIED`: the id may be invented, so it is listed only for users who have met it."""
HIDDEN = SEEN | FILTERED | UNVERIFIED

LIKE, CART, PURCHASE = map(int, (StandardType.LIKE, StandardType.CART, StandardType.PURCHASE))
VISIT = 255
"""The kind of a `visit`'s events."""
BOUNCE = 254
"""The kind of a view of an item that was left soon."""

NO_RULES = np.zeros(0, np.int64)
NO_RATINGS = np.zeros(0, np.float32)
NO_IMPRESSIONS = np.zeros(0, np.int32)
NO_IDS = np.zeros(0, np.int32)


class EncodedHistories(NamedTuple):
    """`Histories` with keys turned into rows and types into weights."""

    offsets: Longs
    row: Ints
    """Negative for an unknown item, and for an event that counts as if it had not happened."""
    weight: Floats
    time: Longs
    kind: Bytes
    """A `StandardType`, `VISIT` or `BOUNCE`."""
    until: Longs = NO_RULES
    """Until when each event hides its item, if there are repeat rules."""
    rating: Floats = NO_RATINGS
    """Each event's rating, if any has one. NaN for none, and for one that was replaced."""
    shown: Ints = NO_IMPRESSIONS
    """The item's row for each impression, if there are any. Negative for other events."""
    ids: Ints = NO_IDS
    """If the site has variants: the row of the id that each event named. `row` is its product's."""

    def id_rows(self) -> Ints:
        """By event: the row of the id that it named, or a negative number as in `row`."""
        return np.where(self.row < 0, self.row, self.ids) if len(self.ids) else self.row

    def between(self, start: int, stop: int) -> "EncodedHistories":
        """One user, whose events are those rows."""
        return self._replace(offsets=np.array([start, stop]))

    def compact(self) -> "EncodedHistories":
        """Without the rows that lie outside its users' histories."""
        own, columns = slice(self.offsets[0], self.offsets[-1]), list[Array](self[1:])
        return EncodedHistories(self.offsets - own.start, *(each[own] for each in columns))

    def of_users(self, users: Longs) -> "EncodedHistories":
        """For ascending `users`."""
        if users[-1] - users[0] == len(users) - 1:
            return self._replace(offsets=self.offsets[users[0] : users[-1] + 2])
        events, offsets = rows_between(self.offsets[users], self.offsets[users + 1])
        columns: list[Array] = [*self[1:]]
        return EncodedHistories(offsets, *(each[events] if len(each) else each for each in columns))


class Profile(NamedTuple):
    rows: Ints
    """Distinct liked items, newest first. Those that were only bounced from come last."""
    weights: Floats
    """log2(1 + the weights of the item's events), so that repeats count less and less."""
    times: Longs
    flags: Bytes
    """By item row."""
    places: Ints
    """By item row: where it stands in `rows`, if it is `PROFILED`."""


def empty_profile(items: int) -> Profile:
    rows, weights = np.zeros(DEPTH, np.int32), np.zeros(DEPTH, np.float32)
    flags, places = np.zeros(items, np.uint8), np.zeros(items, np.int32)
    return Profile(rows, weights, np.zeros(DEPTH, np.int64), flags, places)


@inline
def _add_like(events: EncodedHistories, event: int, profile: Profile, count: int) -> int:
    """Returns how many items the profile then has."""
    row, flags = events.row[event], profile.flags
    if flags[row] & PROFILED:
        profile.weights[profile.places[row]] += events.weight[event]
    elif count < DEPTH and not flags[row] & DISLIKED:
        profile.rows[count], profile.weights[count] = row, events.weight[event]
        profile.times[count], profile.places[row] = events.time[event], count
        flags[row] |= PROFILED
        count += 1
    return count


@no_alloc
def read_profile(
    events: EncodedHistories, user: int, now: int, repeats: bool, profile: Profile
) -> int:
    """Flags the user's items, and returns how many liked ones it put in the profile."""
    flags, count, start, stop = profile.flags, 0, events.offsets[user], events.offsets[user + 1]
    has_rules, has_bounces = len(events.until) > 0, False
    for event in range(stop - 1, start - 1, -1):
        row, weight = events.row[event], events.weight[event]
        if row < 0:
            continue
        if weight > 0 and event >= stop - RECENT:
            if events.kind[event] == BOUNCE:
                has_bounces = True
            else:
                count = _add_like(events, event, profile, count)
        flags[row] |= BOUGHT * (weight > 0 and events.kind[event] == PURCHASE)
        hides = events.until[event] > now if has_rules else not repeats
        flags[row] |= DISLIKED | SEEN if weight < 0 else SEEN * hides
    # Most signals go by the order of the items and not by their weights.
    for event in range(stop - 1, max(start, stop - RECENT) - 1 if has_bounces else stop, -1):
        if events.kind[event] == BOUNCE and events.row[event] >= 0 and events.weight[event] > 0:
            count = _add_like(events, event, profile, count)
    for place in range(count):
        weight = profile.weights[place]
        profile.weights[place] = weight if weight == 1 else math.log2(1 + weight)
    return count


@no_alloc
def clear_flags(rows: Ints, flags: Bytes) -> None:
    for row in rows:
        if row >= 0:
            flags[row] &= FILTERED | IN_CATALOG | UNVERIFIED
