"""A catalogue's records from a CSV, JSON Lines or Parquet file, gzipped or not."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from headrace.errors import HeadraceError
from headrace.events.batch import REFUSALS_KEPT, RejectedRow, RowError
from headrace.events.catalog import BadField, Edit, listing_fields, to_edit
from headrace.events.cells.values import is_absent
from headrace.events.fields import advice
from headrace.events.formats.delimited import Header, header_candidates, misshapen, split_rows
from headrace.events.formats.files import reading
from headrace.events.formats.parsing import parse_records
from headrace.events.formats.readers import check_rows, read_chunks
from headrace.events.formats.text import text_blocks
from headrace.events.presets.base import Record
from headrace.settings.events import EventSettings

_TOTALS = re.compile(r"(grand |sub)?total:?(\n[\s\d.,$€£%-]*)?", re.IGNORECASE)
"""The word and nothing but numbers after it, with a cell to a line."""
_TOTALS_ERROR = RowError(
    "this looks like a spreadsheet's row of totals; if it is an item, title it"
)

_Rows = Iterator[tuple[int, Record | RowError]]


class ListingFile(NamedTuple):
    edits: list[Edit]
    lines: list[int]
    """The line of each."""
    refused: int
    refusals: list[RejectedRow]
    """The first of those."""


def read_listings(
    path: Path, settings: EventSettings, item_field: str | None = None
) -> ListingFile:
    """Reads the whole file. A bad row is a refusal; a file that cannot be read is an error."""
    edits, lines, refused, refusals = [], [], 0, []
    latest: dict[str, Edit] = {}
    with reading(path):
        for count, (line, row) in enumerate(_rows(path, settings, item_field), 1):
            check_rows(path, count)
            edit = row if isinstance(row, RowError) else _edit(row, settings, item_field)
            if isinstance(edit, RowError):
                refused += 1
                if refused <= REFUSALS_KEPT:
                    refusals.append(RejectedRow(line, b"", edit.reason))
            elif edit:
                if latest.get(edit.item) != edit:  # A repeated row takes no more memory.
                    latest[edit.item] = edit
                edits.append(latest[edit.item])
                lines.append(line)
    return ListingFile(edits, lines, refused, refusals)


def _edit(row: Record, settings: EventSettings, item_field: str | None) -> Edit | RowError | None:
    try:
        return None if all(map(is_absent, row.values())) else to_edit(row, settings, item_field)
    except BadField as error:
        return RowError(str(error))


def _rows(path: Path, settings: EventSettings, item_field: str | None) -> _Rows:
    if (chunks := read_chunks(path, settings)) is None:
        yield from _csv_rows(path, text_blocks(path, settings.encoding), item_field)
    for chunk in chunks or ():
        if isinstance(frame := chunk.content, pl.DataFrame):
            _check_columns(path, frame.columns, item_field)
            yield from zip(chunk.lines, frame.iter_rows(named=True), strict=True)
        else:
            payloads, lines = chunk.payloads()
            records, errors = parse_records(payloads)
            yield from ((line, errors.get(at) or records[at]) for at, line in enumerate(lines))


def _csv_rows(path: Path, blocks: Iterator[tuple[int, str]], item_field: str | None) -> _Rows:
    def likeness(header: Header) -> tuple[bool, int, int]:
        fields = set(listing_fields(tuple(header.names), item_field).values()) - {None}
        return "item" in fields, len(fields), sum(map(bool, header.names))

    top = next(blocks)[1]
    header = max(header_candidates(top), key=likeness)
    names, width = header.names, len(header.names)
    _check_columns(path, names, item_field)
    for first, text in header.below(top, blocks):
        for start, _, cells in split_rows(text.split("\n")[:-1], header):
            if isinstance(cells, RowError):
                yield first + start, cells
            elif cells == names or not any(map(str.strip, cells)):
                continue
            elif any(names[len(cells) :]) or any(map(str.strip, cells[width:])):
                yield first + start, misshapen(cells, header)
            elif _TOTALS.fullmatch("\n".join(cells).strip()):
                yield first + start, _TOTALS_ERROR
            else:
                yield first + start, dict(zip(names, cells, strict=False))


def _check_columns(path: Path, names: list[str], item_field: str | None) -> None:
    if "item" not in listing_fields(tuple(names), item_field).values():
        raise HeadraceError(f"{path} has no item column {advice('item', names, vendors=False)}")
    for name in names:
        if name and names.count(name) > 1:
            raise HeadraceError(f"{path} has two columns named {name!r}; rename one")
