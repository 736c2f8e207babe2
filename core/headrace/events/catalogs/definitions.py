"""Fields that are defined by a file's columns, or by conditions on them."""

import re
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from headrace.conditions.columns import Case, CatalogColumn, Content
from headrace.conditions.condition import Context, Work, parse
from headrace.errors import HeadraceError
from headrace.events.catalogs.layouts import GOOGLE_PREFIX
from headrace.events.cells.values import is_absent, read_label
from headrace.events.fields import NameIndex
from headrace.events.presets.base import Record
from headrace.events.records import first_present

# Exports put an apostrophe before what a spreadsheet would take for a formula or a number.
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@]|\d+$)")


class Definitions:
    """The cells of each defined field, by row. A condition gives True, False or None."""

    def __init__(self, names: list[str], records: list[Record]) -> None:
        self._names, self._records = names, records
        self._index = NameIndex(names, GOOGLE_PREFIX)
        self.cells: dict[str, list[Any]] = {}
        self.used: set[str] = set()

    def add_own(self, field: str, text: str) -> None:
        """A site's definition. Every column that it names must be in the file."""
        if column := column_named(text, self._names):
            self.cells[field] = self._column(column)
            return
        try:
            condition = parse(text)
        except HeadraceError as error:
            raise HeadraceError(f"{field}={text} names no column, and {error}") from None
        columns = {name: column_named(name, self._names) for name in condition.names}
        if missing := [*condition.hand, *(name for name in columns if not columns[name])]:
            found = ", ".join(self._names)[:300]
            raise HeadraceError(
                f"{field}={text} needs a column {missing[0]!r} (found: {found}); "
                f"mend it, or leave it out with --column {field}="
            )
        self.cells[field] = self._tested(text, {n: self._column(c) for n, c in columns.items()})

    def add_known(self, field: str, definition: str | tuple[str, ...]) -> None:
        """A layout's definition. It is left out if the file has none of its columns."""
        if isinstance(definition, str):
            found = list(map(self._column, self._index.find(definition)))
            cells = first_present(found) if found else []
        else:
            known = ((text, self._known_columns(text)) for text in definition)
            found = [self._tested(text, columns) for text, columns in known if columns]
            cells = [
                any(row) or (False if False in row else None) for row in zip(*found, strict=True)
            ]
        if found:
            self.cells[field] = cells

    def _known_columns(self, condition: str) -> dict[str, list[Any]]:
        names = parse(condition).names
        found = {name: self._column(each) for name in names for each in self._index.like(name)}
        return found | {name: self.cells[name] for name in names if name in self.cells}

    def _column(self, name: str) -> list[Any]:
        self.used.add(name)
        cells = (record.get(name) for record in self._records)
        return [_FORMULA_GUARD.sub("", c.strip()) if isinstance(c, str) else c for c in cells]

    def _tested(self, text: str, columns: Mapping[str, list[Any]]) -> list[bool | None]:
        size = len(self._records)

        def content(cell: Any) -> Content:
            return () if is_absent(cell) else (cell if isinstance(cell, str) else read_label(cell),)

        @cache
        def column(name: str, case: Case) -> CatalogColumn:
            made, cells = CatalogColumn("", case, size), columns.get(name, [None] * size)
            made.write(range(size), map(content, cells))
            return made

        context = Context(column, {}, int(time.time()), Work())
        holds, fails = (
            np.broadcast_to(parse(each).holds(context), size).tolist()
            for each in (text, f"NOT ({text})")
        )
        return [yes or (False if no else None) for yes, no in zip(holds, fails, strict=True)]


def column_named(text: str, names: list[str]) -> str:
    """The column that a definition names, or "" if it is a condition."""
    text = text.strip().removeprefix('"').removesuffix('"')
    alike = [] if re.search(r"[=<>]", text) else NameIndex(names, GOOGLE_PREFIX).like(text)
    return text if text in names else next(iter(alike), "")
