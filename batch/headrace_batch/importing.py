"""Loading history from a file, in bulk."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from headrace.events.batch import Events
from headrace.events.decoding import Refusal
from headrace.events.files import read_events
from headrace.events.skips import Skips
from headrace.model.weights import are_unknown, type_counts
from headrace.settings import Settings
from headrace.store.forgetting import Requests
from headrace.store.store import Store
from headrace_batch.rating_census import RatingCensus, rating_census


@dataclass(slots=True)
class ImportReport:
    stored: int = 0
    duplicates: int = 0
    refused: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    """The first few, by line number."""
    skips: Skips = field(default_factory=Skips)
    forgotten: list[str] = field(default_factory=list)
    """The users whom a row asked to erase."""
    unknown_types: Counter[str] = field(default_factory=Counter)
    """Events by type, for the types with no weight. They are stored all the same."""
    ratings: RatingCensus = field(default_factory=RatingCensus)


def import_file(
    store: Store,
    path: Path,
    settings: Settings,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Safe to run again, whole or after a failure. Calls `on_progress(rows done, rows in all)`."""
    file = read_events(path, settings)
    events, refused = file.in_time_order(), file.refused
    forgotten = Requests(events).users
    # All at once: the cost in Redis is for each visit to a user.
    stored = store.histories.load(
        events,
        on_progress and (lambda done: on_progress(done + refused, file.total)),
        forgotten.extend,
    )
    kept = events.with_items()
    return ImportReport(
        stored=stored,
        duplicates=len(kept) - stored,
        refused=refused,
        refusals=file.refusals,
        skips=file.skips,
        forgotten=forgotten,
        unknown_types=unknown_types(kept, settings),
        ratings=rating_census(kept, settings),
    )


def unknown_types(events: Events, settings: Settings) -> Counter[str]:
    return type_counts(events.kind[are_unknown(events.kind, settings)], events.names)
