"""Loading history from a file, in bulk."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from headrace.events.batch import Events
from headrace.events.decoding import Refusal
from headrace.events.files import read_events
from headrace.settings import Settings
from headrace.store.store import Store

# The cost in Redis is per user and chunk, so large chunks are faster and smaller.
_CHUNK_ROWS = 1_000_000
_REFUSALS_KEPT = 100


@dataclass(slots=True)
class ImportReport:
    stored: int = 0
    duplicates: int = 0
    refused: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    """The first few, by line number."""
    unknown_types: Counter[str] = field(default_factory=Counter)
    """Events by type, for the types with no weight. They are stored all the same."""


def import_file(
    store: Store,
    path: Path,
    settings: Settings,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Safe to run again, whole or after a failure. Calls `on_progress(rows done, rows in all)`."""
    file, report = read_events(path, settings), ImportReport()
    for events, refusals in file.chunks(_CHUNK_ROWS):
        stored = store.histories.load(events)
        report.stored += stored
        report.duplicates += len(events) - stored
        report.refused += len(refusals)
        report.refusals = sorted(report.refusals + refusals)[:_REFUSALS_KEPT]
        report.unknown_types += _unknown_types(events, settings)
        if on_progress:
            on_progress(report.stored + report.duplicates + report.refused, file.total)
    return report


def _unknown_types(events: Events, settings: Settings) -> Counter[str]:
    keys, counts = np.unique(events.kind, return_counts=True)
    found = zip(map(events.names.__getitem__, keys.tolist()), counts.tolist(), strict=True)
    return Counter({kind: count for kind, count in found if kind not in settings.weights})
