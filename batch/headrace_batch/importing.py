"""Loading history from a file, in bulk."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from headrace.arrays import Doubles, name_key
from headrace.data.event_types import type_table
from headrace.data.histories import Histories
from headrace.data.weights import are_unknown, observed, type_counts
from headrace.events.batch import Events, RejectedRow, Skips
from headrace.events.fields import Layout
from headrace.events.formats.files import EventFile, read_events
from headrace.kernels.threads import ahead
from headrace.settings import Settings
from headrace.settings.event_types import CLICK
from headrace.settings.model import ModelSettings
from headrace.store.store import Store


@dataclass(frozen=True, slots=True)
class Span:
    count: int
    low: float
    high: float

    def __str__(self) -> str:
        return f"from {self.low:g} to {self.high:g}"


@dataclass(frozen=True, slots=True)
class RatingCounts:
    ratings: Span | None = None
    unused: Span | None = None
    """Values outside the scale or, with none, those of plain clicks: perhaps stars."""


def count_ratings(events: Events, settings: ModelSettings) -> RatingCounts:
    valued = ~np.isnan(events.value)
    if not valued.any():
        return RatingCounts()
    columns = events.item, events.kind, events.time, events.value, valued
    rated = ~np.isnan(observed(Histories(np.array([0, len(events)]), *columns), settings))
    unused = valued & ~rated
    if settings.rating_scale:
        table = type_table(settings)
        unused &= table.may_rate[table.rows(events.kind)]
    else:
        unused &= events.kind == np.uint64(name_key(CLICK))
    return RatingCounts(_span(events.value[rated]), _span(events.value[unused]))


def _span(values: Doubles) -> Span | None:
    return Span(len(values), float(values.min()), float(values.max())) if len(values) else None


@dataclass(slots=True)
class ImportReport:
    stored: int = 0
    duplicates: int = 0
    refused: int = 0
    refusals: list[RejectedRow] = field(default_factory=list)
    """The first few, by line number."""
    skips: Skips = field(default_factory=Skips)
    forgotten: list[str] = field(default_factory=list)
    """The users whom a row asked to erase."""
    unknown_types: Counter[str] = field(default_factory=Counter)
    """Events by type, for the types with no weight. They are stored all the same."""
    ratings: RatingCounts = field(default_factory=RatingCounts)
    columns: Layout = field(default_factory=dict)
    outsized: dict[str, int] = field(default_factory=dict)
    """The users with so many of the rows that they may be no one."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, file: EventFile) -> Self:
        """What is known once the file has been read."""
        return cls(
            refused=file.refused,
            refusals=file.refusals,
            skips=file.skips,
            columns=file.columns,
            outsized=file.outsized,
            warnings=list(file.warnings()),
        )

    def count(self, events: Events, settings: Settings) -> None:
        """Adds a batch's ratings and unknown types."""
        old, new = self.ratings, count_ratings(events, settings)
        self.ratings = RatingCounts(_both(old.ratings, new.ratings), _both(old.unused, new.unused))
        self.unknown_types += type_counts(
            events.kind[are_unknown(events.kind, settings)], events.names
        )


def _both(a: Span | None, b: Span | None) -> Span | None:
    return Span(a.count + b.count, min(a.low, b.low), max(a.high, b.high)) if a and b else a or b


def import_file(
    store: Store,
    path: Path,
    settings: Settings,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Safe to run again, whole or after a failure. Calls `on_progress(rows done, rows in all)`."""
    file = read_events(path, settings)
    report = ImportReport.of(file)

    def tell(done: int) -> None:
        if on_progress:
            on_progress(report.refused + done, file.total)

    def counted() -> Iterator[Events]:
        for events in file.sorted_batches():
            report.forgotten += events.forgets.users
            report.duplicates += len(events)  # Until they prove to be new.
            report.count(events, settings)
            credited.update(store.outcomes.affected(events))
            yield events

    erased, credited = list[str](), set[str]()
    report.stored = store.histories.load(ahead(counted()), tell, erased.extend)
    store.outcomes.recount(credited)
    report.duplicates -= report.stored
    report.forgotten = list(dict.fromkeys(report.forgotten + erased))
    return report
