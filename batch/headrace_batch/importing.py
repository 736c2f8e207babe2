"""Loading history from a file, in bulk."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, name_key
from headrace.data.event_types import type_table
from headrace.data.histories import Histories
from headrace.data.weights import are_unknown, observed, type_counts
from headrace.events.batch import Events
from headrace.events.formats.files import EventFile, read_events
from headrace.kernels.threads import ahead
from headrace.settings import Settings
from headrace.settings.event_types import CLICK
from headrace.settings.model import ModelSettings
from headrace.store.store import Store


class Span(NamedTuple):
    """How many values there are, and between which bounds."""

    size: int = 0
    low: float = np.inf
    high: float = -np.inf

    def __str__(self) -> str:
        return f"from {self.low:g} to {self.high:g}"

    def including(self, values: Doubles) -> "Span":
        low, high = values.min(initial=self.low), values.max(initial=self.high)
        return Span(self.size + len(values), low, high)


class RatingCounts(NamedTuple):
    ratings: Span = Span()
    unused: Span = Span()
    """Values outside the scale or, with none, those of plain clicks: perhaps stars."""


_NO_RATINGS = RatingCounts()


def count_ratings(
    events: Events, settings: ModelSettings, earlier: RatingCounts = _NO_RATINGS
) -> RatingCounts:
    valued = ~np.isnan(events.value)
    if not valued.any():
        return earlier
    columns = events.item, events.kind, events.time, events.value, valued
    rated = ~np.isnan(observed(Histories(np.array([0, len(events)]), *columns), settings))
    unused = valued & ~rated
    if settings.rating_scale:
        table = type_table(settings)
        unused &= table.may_rate[table.rows(events.kind)]
    else:
        unused &= events.kind == np.uint64(name_key(CLICK))
    ratings = earlier.ratings.including(events.value[rated])
    return RatingCounts(ratings, earlier.unused.including(events.value[unused]))


@dataclass(slots=True)
class ImportReport:
    file: EventFile
    stored: int = 0
    duplicates: int = 0
    forgotten: list[str] = field(default_factory=list)
    """The users whom a row asked to erase."""
    unknown_types: Counter[str] = field(default_factory=Counter)
    """Events by type, for the types with no weight. They are stored all the same."""
    ratings: RatingCounts = _NO_RATINGS

    def count(self, events: Events, settings: Settings) -> None:
        """Adds a batch's ratings and unknown types."""
        self.ratings = count_ratings(events, settings, self.ratings)
        self.unknown_types += type_counts(
            events.kind[are_unknown(events.kind, settings)], events.names
        )


def import_file(
    store: Store,
    path: Path,
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> ImportReport:
    """Safe to run again, whole or after a failure. Calls `on_progress(rows done, rows in all)`."""
    file = read_events(path, settings)
    report = ImportReport(file)

    def tell(done: int) -> None:
        on_progress(file.refused + done, file.total)

    def counted() -> Iterator[Events]:
        for events in file.sorted_batches():
            report.forgotten += events.forgets.users
            report.duplicates += len(events)  # Until they prove to be new.
            report.count(events, settings)
            credited.update(store.outcomes.affected(events))
            yield events

    erased, credited = list[str](), set[str]()
    report.stored = store.histories.load(ahead(counted()), tell, erased.extend)
    if report.stored:
        store.refits.record_import()
    store.outcomes.recount(credited)
    report.duplicates -= report.stored
    report.forgotten = list(dict.fromkeys(report.forgotten + erased))
    return report
