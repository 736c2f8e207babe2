"""One engine's signals, made from the registry in `headrace.settings.signals`."""

from collections.abc import Container, Iterable, Iterator, Mapping
from copy import copy
from functools import partial
from importlib import import_module
from typing import cast

import numpy as np

from headrace.arrays import Array, Ints
from headrace.data.catalog import Listing
from headrace.data.counts import ItemCounts, empty_counts, remove_people
from headrace.data.damping import LEAST_SHARE
from headrace.data.histories import DAY
from headrace.data.trust import count_trusted
from headrace.data.updates import Purged, RatingUpdates, UpdateColumns
from headrace.kernels.jit import side_by_side
from headrace.settings.model import ModelSettings
from headrace.settings.signals import SIGNALS
from headrace.signals.bestsellers import Bestsellers, new_buyers
from headrace.signals.fold_in import FoldIn
from headrace.signals.latest import Latest
from headrace.signals.rating import PREDICTOR, Rating
from headrace.signals.shared.base import Signal
from headrace.signals.shared.storefronts import StorefrontLog
from headrace.signals.shared.tables import State, Tables

_WORTH_A_THREAD = 200


def _class_of(path: str) -> type[Signal]:
    module, name = path.split(".")
    return cast(type[Signal], getattr(import_module(f"headrace.signals.{module}"), name))


CLASSES = {name: _class_of(entry.path) for name, entry in SIGNALS.items()}


class Signals:
    def __init__(self, settings: ModelSettings) -> None:
        self._counts = Tables("trend", empty_counts, "top_items")
        self.capacity = 1
        self.version = 0
        """Rises when scratch that was made for the signals no longer fits them."""
        self._use(
            CLASSES[name](name, settings, not setting or name in getattr(settings, setting))
            for name, (_, setting) in SIGNALS.items()
        )

    def _use(self, signals: Iterable[Signal]) -> None:
        self._by_name = {signal.name: signal for signal in signals}
        self.factors = cast(FoldIn, self["fold_in"])
        self.latest = cast(Latest, self["latest"])
        self.bestsellers = cast(Bestsellers, self["bestsellers"])
        self.rating = cast(Rating, self[PREDICTOR])
        self.storefront_people = StorefrontLog("people", 150_000)
        """First contacts, with their weights. Those with no storefront make the others older."""
        self.storefront_sales = StorefrontLog("sales", 1_000_000)
        """Buyers, with their days."""
        self._logs = self.storefront_people, self.storefront_sales
        learners = [each for each in self if each.enabled and type(each).learn is not Signal.learn]
        self._counting = [signal for signal in learners if signal.counted]
        self._descending = [signal for signal in learners if not signal.counted]

    def fork(self, names: Container[str]) -> "Signals":
        """A copy in which the counts and the named signals learn apart. The others are off."""
        other = copy(self)
        other._counts = self._counts.copy()
        other._use(
            each.fork() if each.name in names else type(each)(each.name, each.settings, False)
            for each in self
        )
        return other

    def __iter__(self) -> Iterator[Signal]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str) -> Signal:
        return self._by_name[name]

    @property
    def counts(self) -> ItemCounts:
        """How many people have met each item. Every signal and rule may read them."""
        return self._counts.arrays

    def make_room(self, items: int) -> None:
        if items > self.capacity:
            self.capacity, self.version = items * 3 // 2, self.version + 1
            for part in self._counts, *self:
                part.grow(self.capacity)

    def learn(self, updates: UpdateColumns) -> None:
        clock = self.counts.clock.item(0)
        trusted = count_trusted(self.counts, updates)
        if self.storefront_people or updates.storefront.any():
            self._log_storefronts(trusted)

        def teach(signals: list[Signal]) -> None:
            for signal in signals:
                signal.learn(trusted, clock)

        if len(updates.item) < _WORTH_A_THREAD:
            teach(self._descending + self._counting)
        else:
            side_by_side(partial(teach, self._descending), partial(teach, self._counting))

    def _log_storefronts(self, updates: UpdateColumns) -> None:
        keys, rows, first = updates.storefront, updates.item, updates.first
        self.storefront_people.add(keys[first], rows[first], np.minimum(updates.weight[first], 1))
        if (sold := new_buyers(updates) & (keys != 0)).any():
            self.storefront_sales.add(keys[sold], rows[sold], updates.time[sold] // DAY)

    def learn_ratings(self, updates: RatingUpdates) -> None:
        for signal in self:
            signal.learn_ratings(updates)

    def unlearn(self, purged: Purged) -> None:
        """Its items are known rows."""
        kept, counted = remove_people(self.counts, purged)
        purged = purged._replace(bought=purged.bought & (counted >= LEAST_SHARE))
        for signal in self:
            signal.unlearn(purged, kept)

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        for signal in self:
            signal.use_listings(changes)

    def in_use(self) -> list[Signal]:
        return [signal for signal in self if signal.in_use]

    def keep_counts(self, other: "Signals", rows: Ints) -> None:
        """Takes over what `other` has counted. `rows` are this engine's for that one's items."""
        self._counts.replace_with(other._counts, rows)
        for log, their_log in zip(self._logs, other._logs, strict=True):
            log.load(their_log.state(), rows)
        self.version += 1
        for own, theirs in zip(self, other, strict=True):
            if own.counted and own.tables and theirs.tables:
                own.tables.replace_with(theirs.tables, rows)

    def state(self, items: int) -> State:
        parts = [part.state(items) for part in (self._counts, *self)]
        parts += (log.state() for log in self._logs)
        return {name: array for part in parts for name, array in part.items()}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        self._counts.load(state, items)
        for log in self._logs:
            log.load(state, np.arange(items, dtype=np.int32))
        self.use_fitted(dict.fromkeys(self._by_name, state), items)

    def use_fitted(self, states: Mapping[str, Mapping[str, Array]], items: int) -> None:
        """Takes new arrays for some signals, by name."""
        self.version += 1
        for name, state in states.items():
            self[name].load(state, items)
