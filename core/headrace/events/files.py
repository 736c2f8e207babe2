"""Events from a CSV, JSON Lines or Parquet file, gzipped or not."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from xxhash import xxh3_64

from headrace.errors import HeadraceError
from headrace.events.batch import Events, Refusal
from headrace.events.blocks import open_bytes
from headrace.events.formats import file_blocks
from headrace.events.identity import WRITTEN_PATTERN
from headrace.events.skips import FIRST_ROWS, Skips
from headrace.events.timeless import place_timeless
from headrace.events.times import NO_TIME
from headrace.events.types import respell
from headrace.events.values import Ambiguous
from headrace.settings.events import EventSettings

# Dates that are written as bare numbers would pass for Unix times of 1970.
_DISGUISED_DATES = (
    ("spreadsheet", 36_526 * 10**6, 73_051 * 10**6),
    ("%Y%m%d (or %Y%m%d%H%M%S)", 19_900_101 * 10**6, 21_000_101 * 10**6),
)


@dataclass(frozen=True, slots=True)
class EventFile:
    """A file's events in the file's order, and its refused rows by line number."""

    events: Events
    refusals: list[Refusal]
    skips: Skips
    first_lines: list[int]
    """The line of each event of the first rows."""

    @property
    def refused(self) -> int:
        return len(self.refusals)

    @property
    def total(self) -> int:
        """The number of events and refused rows."""
        return len(self.events) + len(self.refusals)

    def in_time_order(self) -> Events:
        time = self.events.time
        ordered = (time[:-1] <= time[1:]).all()
        return self.events if ordered else self.events.take(np.argsort(time, kind="stable"))

    def chunks(self, size: int) -> Iterator[tuple[Events, list[Refusal]]]:
        """The events in time order, `size` at a time. The refusals come with the first chunk."""
        order = np.argsort(self.events.time, kind="stable")
        for start in range(0, max(len(order), bool(self.refusals)), size):
            yield self.events.take(order[start : start + size]), [] if start else self.refusals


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
        first, second = ({refusal.position for refusal in each.refusals} for each in readings)
        if first < second or second < first:
            return readings[second < first]
        raise


def _read(path: Path, settings: EventSettings) -> EventFile:
    batches, places, refusals, rows = [], [], [], 0
    skips, first_lines = Skips(), list[int]()
    for (events, faults, origins), lines, raw in file_blocks(path, settings):
        for row, fault in sorted(faults.items()):
            if fault.doubt:
                raise _Doubt(f"{path}, line {lines[row]}: {fault.reason}", fault.doubt)
            if fault.skipped:
                skips.add(int(lines[row]), fault.reason)
            else:
                refusals.append(Refusal(int(lines[row]), raw(row), fault.reason, fault.user))
        batches.append(events)
        places.append(rows + origins)
        first_lines += [int(lines[row]) for row in origins[places[-1] < FIRST_ROWS]]
        rows += len(lines)
    events = Events.join(batches)
    if settings.time_format == "auto":
        _check_dates_are_not_disguised(path, events)
    if (undated := events.time == NO_TIME).any():
        events = replace(events, undated=undated)
    place_timeless(events, np.concatenate(places), lambda: _content_hash(path))
    respell(events, settings)
    if skips and not (len(events) or refusals or settings.preset):
        raise HeadraceError(f"no row of {path} has an item; name its field with --item-column")
    return EventFile(events, refusals, skips, first_lines)


def _check_dates_are_not_disguised(path: Path, events: Events) -> None:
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
