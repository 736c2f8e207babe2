"""What one user's history says: which items are out of bounds, and which ones they like."""

import math
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Floats, Ints, Longs
from headrace.data.histories import RECENT
from headrace.kernels.jit import no_alloc

DEPTH = 200
"""How many of a user's newest distinct items shape their list."""

# An item's marks are bits. The first four are one user's, and are clear between users.
DISLIKED, SEEN, PROFILED, CHOSEN = 1, 2, 4, 8
FILTERED, IN_CATALOG = 16, 32
"""Kept out by the catalogue or the query; in the catalogue, and so fit to list with no events."""
HIDDEN = SEEN | FILTERED

NO_RULES = np.zeros(0, np.int64)
NO_RATINGS = np.zeros(0, np.float32)


class EncodedHistories(NamedTuple):
    """`Histories` with keys turned into rows and types into weights."""

    row: Ints
    """Negative for an unknown item, and for an event that counts as if it had not happened."""
    weight: Floats
    time: Longs
    until: Longs = NO_RULES
    """Until when each event hides its item, if there are repeat rules."""
    rating: Floats = NO_RATINGS
    """Each event's rating, if any has one. NaN for none, and for one that was replaced."""


class Profile(NamedTuple):
    rows: Ints
    """Distinct liked items, newest first."""
    weights: Floats
    """log2(1 + the weights of the item's events), so that repeats count less and less."""
    times: Longs
    marks: Bytes
    """By item row."""
    places: Ints
    """By item row: where it stands in `rows`, if it is `PROFILED`."""


def empty_profile(items: int) -> Profile:
    rows, weights = np.zeros(DEPTH, np.int32), np.zeros(DEPTH, np.float32)
    marks, places = np.zeros(items, np.uint8), np.zeros(items, np.int32)
    return Profile(rows, weights, np.zeros(DEPTH, np.int64), marks, places)


@no_alloc
def read_profile(
    past: EncodedHistories, start: int, stop: int, repeats: bool, profile: Profile
) -> int:
    """Marks the items of events `start:stop`, and returns how many liked ones it listed."""
    marks, count = profile.marks, 0
    for event in range(stop - 1, start - 1, -1):
        row, weight = past.row[event], past.weight[event]
        if row < 0:
            continue
        if weight > 0 and event >= stop - RECENT:
            if marks[row] & PROFILED:
                profile.weights[profile.places[row]] += weight
            elif count < DEPTH and not marks[row] & DISLIKED:
                profile.rows[count], profile.weights[count] = row, weight
                profile.times[count], profile.places[row] = past.time[event], count
                marks[row] |= PROFILED
                count += 1
        marks[row] |= DISLIKED | SEEN if weight < 0 else (0 if repeats else SEEN)
    for place in range(count):
        weight = profile.weights[place]
        profile.weights[place] = weight if weight == 1 else math.log2(1 + weight)
    return count


@no_alloc
def mark_waiting(past: EncodedHistories, start: int, stop: int, now: int, marks: Bytes) -> None:
    """Hides the items that repeat rules still hold back."""
    for event in range(start, min(stop, len(past.until))):
        if past.row[event] >= 0 and past.until[event] > now:
            marks[past.row[event]] |= SEEN


@no_alloc
def clear_marks(rows: Ints, marks: Bytes) -> None:
    for row in rows:
        if row >= 0:
            marks[row] &= FILTERED | IN_CATALOG
