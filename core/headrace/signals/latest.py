"""The newest items, by the catalogue's `published` or else by their first event.

An item that has neither is the newest of all, unless the catalogue had it at the last refit.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from headrace.arrays import Array, Doubles, Floats, Ints, Keys, name_key
from headrace.data.catalog import Listing, attribute_of, quantity
from headrace.data.counts import FIRST_CLOCK, FIRST_TIME, ItemCounts
from headrace.events.cells.times import as_time
from headrace.events.cells.values import Ambiguous
from headrace.signals.shared.base import Feature, UserBatch
from headrace.signals.shared.chart import Chart
from headrace.signals.shared.fitting import Fitter, TrainingData
from headrace.signals.shared.tables import State

_SECONDS = range(10**8, 2**33)
"""A number outside these is no time, or one in another form."""


class Latest(Chart):
    features = (Feature("newness"),)
    blends = {"latest": {"newness": 1}}
    reason = "new"

    def set_up(self) -> None:
        self._old: Keys = np.zeros(0, np.uint64)
        self._published: Doubles = np.zeros(1)
        """By row: Unix seconds, infinity for a new item with no date, or else 0."""
        self._changes = 0
        self._last: tuple[Doubles, Ints, Floats] = np.zeros(0), *self._sorted[1][:2]

    def version(self, batch: UserBatch) -> Any:
        return self._changes, batch.counts.clock.item(0)

    def times(self, counts: ItemCounts) -> Doubles:
        """By row: the Unix seconds at which the item came. With no date: infinity if new, or 0."""
        items, published = counts.items, self._published
        undated = (items[:, FIRST_CLOCK] > 0) & ((published == 0) | (published == np.inf))
        return np.where(undated, items[:, FIRST_TIME], published)

    def sort(self, batch: UserBatch) -> tuple[Ints, Floats]:
        times = self.times(batch.counts)
        if np.array_equal(times, self._last[0]):  # Few events and changes bring a new item.
            return self._last[1:]
        rows = np.flatnonzero(times).astype(np.int32)[::-1]
        order = rows[np.argsort(-times[rows], kind="stable")]
        scores = np.zeros(len(times), np.float32)
        scores[order] = 1 / np.arange(1, len(order) + 1)
        self._last = times, order, scores
        return order, scores

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        keys = np.array(
            [name_key(each.item) if each else 0 for each in changes.values()], np.uint64
        )
        is_new = self._old.searchsorted(keys) == self._old.searchsorted(keys, "right")
        self._published[list(changes)] = [
            (_published(listing) or (np.inf if new else 0)) if listing else 0
            for listing, new in zip(changes.values(), is_new.tolist(), strict=True)
        ]
        self._changes += 1

    def fitter(self, data: TrainingData) -> Fitter | None:
        keys = np.sort(np.array([name_key(each.item) for each in data.catalog or ()], np.uint64))
        return lambda stop: {"latest.catalog": keys}

    def grow(self, capacity: int) -> None:
        self._published = np.pad(self._published, (0, capacity - len(self._published)))

    def state(self, items: int) -> State:
        return {"latest.catalog": self._old}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        self._old = state.get("latest.catalog", self._old)


def _published(listing: Listing) -> float:
    """In Unix seconds; 0 if it has no date."""
    if (value := attribute_of(listing, "published")) is None:
        value = listing.available_from
    if value and int(quantity(value) or 0) not in _SECONDS:
        with suppress(Ambiguous):
            value = as_time(value)
    seconds = quantity(value) or 0
    is_date = isinstance(value, str) and "-" in value[1:]
    return seconds if is_date or seconds >= _SECONDS.start else 0
