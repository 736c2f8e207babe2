"""Plays stored histories through an engine in time order."""

from collections.abc import Callable
from typing import Concatenate, Self

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Bools, Doubles, Ints, Keys, Longs, owners
from headrace.data.catalog import Catalog
from headrace.data.damping import Contacts
from headrace.data.encoding import free_to_list
from headrace.data.histories import RECENT, Histories
from headrace.data.profile import EncodedHistories
from headrace.data.updates import (
    RatingUpdates,
    UpdateColumns,
    build_rating_updates,
    build_updates,
    in_time_order,
)
from headrace.data.weights import weigh
from headrace.engine import Engine
from headrace.kernels.jit import no_alloc
from headrace.ranking.invented import invented_items
from headrace.settings.model import ModelSettings
from headrace.training.als import LocalAlsTrainer
from headrace.training.timeline import CHUNK, Arguments, Result, Timeline

LONGEST_HISTORY = 20_000
"""More events than this are a bot's, and a replay takes only the newest `RECENT` of them."""
_NONE = np.zeros(0, np.uint64)


class LocalTimeline(Timeline):
    """A position is an index into `order`, the liked events in time order."""

    def __init__(
        self, engine: Engine, histories: Histories, names: dict[int, str], ignored: Keys = _NONE
    ) -> None:
        """Events of the `ignored` items teach nothing, and those items get no row."""
        super().__init__(engine)
        self.histories, self._names, self._ignored = histories, names, ignored
        weights, ratings = weigh(histories, engine.settings)
        self._contacts = Contacts.of(histories, np.zeros(len(weights), np.bool_), engine.settings)
        self.order = in_time_order(histories, self.counted(weights > 0))
        self.times = histories.time[self.order]
        # Items that are yet to come get their rows now. No signal offers one before its time.
        for first in range(0, len(self.order), CHUNK):
            engine.items.add(histories.item[self.order[first : first + CHUNK]], names)
        rated = self.counted(~np.isnan(ratings)) if len(ratings) else self.order[:0]
        self._rated = in_time_order(histories, rated)
        self._rating_times = histories.time[self._rated]
        # Items with only low ratings come last.
        engine.items.add(np.unique(histories.item[rated]), names)
        engine.make_room()
        self.past = engine.past(histories)

    @classmethod
    def of(
        cls,
        settings: ModelSettings,
        histories: Histories,
        names: dict[int, str],
        catalog: Catalog | None = None,
    ) -> Self:
        """For a new engine, which is spared the ids that bots have invented."""
        ignored = invented_items(lambda work, *more: [work(histories, *more)], catalog)
        return cls(Engine(settings), histories, names, ignored)

    def counted(self, chosen: Bools) -> Longs:
        """Those of the chosen rows that a refit learns from."""
        counted, offsets = chosen.copy(), self.histories.offsets
        for user in np.flatnonzero(np.diff(offsets) > LONGEST_HISTORY):
            rows = offsets[user] + np.flatnonzero(chosen[offsets[user] : offsets[user + 1]])
            counted[rows[:-RECENT]] = len(rows) <= LONGEST_HISTORY
        if len(self._ignored):
            counted &= ~np.isin(self.histories.item, self._ignored)
        return np.flatnonzero(counted)

    @property
    def first_time(self) -> int:
        return int(self.times[0])

    def events_at(self, positions: Longs) -> Longs:
        return self.order[positions]

    def items_at(self, positions: Longs | slice) -> Ints:
        return self.past.row[self.order[positions]]

    def users_at(self, positions: slice) -> Longs:
        return owners(self.histories.offsets)[self.order[positions]]

    def predictable(self) -> Bools:
        """By position: whether a list could have held the event's item."""
        if self.engine.settings.repeats:
            return np.ones(len(self), np.bool_)
        first = np.zeros(len(self.past.row), np.bool_)
        last_user = np.full(len(self.engine.items), -1, np.int64)
        _mark_first_contacts(self.histories.offsets, self.past, last_user, first)
        return first[self.order]

    def listable(self) -> Bools:
        """As `predictable`, with the repeats that `repeat_after_days` allows."""
        if not len(self.past.until):
            return self.predictable()
        return free_to_list(self.histories, self.past.row, self.past.until)[self.order]

    def older_counts(self, half_life: float) -> Doubles:
        return np.full(len(self.engine.items), -np.inf)

    def matrix_before(self, stop: int) -> csr_array:
        """Users by items: log2(1 + the weights of the events before position `stop`)."""
        offsets = self.histories.offsets
        kept = np.zeros(len(self.past.row), np.bool_)
        kept[self.order[:stop]] = True
        rows, starts = self.past.row[kept], np.concatenate([[0], np.cumsum(kept)])[offsets]
        shape = len(offsets) - 1, rows.max(initial=-1) + 1
        matrix = csr_array((self.past.weight[kept], rows, starts), shape)
        matrix.sum_duplicates()
        matrix.data = np.log2(1 + matrix.data)
        return matrix

    def factoring(self) -> LocalAlsTrainer:
        return LocalAlsTrainer(self.matrix_before, self.engine.settings)

    def each(
        self,
        work: Callable[Concatenate["LocalTimeline", Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        return [work(self, *args, **kwargs)]

    def through(self, engine: Engine) -> Self:
        return type(self)(engine, self.histories, self._names, self._ignored)

    def updates(self, start: int, stop: int) -> UpdateColumns:
        """What the events at positions `start:stop` teach, with the engine's rows."""
        updates = build_updates(self.order[start:stop], self._contacts, self.past.weight)
        return self.engine.look_up(updates)

    def has_ratings(self, before: int) -> bool:
        """Whether any is earlier than that time."""
        return bool(len(self._rating_times) and self._rating_times[0] < before)

    def rating_updates(self, since: int, until: int) -> RatingUpdates:
        """What the ratings of those times teach, with items as keys."""
        events = self._rated[slice(*self._rating_times.searchsorted([since, until]))]
        return build_rating_updates(events, self._contacts, self.past.rating)

    def _chunk_at(self, position: int) -> tuple[int, UpdateColumns]:
        return position, self.updates(position, position + CHUNK)


@no_alloc
def _mark_first_contacts(
    offsets: Longs, past: EncodedHistories, last_user: Longs, first: Bools
) -> None:
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            row = past.row[event]
            if row >= 0 and past.weight[event] != 0:
                first[event] = last_user[row] != user
                last_user[row] = user
