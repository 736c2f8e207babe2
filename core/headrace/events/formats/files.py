"""Events from a CSV, JSON Lines or Parquet file, gzipped or not."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from sys import intern

import numpy as np
import polars as pl
from xxhash import xxh3_64

from headrace.errors import HeadraceError
from headrace.events.batch import FIRST_ROWS, REFUSALS_KEPT, Events, InputRows, RejectedRow, Skips
from headrace.events.cells.times import NO_TIME
from headrace.events.cells.values import Ambiguous
from headrace.events.columns import place_timeless
from headrace.events.formats.blocks import file_blocks
from headrace.events.formats.text import Block, open_bytes
from headrace.events.identity import WRITTEN_PATTERN
from headrace.settings.events import EventSettings

# Dates that are written as bare numbers would pass for Unix times of 1970.
_DISGUISED_DATES = (
    ("spreadsheet", 36_526 * 10**6, 73_051 * 10**6),
    ("%Y%m%d (or %Y%m%d%H%M%S)", 19_900_101 * 10**6, 21_000_101 * 10**6),
)
_RAW_BYTES_KEPT = 1000


@dataclass(frozen=True, slots=True)
class EventFile:
    """A file's events in the file's order, and what became of its other rows."""

    rows: InputRows
    events: Events
    """The same, split."""
    refused: int
    refusals: list[RejectedRow]
    """The first of those, by line number, with the start of their bytes."""
    skips: Skips
    first_lines: list[int]
    """The line of each event of the first rows."""
    path: Path
    settings: EventSettings

    @property
    def total(self) -> int:
        """The number of accepted and refused rows."""
        return len(self.rows) + self.refused

    def in_time_order(self) -> Events:
        time = self.rows.time
        ordered = (time[:-1] <= time[1:]).all()
        return self.events if ordered else self.rows.take(np.argsort(time, kind="stable")).split()

    def chunks(self, size: int) -> Iterator[tuple[Events, list[RejectedRow]]]:
        """Every refusal, and then the events in time order, at most `size` at a time."""
        order = np.argsort(self.rows.time, kind="stable")
        for refusals in self.all_refusals():
            for start in range(0, len(refusals), size):
                yield self.rows.take(order[:0]).split(), refusals[start : start + size]
        for start in range(0, len(order), size):
            yield self.rows.take(order[start : start + size]).split(), []

    def all_refusals(self) -> Iterator[list[RejectedRow]]:
        """Whole, a block at a time. The file is read again, since they may not fit in memory."""
        with reading(self.path):
            for block in file_blocks(self.path, self.settings) if self.refused else ():
                yield list(_refusals(block))


class _Doubt(HeadraceError):
    def __init__(self, message: str, cause: Ambiguous) -> None:
        super().__init__(message)
        self.cause = cause


def read_events(path: str | Path, settings: EventSettings) -> EventFile:
    """Reads the whole file. A bad row is a refusal; a file that cannot be read is an error."""
    with reading(Path(path)):
        return _read_settling_doubts(Path(path), settings)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Explains whatever keeps the file from being read."""
    if path.exists() and not path.is_file():
        raise HeadraceError(f"{path} is a folder or a pipe; name a file")
    try:
        yield
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise HeadraceError(f"cannot read {path}: {cause}") from None
    except UnicodeError as error:
        raise HeadraceError(f"cannot read {path}: {error}; see --encoding") from None


def _read_settling_doubts(path: Path, settings: EventSettings) -> EventFile:
    """Where a cell has two readings, as 01/02/2024 has, other rows may rule one of them out."""
    try:
        return _read(path, settings)
    except _Doubt as doubt:
        readings = [
            _read_settling_doubts(path, settings.model_copy(update={doubt.cause.setting: choice}))
            for choice in doubt.cause.choices
        ]
        fewer, more = sorted(readings, key=lambda each: each.refused)
        own, others = (
            (refusal.position for some in each.all_refusals() for refusal in some)
            for each in (fewer, more)
        )
        if fewer.refused < more.refused and all(line in others for line in own):  # Both ascend.
            return fewer
        raise


def _read(path: Path, settings: EventSettings) -> EventFile:
    batches, places, refusals, refused, rows = [], [], list[RejectedRow](), 0, 0
    skips, first_lines, names = Skips(), list[int](), dict[int, str]()
    for block in file_blocks(path, settings):
        (events, errors, origins), lines, *_ = block
        for row in sorted(errors):
            if (row_error := errors[row]).doubt:
                raise _Doubt(f"{path}, line {lines[row]}: {row_error.reason}", row_error.doubt)
            if row_error.skipped:
                skips.add(int(lines[row]), row_error.reason)
            else:
                refused += 1
        for refusal in islice(_refusals(block), REFUSALS_KEPT - len(refusals)):
            refusals.append(refusal._replace(raw=refusal.raw[:_RAW_BYTES_KEPT]))
        names |= events.names  # Ids recur from block to block, and are kept once.
        batches.append(replace(events, users=list(map(intern, events.users)), names={}))
        places.append(rows + origins)
        first_lines += [int(lines[row]) for row in origins[places[-1] < FIRST_ROWS]]
        rows += len(lines)
    events = replace(InputRows.join(batches), names=names)
    if settings.time_format == "auto":
        _check_dates_are_not_disguised(path, events)
    if (undated := events.time == NO_TIME).any():
        events = replace(events, undated=undated)
    place_timeless(events, np.concatenate(places), lambda: _content_hash(path), settings)
    if skips and not (len(events) or refusals or settings.preset):
        raise HeadraceError(f"no row of {path} has an item; name its field with --item-column")
    return EventFile(events, events.split(), refused, refusals, skips, first_lines, path, settings)


def _refusals(block: Block) -> Iterator[RejectedRow]:
    for row, row_error in sorted(block.reading.errors.items()):
        if not row_error.skipped:
            yield RejectedRow(
                int(block.lines[row]), block.raw(row), row_error.reason, row_error.user
            )


def _check_dates_are_not_disguised(path: Path, events: InputRows) -> None:
    times = events.time[events.time != NO_TIME]
    if not len(times):
        return
    earliest, latest = times.min(), times.max()
    for time_format, low, high in _DISGUISED_DATES:
        if low <= earliest and latest < high and not _is_export(path):
            raise HeadraceError(
                f"{path} has only Unix times of 1970, which may be dates written as numbers; "
                f"choose with --time-format {time_format} or --time-format seconds"
            )


def _is_export(path: Path) -> bool:
    with open_bytes(path) as file:
        return re.search(WRITTEN_PATTERN.encode(), file.read(1 << 16)) is not None


def _content_hash(path: Path) -> int:
    digest = xxh3_64()
    with open_bytes(path) as file:
        while content := file.read(1 << 20):
            digest.update(content)
    return digest.intdigest()
