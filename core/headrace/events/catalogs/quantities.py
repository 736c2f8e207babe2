"""Rewrites the numbers and times that filters would misread, such as 12,00 and 15.01.2021."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from headrace.events.cells.numbers import as_number, read_price
from headrace.events.cells.times import as_time, read_time
from headrace.events.cells.values import Ambiguous, settled, shown
from headrace.events.edits import LABEL_NAME
from headrace.settings.events import EventSettings

_NUMBER = re.compile(r"(?!0\d)\s*([-+\u2212$€£]?[\d.,'\s-]+[$€£]?|n/?a|null)?\s*", re.IGNORECASE)
_DATE = re.compile(r"((\w{3}, )?\d\d?[./ ]\w{1,3}[./ ]\d{4}\b.*)?")
_PRICE_NAME = re.compile(r"price\W*$", re.IGNORECASE)
_TIME_NAME = re.compile(
    r"(?i:published|expir|available.?from|(\b|_)date|datum|_at$)|[a-z](At|Date)$"
)
_BOUND_NAME = re.compile(r"expir|available.?from|(sale|special).?price", re.IGNORECASE)
"""These times are read later, by rules that know "never" and whole days."""

Rule = Callable[[Any, str], Any]


def read_quantities(
    records: list[Any], names: dict[str, str], settings: EventSettings
) -> tuple[EventSettings, list[str]]:
    """Returns the settings that the cells settle, and a note on each column with unread cells.

    `names` has the columns to look at, each with the name under which it is stored.
    """
    numbers, times = _by_kind(records, names)
    in_format = cache(lambda choice: settings.model_copy(update={"time_format": choice}))
    kinds: list[tuple[str, dict[str, set[Any]], Rule, Rule]] = [
        ("decimal_mark", numbers, read_price, as_number),
        (
            "time_format",
            times,
            lambda cell, choice: read_time(cell, in_format(choice)),
            lambda cell, choice: as_time(cell, in_format(choice)),
        ),
    ]
    chosen, notes = {}, []
    for setting, columns, read, convert in kinds:
        # Where a cell has two readings, the others of its column or file may rule one out.
        given = getattr(settings, setting)
        own = {n: given == "auto" and settled(setting, cells, read) for n, cells in columns.items()}
        choices = set(filter(None, own.values()))
        chosen[setting] = choices.pop() if len(choices) == 1 else given
        for name, cells in columns.items():
            if columns is numbers or not _BOUND_NAME.search(names[name]):
                notes += _rewrite(records, name, cells, convert, own[name] or chosen[setting])
    return settings.model_copy(update=chosen), notes


def _by_kind(records: list[Any], names: dict[str, str]) -> list[dict[str, set[Any]]]:
    """The distinct cells of each column of numbers, and of each column of times."""
    numbers, times = {}, {}
    for name, stored in names.items():
        if LABEL_NAME.search(stored):
            continue
        cells = {cell for row in records if isinstance(cell := row.get(name), str | int)}
        texts = [cell for cell in cells if isinstance(cell, str)]
        if _TIME_NAME.search(stored) or (any(texts) and all(map(_DATE.fullmatch, texts))):
            times[name] = cells
        elif _PRICE_NAME.search(stored) or all(map(_NUMBER.fullmatch, texts)):
            numbers[name] = {text for text in texts if not text.isdecimal()}
    return [numbers, times]


def _rewrite(records: list[Any], name: str, cells: set[Any], rule: Rule, choice: str) -> list[str]:
    changed, unread, count = {}, {}, 0
    for cell in cells:
        try:
            if (new := rule(cell, choice)) is not cell:
                changed[cell] = new
        except Ambiguous as error:
            unread[cell] = f"{shown(cell)} {error}"
    for record in records if changed or unread else ():
        if isinstance(cell := record.get(name), str | int):
            record[name] = changed.get(cell, cell)
            count += cell in unread
    return [f"{name} is not read in {count:,} rows: {min(unread.values())}"] if count else []
