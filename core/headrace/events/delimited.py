"""Events from CSV files, as people save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.events.blocks import Block, as_bytes
from headrace.events.faults import Fault, Faults
from headrace.events.header import Header, find_header
from headrace.events.tables import Cells, read_table
from headrace.events.values import Ambiguous
from headrace.settings.events import EventSettings

_THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class _Rows(NamedTuple):
    columns: Sequence[Cells]
    starts: Longs
    """Each row's first line, counted from 0 in the block."""
    ends: Longs
    faults: Faults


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
    faults = reading.faults
    if settings.decimal_mark == "auto" and (position := header.position("value")) is not None:
        faults |= _doubtful_points(rows.columns[position])

    def raw(row: int) -> bytes:
        return as_bytes("\n".join(lines()[rows.starts[row] : rows.ends[row]]))

    faults |= rows.faults
    return Block(reading, rows.starts + line, raw)


def _doubtful_points(values: Cells) -> Faults:
    """Beside a value of 3,5, one of 1.200 may be twelve hundred."""
    distinct = set(values if isinstance(values, list) else values.drop_nulls().unique())
    if any("," in cell for cell in distinct):
        for row, cell in enumerate(values):
            if cell and _THOUSANDS_OR_FRACTION.fullmatch(cell):
                doubt = Ambiguous("decimal_mark", ("point", "comma"))
                return {row: Fault(f"value {cell!r} {doubt}", doubt=doubt)}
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
    starts, ends, faults = [], [], {}
    for start, end, cells in split_rows(lines, header):
        if isinstance(cells, Fault):
            faults[len(table)], cells = cells, []
        elif not any(map(str.strip, cells)) or cells == header.names:
            continue
        elif len(cells) <= time or any(map(str.strip, cells[width:])):
            faults[len(table)] = misshapen(cells, header)
            cells = []
        table.append(cells[:width] + [""] * (width - len(cells)))
        starts.append(start)
        ends.append(end)
    columns = [[row[at] for row in table] for at in range(width)]
    return _Rows(list(map(_packed, columns)), np.array(starts, int), np.array(ends, int), faults)


def misshapen(cells: list[str], header: Header) -> Fault:
    width = len(header.names)
    hint = f"; quote cells that hold {header.separator!r}" if len(cells) > width else ""
    return Fault(f"the row has {len(cells)} of {width} cells{hint}")


def _packed(cells: list[str]) -> Cells:
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return cells
    return pl.Series(cells, dtype=pl.String).replace("", None)


def split_rows(lines: list[str], header: Header) -> Iterator[tuple[int, int, list[str] | Fault]]:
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
