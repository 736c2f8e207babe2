"""Finds a CSV file's header and separator, below any title."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.events.fields import (
    REQUIRED,
    Chosen,
    Layout,
    check_time_is_not_missed,
    chosen_fields,
    find_layout,
    table_layout,
)
from headrace.events.presets.columns import preset_columns
from headrace.events.tables import has_plain_rows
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

    def position(self, role: str) -> int | None:
        return self.names.index(self.layout[role][0]) if self.layout.get(role) else None

    def below(self, top: str, blocks: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The text after the header, which is in `top`, and each block's first line number."""
        return chain([(self.line + 1, top.split("\n", self.line)[-1])], blocks)


def find_header(source: str, text: str, settings: EventSettings) -> Header:
    """The line and separator that name the most roles."""
    chosen = chosen_fields(settings)
    headers = [_with_layout(header, chosen) for header in header_candidates(text)]
    header = max(headers, key=_likeness)
    if {"user", "item", "fingerprint"} <= set(header.names):
        return header  # Perhaps an export, which is read under any settings.
    if settings.preset and not has_plain_rows(header.names, settings):
        return max(headers, key=lambda each: len(preset_columns(each.names, settings)))
    for name in chain(*table_layout(source, header.names, chosen).values()):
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
    layout = {role: [name for name in found if name in names] for role, found in layout.items()}
    return header._replace(layout=layout)


def _likeness(header: Header) -> tuple[bool, int, int]:
    """Where no line will do, the widest makes the most useful error message."""
    usable = all(role in header.layout for role in REQUIRED)
    return usable, len(header.layout), sum(map(bool, header.names))
