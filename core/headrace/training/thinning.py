"""Bounds what a refit holds and replays, however old the store is.

The live signals forget, so they need only the newest events. ALS needs every like, but only as a
sum for each user and item.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Bools, Floats, Ints, Keys, Longs
from headrace.data.counts import FEW_PEOPLE
from headrace.data.event_types import standard_types
from headrace.data.histories import FOREVER, Histories
from headrace.data.items import Items
from headrace.data.profile import DEPTH, PURCHASE
from headrace.data.weights import weighed
from headrace.kernels.jit import no_alloc
from headrace.settings.model import ModelSettings

REPLAYED = 6_000_000
"""Six of co-visitation's longest half-life, and twenty of the trend's."""
LONGEST_TAIL = 300_000
"""The rankers' examples come from at most so many of the newest likes."""
LONGEST_HISTORY = 20_000
"""More events than this are a bot's, and a timeline takes only the newest `RECENT` of them."""


class SummedLikes(NamedTuple):
    """The likes that were left out of the histories: user `u` has cells `starts[u]:starts[u+1]`."""

    starts: Longs
    items: Ints
    weights: Floats
    keys: Keys
    """Of the items."""


NONE_SUMMED = SummedLikes._make(np.zeros(0, kind) for kind in ("i8", "i4", "f4", "u8"))


class Thinner:
    """Chooses the events that a refit holds, and sums the other likes.

    It holds the newest `REPLAYED` likes, and as many purchases and ratings, which are remembered
    for longer. It also holds each item's first few people, so that every item stays known, and
    enough of the latest users' histories for their examples.
    """

    def __init__(self, settings: ModelSettings, sample: Histories, step: int) -> None:
        """`sample` holds one user in `step`."""
        self._settings, self._items, self._users = settings, Items(), 0
        self._people, self._summed = np.zeros((0, 2), np.int64), [bytearray() for _ in range(3)]
        weights, lasting = self._weigh(sample)
        likes = sample.time[(weights > 0) & ~_of_bots(sample)]
        self._since, self._tail = (
            _newest(likes, most // step) for most in (REPLAYED, LONGEST_TAIL)
        )
        self._lasting_since = min(_newest(sample.time[lasting], REPLAYED // step), self._since)

    @property
    def is_needed(self) -> bool:
        return self._since > -FOREVER

    def held(self, page: Histories) -> Bools:
        """By event. Call it once for each page of users, in order."""
        (weights, lasting), stops, bots = self._weigh(page), page.offsets[1:], _of_bots(page)
        held = bots | (page.time >= np.where(lasting, self._lasting_since, self._since))
        ends = stops.repeat(np.diff(page.offsets))
        held |= (page.time[ends - 1] >= self._tail) & (np.arange(len(ends)) >= ends - DEPTH)

        new = np.unique(page.item[self._items.rows(page.item) < 0])
        self._items.extend(new, [""] * len(new))
        if len(self._items) > len(self._people):
            self._people = np.pad(self._people, ((0, len(self._items)), (0, 0)))
        rows, likes = self._items.rows(page.item), (weights > 0) & ~bots
        _hold_first_people(page.offsets, rows, likes, self._users, self._people, held)
        self._users += len(page)

        left = np.flatnonzero(likes & ~held)
        cells = weights[left], rows[left], left.searchsorted(page.offsets).astype(np.int32)
        (sums := csr_array(cells, (len(page), len(self._items)))).sum_duplicates()
        columns = np.diff(sums.indptr), sums.indices, sums.data
        for whole, column in zip(self._summed, columns, strict=True):
            whole.extend(column.data)
        return held

    def summed(self) -> SummedLikes:
        lengths, items, weights = map(np.frombuffer, self._summed, ("i4", "i4", "f4"))
        return SummedLikes(np.append(0, lengths.cumsum()), items, weights, self._items.keys)

    def _weigh(self, histories: Histories) -> tuple[Floats, Bools]:
        """Each event's weight, and whether it is a purchase or a rating that stands."""
        weights, ratings, _ = weighed(histories, self._settings)
        bought = (standard_types(histories.kind) == PURCHASE) & (weights > 0)
        return weights, bought | ~np.isnan(ratings) if len(ratings) else bought


def _newest(times: Longs, count: int) -> int:
    """The time from which on there are so many."""
    return int(np.sort(times)[-max(count, 1)]) if len(times) > count else -FOREVER


def _of_bots(histories: Histories) -> Bools:
    lengths = np.diff(histories.offsets)
    return np.repeat(lengths > LONGEST_HISTORY, lengths)


@no_alloc
def _hold_first_people(
    offsets: Longs, rows: Ints, likes: Bools, before: int, people: Longs, held: Bools
) -> None:
    """`people` has, by item, how many are held, and the number of the last from 1."""
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            own = people[rows[event]]
            if likes[event] and own[0] < FEW_PEOPLE and own[1] != before + user + 1:
                own[0], own[1], held[event] = own[0] + 1, before + user + 1, True
