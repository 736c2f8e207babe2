"""Which events are ratings, and which of those still stand."""

import numpy as np

from headrace.arrays import Doubles, Floats, Keys, Longs
from headrace.events.standard_types import StandardType
from headrace.kernels import lean
from headrace.model.event_types import type_table
from headrace.model.histories import Histories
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
    kept, longest = ratings.astype(np.float32), int(np.diff(histories.offsets).max(initial=0))
    _drop_replaced(histories.offsets, histories.item, np.full(2 * longest + 1, -1), kept)
    return kept


@lean
def _drop_replaced(offsets: Longs, item: Keys, table: Longs, ratings: Floats) -> None:
    """`table` is a hash table of events. Earlier users' events count as empty places."""
    for user in range(len(offsets) - 1):
        start, stop = offsets[user], offsets[user + 1]
        places = 2 * (stop - start) + 1
        for event in range(start, stop):
            if np.isnan(ratings[event]):
                continue
            place = np.int64(((item[event] >> np.uint64(32)) * np.uint64(places)) >> np.uint64(32))
            while table[place] >= start and item[table[place]] != item[event]:
                place = (place + 1) % places
            if table[place] >= start:
                ratings[table[place]] = np.nan
            table[place] = event
