"""Events from CSV files, as people save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import RowError, RowErrors
from headrace.events.cells.values import Ambiguous
from headrace.events.fields import (
    REQUIRED,
    Chosen,
    Layout,
    check_time_is_not_missed,
    chosen_fields,
    find_layout,
    is_guess,
    table_layout,
)
from headrace.events.formats.text import Block, as_bytes
from headrace.events.tables import Cells, has_plain_rows, read_table
from headrace.events.vendors import preset_columns
from headrace.settings.events import EventSettings

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_LONGEST_LINE = 100_000


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    padded: bool
    """Spaces around the names show that those around cells are no part of an id."""
    layout: Layout

    def position(self, field: str) -> int | None:
        return self.names.index(self.layout[field][0]) if self.layout.get(field) else None

    def below(self, top: str, blocks: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The text after the header, which is in `top`, and each block's first line number."""
        return chain([(self.line + 1, top.split("\n", self.line)[-1])], blocks)


def find_header(source: str, text: str, settings: EventSettings) -> Header:
    """The line and separator that name the most standard fields."""
    chosen = chosen_fields(settings)
    headers = [_with_layout(header, chosen) for header in header_candidates(text)]
    header = max(headers, key=_likeness)
    if {"user", "item", "fingerprint"} <= set(header.names):
        return header  # Perhaps an export, which is read under any settings.
    if settings.preset and not has_plain_rows(header.names, settings):
        return max(headers, key=lambda each: len(preset_columns(each.names, settings)))
    layout = table_layout(source, header.names, chosen)
    for name in chain(*(names for field, names in layout.items() if not is_guess(field, settings))):
        if header.names.count(name) > 1:
            raise HeadraceError(f"{source} has two columns named {name!r}; rename one")
    check_time_is_not_missed(source, header.names, chosen)
    return header


def header_candidates(text: str) -> list[Header]:
    """Each of the first lines under each separator, with no layout."""
    return [
        _as_header(number, line[:_LONGEST_LINE], separator)
        for number, line in enumerate(text.split("\n", _TITLE_LINES)[:-1], 1)
        for separator in _SEPARATORS
    ]


def _as_header(number: int, line: str, separator: str) -> Header:
    cells = next(csv.reader([line], delimiter=separator))
    names = [cell.strip().strip('"') for cell in cells]
    padded = any(cell != cell.strip() for cell in cells)
    return Header(number, separator, names, padded, {})


def _with_layout(header: Header, chosen: Chosen) -> Header:
    names = header.names
    layout = find_layout(frozenset(names), chosen)
    layout = {field: [name for name in found if name in names] for field, found in layout.items()}
    return header._replace(layout=layout)


def _likeness(header: Header) -> tuple[bool, int, int]:
    """Where no line will do, the widest makes the most useful error message."""
    usable = all(field in header.layout for field in REQUIRED)
    return usable, len(header.layout), sum(map(bool, header.names))


_THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class _Rows(NamedTuple):
    columns: Sequence[Cells]
    starts: Longs
    """Each row's first line, counted from 0 in the block."""
    ends: Longs
    errors: RowErrors


def csv_blocks(
    source: str, blocks: Iterator[tuple[int, str]], settings: EventSettings
) -> Iterator[Block]:
    top = next(blocks)[1]
    header = find_header(source, top, settings)
    for line, text in header.below(top, blocks):
        yield _read_block(source, line, text, header, settings)


def _read_block(
    source: str, line: int, text: str, header: Header, settings: EventSettings
) -> Block:
    lines = cache(lambda: text.split("\n")[:-1])
    rows = _regular_rows(text, header) or _any_rows(lines(), header)
    table = dict(zip(header.names, rows.columns, strict=True))
    reading = read_table(source, table, settings)
    errors = reading.errors
    if settings.decimal_mark == "auto" and (position := header.position("value")) is not None:
        errors |= _doubtful_points(rows.columns[position])

    def raw(row: int) -> bytes:
        return as_bytes("\n".join(lines()[rows.starts[row] : rows.ends[row]]))

    errors |= rows.errors
    return Block(reading, rows.starts + line, raw)


def _doubtful_points(values: Cells) -> RowErrors:
    """Beside a value of 3,5, one of 1.200 may be twelve hundred."""
    distinct = set(values if isinstance(values, list) else values.drop_nulls().unique())
    if any("," in cell for cell in distinct):
        for row, cell in enumerate(values):
            if cell and _THOUSANDS_OR_FRACTION.fullmatch(cell):
                doubt = Ambiguous("decimal_mark", ("point", "comma"))
                return {row: RowError(f"value {cell!r} {doubt}", doubt=doubt)}
    return {}


def _regular_rows(text: str, header: Header) -> _Rows | None:
    """Polars reads a block fast, but only one that is all well formed, a row to a line."""
    separator, names = header.separator, [str(at) for at in range(len(header.names))]
    try:
        content = f"{separator.join(names)}\n{text}".encode()
        if '"' in text and (header.padded or not _has_regular_quotes(text, separator)):
            return None
        frame = pl.read_csv(content, separator=separator, infer_schema=False)
    except (pl.exceptions.PolarsError, UnicodeEncodeError):
        return None
    if header.padded:
        frame = frame.select(pl.all().str.strip_chars())
    frame = frame.with_row_index("line")
    cells = [pl.col(name).fill_null("") for name in names]
    blank = [cell.str.strip_chars() == "" for cell in cells]
    header_again = [cell == name for cell, name in zip(cells, header.names, strict=True)]
    if frame.select((blank[0] | header_again[0]).any()).item():
        frame = frame.filter(~pl.all_horizontal(blank) & ~pl.all_horizontal(header_again))
    lines, *columns = frame.get_columns()
    time = header.position("timestamp")
    if time is not None and columns[time].has_nulls():
        return None  # Polars does not tell an empty cell from a row that is cut short.
    starts = lines.to_numpy().astype(np.int64)
    return _Rows(columns, starts, starts + 1, {})


def _has_regular_quotes(text: str, separator: str) -> bool:
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{separator}]*)'
    return bool(pl.Series([text]).str.contains(rf"\A(?:{cell}[\n{separator}])*\z").item())


def _any_rows(lines: list[str], header: Header) -> _Rows:
    """Reads row by row, so that a stray quote or separator costs only its own line."""
    width, time = len(header.names), header.position("timestamp") or 0
    table: list[list[str]] = []
    starts, ends, errors = [], [], {}
    for start, end, cells in split_rows(lines, header):
        if isinstance(cells, RowError):
            errors[len(table)], cells = cells, []
        elif not any(map(str.strip, cells)) or cells == header.names:
            continue
        elif len(cells) <= time or any(map(str.strip, cells[width:])):
            errors[len(table)] = misshapen(cells, header)
            cells = []
        table.append(cells[:width] + [""] * (width - len(cells)))
        starts.append(start)
        ends.append(end)
    columns = [[row[at] for row in table] for at in range(width)]
    return _Rows(list(map(_packed, columns)), np.array(starts, int), np.array(ends, int), errors)


def misshapen(cells: list[str], header: Header) -> RowError:
    width = len(header.names)
    hint = f"; quote cells that hold {header.separator!r}" if len(cells) > width else ""
    return RowError(f"the row has {len(cells)} of {width} cells{hint}")


def _packed(cells: list[str]) -> Cells:
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return cells
    return pl.Series(cells, dtype=pl.String).replace("", None)


def split_rows(lines: list[str], header: Header) -> Iterator[tuple[int, int, list[str] | RowError]]:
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
            yield start, start + 1, RowError(f"a quote is out of place or a cell too long: {error}")
            start += 1
