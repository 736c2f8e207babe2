"""Rewrites the numbers and times that filters would misread, such as 12,00 and 15.01.2021."""

import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

from headrace.data.catalog import quantity
from headrace.events.cells.numbers import as_number, read_price
from headrace.events.cells.times import as_time, is_plain_time, read_time
from headrace.events.cells.values import NO_VALUE, Ambiguous, settled, shown
from headrace.events.edits import LABEL_NAME
from headrace.settings.events import EventSettings

_NUMBER = re.compile(r"(?!0\d)\s*([-+\u2212$€£]?[\d.,'\s-]+[$€£]?|n/?a|null)?\s*", re.IGNORECASE)
_DATE = re.compile(r"((\w{3}, )?\d\d?[./ ]\w{1,3}[./ ]\d{4}\b.*)?")
_PLAIN = re.compile(r"-?\d*(\.(\d\d?|\d{4,}))?")
"""A number that has one reading, and that filters read as it is."""
_AMOUNT_NAME = re.compile(r"(?i)(price|preis|prix|precio|stock|bestand|qty|quantity)\W*$")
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
    numbers, times = _by_kind(records, names, settings)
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


def _by_kind(
    records: list[Any], names: dict[str, str], settings: EventSettings
) -> list[dict[str, set[Any]]]:
    """The distinct cells of each column of numbers, and of each column of times."""
    numbers, times = {}, {}
    for name, stored in names.items():
        if LABEL_NAME.search(stored):
            continue
        cells = {cell for row in records if isinstance(cell := row.get(name), str | int)}
        texts = [cell for cell in cells if isinstance(cell, str)]
        if _TIME_NAME.search(stored) or (any(texts) and all(map(_DATE.fullmatch, texts))):
            times[name] = set() if all(is_plain_time(c, settings) for c in cells - {""}) else cells
        elif all(map(_PLAIN.fullmatch, texts)):  # One is enough to tell the file's decimal mark.
            numbers[name] = set(islice((text for text in texts if "." in text), 1))
        elif _AMOUNT_NAME.search(stored) or all(map(_NUMBER.fullmatch, texts)):
            numbers[name] = set(texts)
    return [numbers, times]


def _rewrite(records: list[Any], name: str, cells: set[Any], rule: Rule, choice: str) -> list[str]:
    changed, unread, count, is_any_read = {}, {}, 0, False
    for cell in cells:
        try:
            new = rule(cell, choice)
        except Ambiguous as error:
            unread[cell], is_any_read = f"{shown(cell)} {error}", True
            continue
        if new is not cell:
            changed[cell] = new
        if quantity(new) is not None:
            is_any_read = True
        elif str(cell).strip().lower() not in NO_VALUE:
            unread[cell] = f"{shown(cell)} is neither a number nor a time, and stays text"
    unread = unread if is_any_read else {}  # Then it is a column of words, such as yes and no.
    for record in records if changed or unread else ():
        if isinstance(cell := record.get(name), str | int):
            record[name] = changed.get(cell, cell)
            count += cell in unread
    return [f"{name} is not read in {count:,} rows: {min(unread.values())}"] if count else []
