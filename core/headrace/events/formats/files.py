"""Events from a file, however large."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from shlex import quote

import numpy as np

from headrace.arrays import Ints, Longs
from headrace.errors import HeadraceError
from headrace.events.batch import (
    ANONYMOUS,
    FIRST_ROWS,
    NO_ROWS,
    REFUSALS_KEPT,
    Dropped,
    Events,
    InputRows,
    RejectedRow,
    Skips,
)
from headrace.events.cells.times import NO_TIME
from headrace.events.cells.values import CHOICES
from headrace.events.columns import place_timeless
from headrace.events.fields import Layout
from headrace.events.formats.blocks import Block, BlockReader
from headrace.events.formats.readers import reading
from headrace.events.formats.sources import Source, find_sources
from headrace.events.formats.spill import SHARDS, Spill
from headrace.events.identity import WRITTEN_PATTERN, OrderLines, by_place
from headrace.events.survey import check_ids, outsized_users
from headrace.events.vocabulary import Vocabulary
from headrace.kernels.jit import kernel
from headrace.kernels.threads import ahead
from headrace.settings.events import EventSettings

BATCH_EVENTS = 1_000_000
_BATCHES_HELD = 4
"""A file with at most this many batches stays in memory."""
# Dates that are written as bare numbers would pass for Unix times of 1970.
_NUMERIC_DATES = (
    ("spreadsheet", 36_526 * 10**6, 73_051 * 10**6),
    ("%Y%m%d (or %Y%m%d%H%M%S)", 19_900_101 * 10**6, 21_000_101 * 10**6),
)
_RAW_BYTES_KEPT = 1000


@dataclass
class EventFile:
    """A file's events, and what became of its other rows. Full batches wait on disk."""

    sources: list[Source]
    settings: EventSettings
    accepted: int = 0
    refused: int = 0
    refusals: list[RejectedRow] = field(default_factory=list)
    """The first of those, by line number, with the start of their bytes."""
    skips: Skips = field(default_factory=Skips)
    top: list[Block] = field(default_factory=list)
    """The blocks that hold the first rows, for a dry run."""
    columns: Layout = field(default_factory=dict)
    outsized: Counter[str] = field(default_factory=Counter)
    undated: int = 0
    dropped: Dropped = field(default_factory=dict)
    padded: str | None = None
    """An id with spaces around it, which looks like the id without them but is another."""
    unknown_statuses: set[tuple[str, str]] = field(default_factory=set)
    """Of purchases that were kept, each with its column."""
    _held: list[InputRows] = field(default_factory=lambda: [NO_ROWS])
    _names: dict[int, str] = field(default_factory=dict)
    """The text behind the keys of every batch, and of refused rows too."""
    _spill: Spill | None = None
    """Sharded by user."""
    _links_and_forgets: list[InputRows] = field(default_factory=list)
    _some_times: list[Longs] = field(default_factory=list)

    @property
    def total(self) -> int:
        """The number of accepted and refused rows."""
        return self.accepted + self.refused

    def warnings(self) -> Iterator[str]:
        if self.undated and "timestamp" in self.columns:
            yield f"has no time in {self.undated:,} of its rows, so those are dated now"
        if statuses := sorted(self.unknown_statuses)[:10]:
            flag = quote("=".join(statuses[0]))
            yield (
                f"has purchases whose status is {', '.join(repr(each) for _, each in statuses)}; "
                f"to leave some out, list their statuses, as in --cancelled-column {flag}"
            )
        for name, (count, reason) in self.dropped.items():
            yield f"has a {name} that is left out in {count:,} of its rows: {reason}"
        if self.padded:
            yield f"has ids with spaces around them, such as {self.padded!r}; they are kept so"

    @cached_property
    def rows(self) -> InputRows:
        """All at once, in the file's order."""
        whole = InputRows.join(list(self.batches())) if self._spill else self._held[0]
        return whole.with_own_names()

    @cached_property
    def events(self) -> Events:
        return self.rows.split()

    def batches(self) -> Iterator[InputRows]:
        """In the file's order. Here and in other batches, `names` may hold more than their own."""
        return self._spill.batches() if self._spill else iter(self._held)

    def in_time_order(self) -> Events:
        return _by_time(self.rows).split()

    def links_and_forgets(self) -> Events:
        return _by_time(InputRows.join(self._links_and_forgets)).split()

    def sorted_batches(self) -> Iterator[Events]:
        """Each has some users' whole histories, in time order. Links and erasures come first."""
        if self._spill:
            yield self.links_and_forgets()
        shards = self._spill.shards(BATCH_EVENTS // 2) if self._spill else self._held
        for rows in shards:
            is_sorted = _each_in_time_order(rows.user, rows.time, len(rows.users))
            yield (rows if is_sorted else _by_time(rows)).split()

    def timeline(self) -> Iterator[InputRows]:
        """All rows in time order, a batch at a time."""
        if not self._spill:
            yield _by_time(self._held[0])
            return
        times, by_time = np.sort(np.concatenate(self._some_times)), Spill(self._names)
        bounds = times[np.arange(1, SHARDS) * len(times) // SHARDS]
        for batch in self.batches():
            by_time.add(batch, bounds.searchsorted(batch.time).astype(np.uint8))
        yield from map(_by_time, by_time.shards(BATCH_EVENTS // 2))

    def chunks(self, size: int) -> Iterator[tuple[Events, list[RejectedRow]]]:
        """Every refusal, and then the events in time order, at most `size` at a time."""
        for refusals in self.all_refusals():
            for start in range(0, len(refusals), size):
                yield NO_ROWS.split(), refusals[start : start + size]
        for rows in self.timeline():
            for start in range(0, len(rows), size):
                yield rows.take(np.arange(start, min(start + size, len(rows)))).split(), []

    def all_refusals(self) -> Iterator[list[RejectedRow]]:
        """Every refusal in full. The file is read again, since they may not fit in memory."""
        blocks = _blocks(self.sources if self.refused else [], self.settings, Vocabulary())
        return (list(_refusals(block)) for _, block in blocks)

    def add(self, events: InputRows) -> None:
        if sum(map(len, self._held)) >= BATCH_EVENTS * (1 if self._spill else _BATCHES_HELD):
            self._spill = self._spill or Spill(self._names)
            self._end_batch()
        self.accepted += len(events)
        if events.names is not self._names:
            self._names |= events.names
        self._held.append(replace(events, names={}))

    def end(self) -> None:
        self._end_batch()
        self._note_padding(self._names.values())

    def _end_batch(self) -> None:
        batch = replace(InputRows.join(self._held), names=self._names)
        self._held = [] if self._spill else [batch]
        if "id" in self.columns and self.settings.id_field is None:
            check_ids(self.sources[0].name, batch, self.columns)
        self.outsized.update(outsized_users(batch.users, np.bincount(batch.user)))
        self._note_padding(batch.users)
        events = batch.split()
        self._links_and_forgets += events.links, events.forgets
        if self._spill:
            hashes = np.fromiter(map(hash, batch.users), np.int64, len(batch.users))
            self._spill.add(batch, hashes.astype(np.uint8)[batch.user])
            self._some_times.append(batch.time[:: BATCH_EVENTS // 4096 + 1].copy())

    def _note_padding(self, ids: Iterable[str]) -> None:
        self.padded = next((each for each in ids if each != each.strip()), self.padded)


def _by_time(rows: InputRows) -> InputRows:
    ordered = (rows.time[:-1] <= rows.time[1:]).all()
    return rows if ordered else rows.pick(np.argsort(rows.time, kind="stable"))


@kernel
def _each_in_time_order(user: Ints, time: Longs, users: int) -> bool:
    last = np.full(users, NO_TIME)
    for row in range(len(user)):
        if time[row] < last[user[row]]:
            return False
        last[user[row]] = time[row]
    return True


class _AmbiguousFile(HeadraceError):
    def __init__(self, message: str, setting: str) -> None:
        super().__init__(message)
        self.setting = setting


def read_events(path: str | Path, settings: EventSettings) -> EventFile:
    """Reads the whole file. A bad row is a refusal; a file that cannot be read is an error."""
    with reading(path):
        return _read_resolving(find_sources(Path(path)), settings)


def _read_resolving(sources: list[Source], settings: EventSettings) -> EventFile:
    """Where a cell has two readings, as 01/02/2024 has, other rows may rule one of them out."""
    try:
        return _read(sources, settings)
    except _AmbiguousFile as error:
        changes = [{error.setting: choice} for choice in CHOICES[error.setting]]
        readings = [_read_resolving(sources, settings.model_copy(update=c)) for c in changes]
        fewer, more = sorted(readings, key=lambda each: each.refused)
        own, others = (
            (refusal.position for some in each.all_refusals() for refusal in some)
            for each in (fewer, more)
        )
        # Both give their lines in rising order, so `in` can search on from where it stopped.
        if fewer.refused < more.refused and all(line in others for line in own):
            return fewer
        raise


def _read(sources: list[Source], settings: EventSettings) -> EventFile:
    vocabulary = Vocabulary()
    file = EventFile(sources, settings, _names=vocabulary.names)
    for source, own in groupby(ahead(_blocks(sources, settings, vocabulary)), lambda pair: pair[0]):
        with reading(source.name):
            _read_source(source, (block for _, block in own), file)
    file.end()
    if file.skips.by_type.keys() - {ANONYMOUS} and not (file.total or settings.preset):
        raise HeadraceError(
            f"no row of {sources[-1].name} has an item; name its field with --item-column"
        )
    return file


def _blocks(
    sources: list[Source], settings: EventSettings, vocabulary: Vocabulary
) -> Iterator[tuple[Source, Block]]:
    for source in sources:
        with reading(source.name):
            yield from ((source, block) for block in BlockReader(source, settings, vocabulary))


def _read_source(source: Source, blocks: Iterator[Block], file: EventFile) -> None:
    rows, extremes, order_lines = 0, list[int](), OrderLines()
    part = f" (in {source.name})" if len(file.sources) > 1 else ""
    for block in blocks:
        (events, errors, origins, dropped), lines, *_ = block
        for name, (count, reason) in dropped.items():
            earlier, reason = file.dropped.get(name, (0, reason))
            file.dropped[name] = earlier + count, reason
        for row in sorted(errors):
            if (error := errors[row]).ambiguous:
                raise _AmbiguousFile(
                    f"{source.name}, line {lines[row]}: {error.reason}", error.ambiguous
                )
            if error.skipped:
                file.skips.add(int(lines[row]), error.reason)
            else:
                file.refused += 1
        for line, raw, reason, user in islice(_refusals(block), REFUSALS_KEPT - len(file.refusals)):
            file.refusals.append(RejectedRow(line, raw[:_RAW_BYTES_KEPT], reason + part, user))
        if source is file.sources[0] and rows < FIRST_ROWS:
            file.top.append(block)
        undated = events.time == NO_TIME
        file.undated += int(undated.sum())
        if len(times := events.time[~undated]):
            extremes += times.min(), times.max()
        place_timeless(events, rows + origins, lambda: source.content_hash)
        order_lines.separate(events)
        if block.dated_by_order is not None and events.stated is not None:
            former = np.zeros(len(events), np.uint64)
            source_hash = np.uint64(source.content_hash)
            by_place(former, events.item, events.stated, source_hash, rows + origins)
            events = replace(events, former=former * block.dated_by_order[origins])
        file.columns |= block.columns
        file.unknown_statuses |= block.unknown_statuses
        undated_rows = undated if undated.any() else None
        file.add(replace(events, undated=undated_rows, order_line=None, stated=None))
        rows += len(lines)
    if extremes and file.settings.time_format == "auto":
        _check_times_are_not_numeric_dates(source, min(extremes), max(extremes))


def _refusals(block: Block) -> Iterator[RejectedRow]:
    return block.reading.refusals(block.raw, block.lines)


def _check_times_are_not_numeric_dates(source: Source, earliest: int, latest: int) -> None:
    for time_format, low, high in _NUMERIC_DATES:
        if low <= earliest and latest < high and not _is_export(source):
            raise HeadraceError(
                f"{source.name} has only Unix times of 1970, which may be dates written as "
                f"numbers; choose with --time-format {time_format} or --time-format seconds"
            )


def _is_export(source: Source) -> bool:
    with source.open() as file:
        return re.search(WRITTEN_PATTERN.encode(), file.read(1 << 16)) is not None
