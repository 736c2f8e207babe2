"""How much an event counts."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import ODD, Bools, Bytes, Doubles, Floats, Keys, Longs, name_key, owners
from headrace.data.event_types import type_table
from headrace.data.histories import Histories
from headrace.data.profile import NO_RATINGS
from headrace.kernels.jit import no_alloc
from headrace.settings.event_types import UNDOES, StandardType
from headrace.settings.model import LARGEST_RATING, ModelSettings


def observed(histories: Histories, settings: ModelSettings) -> Doubles:
    """Each event's rating, or NaN. A quantity, or a value outside the scale, is no rating."""
    low, high = settings.rating_scale or (-LARGEST_RATING, LARGEST_RATING)
    is_rating = (histories.value >= low) & (histories.value <= high)
    table = type_table(settings)
    rates = table.may_rate if settings.rating_scale else table.standard == StandardType.RATING.value
    is_rating &= rates.take(table.rows(histories.kind))
    return np.where(is_rating, histories.value, np.nan)


def standing(histories: Histories, ratings: Doubles) -> Floats:
    """`ratings`, with NaN for each that a later one of the same user and item has replaced."""
    kept = ratings.astype(np.float32)
    replaced = previous_events(histories.offsets, histories.item, ~np.isnan(kept))
    kept[replaced[replaced >= 0]] = np.nan
    return kept


def previous_events(offsets: Longs, keys: Keys, chosen: Bools) -> Longs:
    """For each chosen event, its user's last chosen one before it with the same key. Else -1."""
    longest, found = int((offsets[1:] - offsets[:-1]).max(initial=0)), np.full(len(keys), -1)
    _link_events(offsets, keys, chosen, np.full(2 * longest + 1, -1), found)
    return found


@no_alloc
def _link_events(offsets: Longs, keys: Keys, chosen: Bools, table: Longs, found: Longs) -> None:
    """`table` is a hash table of events. Earlier users' events count as empty places."""
    for user in range(len(offsets) - 1):
        start, stop = offsets[user], offsets[user + 1]
        places = 2 * (stop - start) + 1
        for event in range(start, stop):
            if not chosen[event]:
                continue
            place = np.int64(((keys[event] >> np.uint64(32)) * np.uint64(places)) >> np.uint64(32))
            while table[place] >= start and keys[table[place]] != keys[event]:
                place = (place + 1) % places
            found[event], table[place] = table[place] if table[place] >= start else -1, event


FIRST_UNDOING = int(min(UNDOES))
"""The standard types that undo another come last."""
_PURCHASE = int(StandardType.PURCHASE)
_SUBJECT = np.array(
    [each if each in UNDOES.values() else UNDOES.get(each, 0) for each in StandardType], np.uint8
)
"""By standard type: the type that it undoes, or itself if it can be undone, or 0."""


def zero_undone(histories: Histories, types: Bytes, weights: Floats) -> None:
    """Zeroes the weight of each event that a later one of its user and item undoes."""
    subjects = _SUBJECT.take(types)
    # An undoing type that the settings give a weight is an event like any other.
    chosen = (subjects > 0) & ((types < FIRST_UNDOING) | (weights == 0))
    below = previous_events(histories.offsets, histories.item + subjects, chosen)
    _zero_undone(histories.value, types, below, weights)


@no_alloc
def _zero_undone(value: Doubles, types: Bytes, below: Longs, weights: Floats) -> None:
    """A refund takes back one purchase, and other undoings all. Part of an amount takes back none.

    `below` is made to chain each event to the newest earlier one that stands.
    """
    for event, last in enumerate(below):
        if last >= 0 and types[last] >= FIRST_UNDOING:
            last = below[last]
        undoes = types[event] >= FIRST_UNDOING
        while undoes and last >= 0 and not abs(value[event]) < abs(value[last]):
            weights[last] = 0
            undoes, last = types[last] != _PURCHASE, below[last]
        below[event] = last


_TYPES_NAMED = 5
_RATING = int(StandardType.RATING)
_AT_NO_PROGRESS = 0.1
"""The share of its weight that a view has at a progress of 0. It grows evenly to all of it at 1."""


class Weighed(NamedTuple):
    weights: Floats
    """Positive for a like, and negative for a dislike or a low rating."""
    ratings: Floats
    """The ratings that no later one replaced, as `EncodedHistories` holds them."""
    void: Bools
    """The events that count as if they had not happened: of no weight, or undone."""


def weighed(histories: Histories, settings: ModelSettings) -> Weighed:
    """A rating below a stated scale's middle is a dislike. A replaced rating weighs nothing."""
    table = type_table(settings)
    rows = table.rows(histories.kind)
    weights, types = table.weight.take(rows), table.standard.take(rows)
    if (progress := view_progress(histories, types)) is not None:
        weights *= np.where(weights > 0, _AT_NO_PROGRESS + (1 - _AT_NO_PROGRESS) * progress, 1)
    last_type = types.max(initial=0)
    if last_type >= FIRST_UNDOING:
        zero_undone(histories, types, weights)
    void = weights == 0
    if not (settings.rating_scale or (last_type >= _RATING and _RATING in types)):
        return Weighed(weights, NO_RATINGS, void)
    given = observed(histories, settings)
    ratings, may_be_like = standing(histories, given), (weights >= 0) & table.may_rate.take(rows)
    weights[may_be_like & _is_low(histories.value, settings)] = -1
    weights[may_be_like & np.isnan(ratings) & ~np.isnan(given)] = 0
    return Weighed(weights, ratings, void & np.isnan(given) & (weights == 0))


def view_progress(histories: Histories, types: Bytes) -> Floats | None:
    """For each view or click, the furthest that its user got in its item, and otherwise 1.

    A player tells the progress in later events than the one that starts it. None if no event does.
    """
    if not len(histories.progress) or (missing := np.isnan(histories.progress)).all():
        return None
    keys = histories.item * ODD + owners(histories.offsets).astype(np.uint64)
    _, pair = np.unique_inverse(keys)
    furthest = np.full(len(pair), -1, np.float32)
    np.maximum.at(furthest, pair[~missing], histories.progress[~missing])
    is_view = (types <= StandardType.CLICK.value) & (furthest[pair] >= 0)
    return np.where(is_view, furthest[pair], np.float32(1))


def are_likes(histories: Histories, rows: Longs, settings: ModelSettings) -> Bools:
    """Whether the events at `rows` were likes when they came."""
    table = type_table(settings)
    types = table.rows(histories.kind[rows])
    is_low = table.may_rate[types] & _is_low(histories.value[rows], settings)
    return (table.weight[types] > 0) & ~is_low


def _is_low(values: Doubles, settings: ModelSettings) -> Bools:
    return values < (sum(settings.rating_scale) / 2 if settings.rating_scale else -np.inf)


def type_weights(kinds: Keys, settings: ModelSettings) -> Floats:
    """The weight of each event's type: negative for a dislike, 0 for an unknown type."""
    table = type_table(settings)
    return table.weight.take(table.rows(kinds))


def are_unknown(kinds: Keys, settings: ModelSettings) -> Bools:
    """Whether each type has no usual name and is not in `weights`, so weighs 0 by oversight."""
    table = type_table(settings)
    return ~table.is_known.take(table.rows(kinds))


def type_counts(kinds: Keys, names: Mapping[int, str]) -> Counter[str]:
    keys, counts = np.unique_counts(kinds)
    return Counter(dict(zip(map(names.__getitem__, keys.tolist()), counts.tolist(), strict=True)))


def weight_fault(counts: Mapping[str, int], settings: ModelSettings) -> str | None:
    """Why events with these counts by type cannot train a model, or None if they can.

    Types that weigh nothing on purpose, such as impressions, count neither for nor against.
    """
    if not counts:
        return "there are no events"
    names, numbers = zip(*Counter(counts).most_common(), strict=True)
    kinds, sizes = np.array(list(map(name_key, names)), np.uint64), np.array(numbers)
    weights, unknown = type_weights(kinds, settings), are_unknown(kinds, settings)
    if not (weights > 0).any():
        fault, blamed = "no event has a positive weight", weights <= 0
    elif sizes[unknown].sum() > sizes[weights != 0].sum():
        fault, blamed = "most events weigh nothing", unknown
    else:
        return None
    found = ", ".join(
        f"{names[at]} ({sizes[at]:,})" for at in np.flatnonzero(blamed)[:_TYPES_NAMED]
    )
    return f"{fault}: {found}; give each type a weight in `weights`, or 0 if it should not count"
