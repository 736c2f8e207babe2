"""Events from CSV files, as people save them."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from headrace.errors import HeadraceError
from headrace.events.blocks import Block, as_bytes
from headrace.events.columns import Fault, Faults
from headrace.events.fields import (
    REQUIRED,
    check_time_is_not_missed,
    chosen_fields,
    find_layout,
    table_layout,
)
from headrace.events.tables import Cells, read_table
from headrace.settings.events import EventSettings

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [cell.strip().strip('"') for cell in self.cells]

    @property
    def padded(self) -> bool:
        """Spaces around names show that those around cells are layout, and no part of an id."""
        return any(cell != cell.strip() for cell in self.cells)


class _Rows(NamedTuple):
    columns: Sequence[Cells]
    starts: Sequence[int]
    """Each row's first line, counted from 0 in the block."""
    ends: Sequence[int]
    faults: Faults


def csv_blocks(
    source: str, blocks: Iterator[tuple[int, str]], settings: EventSettings
) -> Iterator[Block]:
    top = next(blocks)[1]
    header = _find_header(source, top.split("\n", _TITLE_LINES)[:-1], settings)
    body = top.split("\n", header.line)[-1]
    for line, text in chain([(header.line + 1, body)], blocks):
        yield _read_block(source, line, text, header, settings)


def _find_header(source: str, lines: Iterable[str], settings: EventSettings) -> _Header:
    """The first line that, split at some separator, names a user and an item column."""
    chosen = chosen_fields(settings)
    headers = [
        _Header(number, separator, next(csv.reader([line[:100_000]], delimiter=separator)))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
    ]

    def likeness(header: _Header) -> tuple[int, int]:
        layout = find_layout(frozenset(header.names), chosen)
        found = sum(role in layout for role in REQUIRED)
        return found, 0 if found == len(REQUIRED) else sum(map(bool, header.names))

    for header in headers:
        if {"user", "item", "fingerprint"} <= set(header.names):
            return header  # Perhaps an export, which any settings read.
    header = max(headers, key=likeness)
    for name in chain(*table_layout(source, header.names, chosen).values()):
        if header.names.count(name) > 1:
            raise HeadraceError(f"{source} has two columns named {name!r}; rename one")
    check_time_is_not_missed(source, header.names, chosen)
    return header


def _read_block(
    source: str, line: int, text: str, header: _Header, settings: EventSettings
) -> Block:
    lines = cache(lambda: text.split("\n")[:-1])
    rows = _regular_rows(text, header) or _any_rows(lines(), header)
    events, faults = read_table(
        source, dict(zip(header.names, rows.columns, strict=True)), settings
    )
    return Block(
        events,
        faults | rows.faults,
        (pl.Series(rows.starts, dtype=pl.Int64) + line).to_numpy(),
        lambda row: as_bytes("\n".join(lines()[rows.starts[row] : rows.ends[row]])),
    )


def _regular_rows(text: str, header: _Header) -> _Rows | None:
    """Polars reads a block fast, but only one that is all well formed, a row to a line."""
    if header.padded and '"' in text:
        return None
    names = [str(position) for position in range(len(header.cells))]
    try:
        content = f"{header.separator.join(names)}\n{text}".encode()
        frame = pl.read_csv(content, separator=header.separator, infer_schema=False)
    except (pl.exceptions.PolarsError, UnicodeEncodeError):
        return None
    if len(frame) != text.count("\n"):
        return None
    if header.padded:
        frame = frame.select(pl.all().str.strip_chars())
    cells = [pl.col(name).fill_null("") for name in names]
    blank = pl.all_horizontal(~cell.str.contains(r"\S") for cell in cells)
    again = pl.all_horizontal(cell == name for cell, name in zip(cells, header.names, strict=True))
    *columns, starts = frame.with_columns(line=pl.int_range(pl.len())).filter(~blank & ~again)
    return _Rows(columns, starts, starts + 1, {})


def _any_rows(lines: list[str], header: _Header) -> _Rows:
    """Reads row by row, so that a stray quote or separator costs only its own line."""
    width, names = len(header.cells), header.names
    table: list[list[Any]] = []
    starts, ends, faults = [], [], {}
    for start, end, cells in _split(lines, header):
        if isinstance(cells, Fault):
            faults[len(table)], cells = cells, []
        elif not any(map(str.strip, cells)) or cells == names:
            continue
        elif any(map(str.strip, cells[width:])):
            reason = f"the row has {len(cells)} cells and the header {width}"
            faults[len(table)] = Fault(f"{reason}; quote cells that hold {header.separator!r}")
            cells = []
        table.append(cells[:width] + [""] * (width - len(cells)))
        starts.append(start)
        ends.append(end)
    return _Rows([[row[at] for row in table] for at in range(width)], starts, ends, faults)


def _split(lines: list[str], header: _Header) -> Iterator[tuple[int, int, list[str] | Fault]]:
    start, padded = 0, header.padded
    while start < len(lines):
        first = start
        rest = (lines[at].rstrip(" " * padded) + "\n" for at in range(first, len(lines)))
        reader = csv.reader(rest, delimiter=header.separator, strict=True, skipinitialspace=padded)
        try:
            for cells in reader:
                end = first + reader.line_num
                yield start, end, [cell.strip() for cell in cells] if padded else cells
                start = end
        except csv.Error as error:
            yield start, start + 1, Fault(f"a quote is out of place or a cell too long: {error}")
            start += 1
