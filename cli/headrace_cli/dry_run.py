"""`--dry-run`: how the first records are understood. Each function gives the exit status."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from headrace.arrays import name_key
from headrace.data.weights import type_weights
from headrace.events.formats.files import read_events
from headrace.events.formats.preview import Outcome, file_outcomes
from headrace.reports.words import utc_time
from headrace.settings import Settings
from headrace_batch.importing import ImportReport
from headrace_cli.file_notes import tell_of_import
from headrace_cli.options import ROWS_REFUSED
from headrace_cli.terminal import say, show_table

_FIELDS = ("user", "item", "type", "weight", "time (UTC)", "value", "list")


def try_files(paths: Sequence[Path], settings: Settings) -> int:
    status = 0
    for path in paths:
        file = read_events(path, settings)
        _show("line", file_outcomes(file), settings)
        say(
            f"{path}: {file.accepted:,} events read, {len(file.skips):,} skipped, "
            f"{file.refused:,} refused; nothing was written"
        )
        report = ImportReport.of(file)
        for batch in file.batches():
            report.count(batch.split(), settings)
        tell_of_import(path, report, settings)
        status = ROWS_REFUSED if file.refusals else status
    return status


def try_topic(settings: Settings) -> int:
    from headrace_stream.jobs.peek import topic_outcomes

    outcomes = topic_outcomes(settings)
    _show("record", outcomes, settings)
    records = len({outcome.place for outcome in outcomes})
    say(f"{settings.kafka_topic}: {records} records read; nothing was written or committed")
    return ROWS_REFUSED if any(outcome.refused for outcome in outcomes) else 0


def _show(place: str, outcomes: Sequence[Outcome], settings: Settings) -> None:
    rows = [
        (
            each.place,
            event.user,
            event.item or "(erases the user)",
            event.kind,
            f"{type_weights(np.array([name_key(event.kind)], np.uint64), settings)[0]:g}",
            utc_time(event.time, "auto"),
            "" if math.isnan(event.value) else f"{event.value:.15g}",
            event.served or "",
        )
        for each in outcomes
        if (event := each.event)
    ]
    if rows:
        show_table(rows, (place, *_FIELDS))
    for each in outcomes:
        if not each.event:
            why = f"refused: {each.refused}" if each.refused else f"skipped: {each.skipped}"
            say(f"{place} {each.place} is {why}")
