"""What the values of some events will be taken for."""

from dataclasses import dataclass

import numpy as np

from headrace.arrays import Doubles
from headrace.events.batch import Events
from headrace.events.values import CLICK
from headrace.model.event_types import type_table
from headrace.model.histories import Histories
from headrace.model.rating_events import observed
from headrace.names import name_key
from headrace.settings.model import ModelSettings


@dataclass(frozen=True, slots=True)
class Span:
    count: int
    low: float
    high: float

    def __str__(self) -> str:
        return f"from {self.low:g} to {self.high:g}"


@dataclass(frozen=True, slots=True)
class RatingCensus:
    ratings: Span | None = None
    unused: Span | None = None
    """Values outside the scale or, with none, those of plain clicks: perhaps stars."""


def rating_census(events: Events, settings: ModelSettings) -> RatingCensus:
    valued = ~np.isnan(events.value)
    if not valued.any():
        return RatingCensus()
    columns = events.item, events.kind, events.time, events.value, valued
    rated = ~np.isnan(observed(Histories(np.array([0, len(events)]), *columns), settings))
    unused = valued & ~rated
    if settings.rating_scale:
        table = type_table(settings)
        unused &= table.may_rate[table.rows(events.kind)]
    else:
        unused &= events.kind == np.uint64(name_key(CLICK))
    return RatingCensus(_span(events.value[rated]), _span(events.value[unused]))


def _span(values: Doubles) -> Span | None:
    return Span(len(values), float(values.min()), float(values.max())) if len(values) else None
