"""A catalogue's items from a file."""

import re
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from headrace.events.batch import REFUSALS_KEPT, RejectedRow, RowError
from headrace.events.catalogs.columns import (
    CatalogColumns,
    find_shop,
    header_score,
    item_column,
    price_columns,
)
from headrace.events.catalogs.definitions import column_named
from headrace.events.catalogs.feeds import feed_products
from headrace.events.catalogs.variants import whole_records
from headrace.events.cells.numbers import as_number
from headrace.events.cells.values import Invalid, is_absent, read_cell
from headrace.events.edits import BadField, Edit, to_edit
from headrace.events.formats.readers import Records, file_records
from headrace.events.presets.base import Record
from headrace.settings import Settings
from headrace.settings.events import EventSettings

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum)\s*(\(.*\))?:?", re.IGNORECASE)
_WORDS = re.compile(r"(?![A-Z]{3} ?\d)[^\W\d_]")
_TOTALS_ERROR = RowError(
    "this looks like a spreadsheet's row of totals; if it is an item, title it"
)
_ROWS_LOOKED_AT = 1000


class ListingFile(NamedTuple):
    edits: list[Edit]
    lines: list[int]
    """The line of each."""
    refused: int
    refusals: list[RejectedRow]
    """The first of those."""
    notes: list[str]
    """How the file was read."""


def read_listings(path: Path, settings: Settings, item_field: str | None = None) -> ListingFile:
    """Reads the whole file. A bad row is a refusal; a file that cannot be read is an error."""
    own = dict(settings.catalog_columns)
    item_field = item_field or own.get("item")
    own.pop("item", None)
    rows = _filled_rows(path, settings, item_field)
    held = deque(islice(rows, _ROWS_LOOKED_AT))
    top, names = _records(held)
    if not top:
        return _edits(chain(held, rows), settings, item_field, [])
    if shop := find_shop(names):
        item_field = item_field or item_column(path, shop, names, top)
    item_field = item_field and (column_named(item_field, names) or item_field)
    CatalogColumns(names, item_field, shop, own).check_is_catalogue(path, top)
    held += rows
    totals = (
        [f"line {held.pop()[0]} is a row of totals, not an item"]
        if held[-1][1] is _TOTALS_ERROR
        else []
    )
    records, names = _records(held)
    columns = CatalogColumns(names, item_field, shop, own)
    settled = columns.read(path, records, settings)
    rows = _rewritten(held, deque(zip(records, columns.skipped, strict=True)))
    records.clear()  # So that each row is freed as it becomes an edit.
    if shop:
        rows, item_field = whole_records(shop, columns, rows, settled), "item"
    return _edits(rows, settled, item_field, columns.notes() + totals)


def _rewritten(
    held: deque[tuple[int, Record | RowError]], records: deque[tuple[Record, bool]]
) -> Records:
    while held:
        line, row = held.popleft()
        record, is_skipped = (row, False) if isinstance(row, RowError) else records.popleft()
        if not is_skipped:
            yield line, record


def _filled_rows(path: Path, settings: EventSettings, item_field: str | None) -> Records:
    feed = partial(feed_products, path, encoding=settings.encoding)
    last = None
    for line, row in file_records(path, settings, partial(header_score, item_field), feed):
        last = row = last if last and row == last else row  # A repeat takes no more memory.
        if isinstance(row, RowError):
            yield line, row
        elif filled := [cell for cell in row.values() if not _is_blank(cell)]:
            yield line, _TOTALS_ERROR if _is_totals(filled) else row


def _records(rows: Iterable[tuple[int, Record | RowError]]) -> tuple[list[Record], list[str]]:
    """The rows that could be read, and all their names."""
    records = [row for _, row in rows if not isinstance(row, RowError)]
    return records, list(dict.fromkeys(chain.from_iterable(records)))


def _is_blank(cell: Any) -> bool:
    """Empty, or part of the line that Markdown and database shells draw under a header."""
    return is_absent(cell) or (isinstance(cell, str) and "--" in cell and not cell.strip("-:+ "))


def _is_totals(cells: list[Any]) -> bool:
    """The first cell is a word such as "Total", and no later cell begins with a word."""
    first, *rest = cells
    is_word = isinstance(first, str) and _TOTAL.fullmatch(first.strip())
    return bool(is_word) and not any(_WORDS.match(str(cell).strip()) for cell in rest)


def _edits(
    rows: Records, settings: EventSettings, item_field: str | None, notes: list[str]
) -> ListingFile:
    edits, lines, refused, refusals = [], [], 0, []
    latest: dict[str, Edit] = {}
    for line, row in rows:
        edit = row if isinstance(row, RowError) else _edit(row, settings, item_field)
        if isinstance(edit, RowError):
            refused += 1
            if refused <= REFUSALS_KEPT:
                refusals.append(RejectedRow(line, b"", edit.reason))
            continue
        if (earlier := latest.get(edit.item)) != edit:
            latest[edit.item] = _continued(earlier, edit) if earlier else edit
        edits.append(latest[edit.item])
        lines.append(line)
    return ListingFile(edits, lines, refused, sorted(refusals), notes)


def _edit(row: Record, settings: EventSettings, item_field: str | None) -> Edit | RowError:
    try:
        names = price_columns(tuple(row))
        prices = {
            name: read_cell(name, row[name], as_number, settings.decimal_mark) for name in names
        }
        return to_edit({**row, **prices}, settings, item_field)
    except (BadField, Invalid) as error:
        return RowError(str(error))


def _continued(earlier: Edit, edit: Edit) -> Edit:
    """Within one file, the empty cells of an item's later row clear nothing."""
    fields = {name: value for name, value in edit.fields.items() if value not in ("", (), None)}
    attributes = {name: value for name, value in edit.attributes.items() if value is not None}
    return Edit(edit.item, earlier.fields | fields, earlier.attributes | attributes)
