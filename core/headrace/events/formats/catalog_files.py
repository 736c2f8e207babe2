"""A catalogue's records from a CSV, JSON Lines or Parquet file, gzipped or not."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.events.batch import REFUSALS_KEPT, RejectedRow, RowError
from headrace.events.catalog import BadField, Edit, listing_roles, to_edit
from headrace.events.cells.values import is_absent
from headrace.events.fields import advice
from headrace.events.formats.containers import (
    TextBlocks,
    check_rows,
    json_lines,
    parquet_frames,
    sniff,
)
from headrace.events.formats.delimited import Header, header_candidates, misshapen, split_rows
from headrace.events.formats.files import reading
from headrace.events.formats.json_files import array_values
from headrace.events.formats.parsing import parse_records
from headrace.events.presets.base import Record
from headrace.settings.events import EventSettings

_PARQUET_ROWS = 20_000
_TOTALS = re.compile(r"(grand |sub)?total:?(\n[\s\d.,$€£%-]*)?", re.IGNORECASE)
"""The word and nothing but numbers after it, with a cell to a line."""
_TOTALS_FAULT = RowError(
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
    form, blocks = sniff(path, settings)
    if form == "parquet":
        for start, frame in parquet_frames(path, _PARQUET_ROWS):
            _check_columns(path, frame.columns, item_field)
            yield from enumerate(frame.iter_rows(named=True), start + 1)
    elif form == "json":
        for payloads, numbers in array_values(path, settings.encoding):
            yield from _parsed(payloads, numbers)
    elif form == "json lines":
        for first, text in blocks:
            yield from _parsed(*json_lines(first, text))
    else:
        yield from _csv_rows(path, blocks, item_field)


def _parsed(payloads: list[bytes], lines: Sequence[int]) -> _Rows:
    records, faults = parse_records(payloads)
    return ((line, faults.get(at) or records[at]) for at, line in enumerate(lines))


def _csv_rows(path: Path, blocks: TextBlocks, item_field: str | None) -> _Rows:
    def likeness(header: Header) -> tuple[bool, int, int]:
        roles = set(listing_roles(tuple(header.names), item_field).values()) - {None}
        return "item" in roles, len(roles), sum(map(bool, header.names))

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
                yield first + start, _TOTALS_FAULT
            else:
                yield first + start, dict(zip(names, cells, strict=False))


def _check_columns(path: Path, names: list[str], item_field: str | None) -> None:
    if "item" not in listing_roles(tuple(names), item_field).values():
        raise HeadraceError(f"{path} has no item column {advice('item', names, vendors=False)}")
    for name in names:
        if name and names.count(name) > 1:
            raise HeadraceError(f"{path} has two columns named {name!r}; rename one")
