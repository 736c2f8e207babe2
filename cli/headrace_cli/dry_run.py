"""`--dry-run`: how the first records are understood. Each function gives the exit status."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace.data.weights import type_weights
from headrace.events.batch import FIRST_ROWS, InputRows, ParseResult
from headrace.events.formats.files import read_events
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
        _show("line", [(block.reading, block.lines) for block in file.top], settings)
        say(
            f"{path}: {file.accepted:,} events read, {len(file.skips):,} skipped, "
            f"{file.refused:,} refused; nothing was written"
        )
        report = ImportReport(file)
        for batch in file.batches():
            report.count(batch.split(), settings)
        tell_of_import(path, report, settings)
        status = ROWS_REFUSED if file.refusals else status
    return status


def try_topic(settings: Settings) -> int:
    from headrace_stream.jobs.peek import read_first_records

    reading, origins = read_first_records(settings)
    _show("record", [(reading, origins)], settings)
    say(f"{settings.kafka_topic}: {len(origins)} records read; nothing was written or committed")
    return 0 if all(error.skipped for error in reading.errors.values()) else ROWS_REFUSED


def _show(unit: str, readings: Iterable[tuple[ParseResult, Any]], settings: Settings) -> None:
    """Each reading comes with the place of each of its rows, such as its line."""
    table, problems, left = [], [], FIRST_ROWS
    for (events, errors, rows, _), places in readings:
        for at in np.flatnonzero(rows < left).tolist():
            table.append((str(places[rows[at]]), *_cells(events, at, settings)))
        for row in sorted(row for row in errors if row < left):
            fate = "skipped" if errors[row].skipped else "refused"
            problems.append(f"{unit} {places[row]} is {fate}: {errors[row].reason}")
        left -= len(places)
    if table:
        show_table(table, (unit, *_FIELDS))
    for problem in problems:
        say(problem)


def _cells(events: InputRows, at: int, settings: Settings) -> tuple[str, ...]:
    return (
        events.users[events.user[at]],
        events.names[int(events.item[at])] or "(erases the user)",
        events.names[int(events.kind[at])],
        f"{type_weights(events.kind[[at]], settings)[0]:g}",
        utc_time(int(events.time[at]), "auto"),
        "" if math.isnan(events.value[at]) else f"{events.value[at]:.15g}",
        events.served.get(at, ""),
    )
