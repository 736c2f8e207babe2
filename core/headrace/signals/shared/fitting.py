"""What a refit gives to a signal that is fitted."""

from collections.abc import Callable
from typing import Any, Protocol

from headrace.arrays import Floats, Longs
from headrace.data.catalog import Catalog
from headrace.signals.shared.tables import State


class AlsTrainer(Protocol):
    """Item factors pass in and out. User factors stay with their rows, from call to call."""

    def load(self, stop: int) -> int:
        """Takes the events before position `stop`, and returns how many items they have."""

    def fit(self, iterations: int, items: Floats | None) -> Floats:
        """Goes on from `items` and the users' factors, or with None starts afresh."""

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        """Solves the users' factors exactly, against those of an `ItemFactors`."""

    def loss(self, items: Floats) -> float:
        """As `ALS.loss`."""


class TrainingData(Protocol):
    """A refit's events. A position counts them in time order, and the last fit is to `stop`."""

    stop: int
    has_ratings: bool
    catalog: Catalog | None
    names: list[str]
    """The item id of each row."""

    def popularity(self) -> Longs:
        """By row: how many of the events before `stop` that this process holds are the item's."""

    def als(self) -> AlsTrainer: ...

    def fitted(self, model: str, stop: int) -> Any:
        """What a generation keeps of one of `MODELS`, fitted to the events before `stop`."""


Fitter = Callable[[int], State]
"""Fits to the events before a position, and returns what `Signal.load` takes."""
