"""Reads one standard field's column, such as the users or the times, into an array.

A column is first tried whole, which is fast. If anything in it is unusual, each cell goes by the
rules in `cells`, which say why it fails.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Ints, Keys, Longs, name_key
from headrace.events import identity
from headrace.events.batch import Dropped, RowError, RowErrors, numbered
from headrace.events.cells.numbers import read_price, read_share, read_value
from headrace.events.cells.times import NO_TIME, read_time, read_unix_times
from headrace.events.cells.values import Ambiguous, Invalid, are_clean_ids, read_id, settled, shown
from headrace.events.fields import is_guess
from headrace.settings.event_types import CLICK, event_type
from headrace.settings.events import EventSettings

_CLICK_KEY = name_key(CLICK)
_NONE = type(None)


class FieldColumn(NamedTuple):
    cells: list[Any] | Array
    """Any objects; or int64, float64, or datetime64[us] in UTC and within the limit."""
    rows: Array | None = None
    """If given, the position in `cells` for each row, and each cell is distinct and in use."""
    keys: Keys | None = None
    """Each row's key, from a `Vocabulary`. `cells` are then all of its ids, in use or not."""


class FieldReader:
    """Notes each row's first error, and the text behind each key, as it goes."""

    def __init__(self, columns: dict[str, FieldColumn], size: int, settings: EventSettings) -> None:
        self.columns, self.size, self.settings = columns, size, settings
        self.errors: RowErrors = {}
        self.names: dict[int, str] = {}
        self.dropped: Dropped = {}

    def ids(
        self, field: str, required: bool = False, rule: Callable[[Any], str] = read_id
    ) -> tuple[list[str], Ints]:
        """The distinct ids, "" among them if a row has none, and each row's position there."""
        if field not in self.columns:
            self.columns[field] = FieldColumn([""] * self.size)
        column = self.columns[field]
        cells = _as_list(column.cells)
        types = set(map(type, cells))
        if types == {int}:
            cells = list(map(str, cells))
        if not (rule is read_id and types in ({str}, {int}) and are_clean_ids(cells)):
            cells = self._each(field, cells, rule, "")
        elif column.rows is not None and not (required and "" in cells):
            return cells, column.rows
        names, positions = numbered(cells)
        codes = self._spread(field, positions)
        if required and "" in names:
            for row in np.flatnonzero(codes == names.index("")).tolist():
                self.errors.setdefault(row, RowError(f"no {field}", missing=field))
        return names, codes

    def named(self, names: list[str], codes: Ints) -> Keys:
        keys = list(map(name_key, names))
        self.names.update(zip(keys, names, strict=True))
        return np.array(keys, np.uint64)[codes]

    def kinds(self, field: str = "event") -> tuple[Keys, Bools]:
        """Each row's type, and the rows that name none and so are clicks for now."""
        if field not in self.columns:
            self.names[_CLICK_KEY] = CLICK
            return np.full(self.size, _CLICK_KEY, np.uint64), np.ones(self.size, bool)
        names, codes = self.ids(field)
        untyped = codes == (names.index("") if "" in names else -1)
        return self.named(list(map(event_type, names)), codes), untyped

    def keys(self, field: str) -> Keys:
        """Each row's hash of an optional id, or 0."""
        if field not in self.columns:
            return np.zeros(self.size, np.uint64)
        names, codes = self.ids(field)
        keys = np.array(list(map(name_key, names)), np.uint64)
        if "" in names:
            keys[names.index("")] = identity.UNSET
        return keys[codes]

    def fingerprints(self) -> Keys:
        if "fingerprint" not in self.columns:
            return np.zeros(self.size, np.uint64)
        kept = identity.read_fingerprints(_as_list(self.columns["fingerprint"].cells))
        return self._spread("fingerprint", kept)

    def texts(self, field: str, rule: Callable[[Any], str] = read_id) -> dict[int, str]:
        """By row, for the rows that have one."""
        if field not in self.columns:
            return {}
        names, codes = self.ids(field, rule=rule)
        rows = np.flatnonzero(codes != (names.index("") if "" in names else -1))
        return dict(zip(rows.tolist(), map(names.__getitem__, codes[rows].tolist()), strict=True))

    def times(self) -> Longs:
        if "timestamp" not in self.columns:
            return np.full(self.size, NO_TIME)
        cells, times = self.columns["timestamp"].cells, None
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            times = cells.view(np.int64)
        elif (numbers := _as_numbers(cells)) is not None:
            times = read_unix_times(numbers, self.settings)
        if times is None:
            settings = self.settings
            each = self._each("timestamp", cells, lambda cell: read_time(cell, settings), NO_TIME)
            times = np.array(each, np.int64)
        return self._spread("timestamp", times)

    def optional_values(self, field: str, together: bool) -> Doubles | None:
        """None if no row has one. Rows that are read `together` share a decimal mark."""
        values = self.values(field, together) if field in self.columns else None
        return None if values is None or np.isnan(values).all() else values

    def values(self, field: str = "value", together: bool = False) -> Doubles:
        if field not in self.columns:
            return np.full(self.size, np.nan)
        cells = self.columns[field].cells
        mark: str = self.settings.decimal_mark
        numbers = _as_numbers(cells)
        rule = {"progress": read_share, "price": read_price}.get(field, read_value)
        is_bad = np.isinf if rule is not read_share else lambda shares: (shares < 0) | (shares > 1)
        if numbers is None or is_bad(numbers).any():
            if together and mark == "auto" and any("," in str(cell) for cell in cells):
                mark = settled("decimal_mark", cells, rule) or mark
            numbers = np.array(self._each(field, cells, lambda cell: rule(cell, mark), np.nan))
        return self._spread(field, numbers.astype(np.float64))

    def _each(
        self, field: str, cells: list[Any] | Array, rule: Callable[[Any], Any], filler: Any
    ) -> list[Any]:
        """Applies `rule` cell by cell, and notes the rows that it refuses."""
        results, errors = [], {}
        for position, cell in enumerate(_as_list(cells)):
            try:
                results.append(rule(cell))
            except Invalid as error:
                setting = error.setting if isinstance(error, Ambiguous) else None
                nested = isinstance(cell, dict | list)
                hint = f"; name a field inside it, with dots, by --{field}-column" if nested else ""
                errors[position] = RowError(
                    f"{field} {shown(cell)} {error}{hint}", ambiguous=setting
                )
                results.append(filler)
        if errors:
            positions = self._spread(field, np.arange(len(cells)))
            rows = np.flatnonzero(np.isin(positions, list(errors))).tolist()
            if is_guess(field, self.settings):
                self.dropped[field] = len(rows), errors[positions[rows[0]]].reason
                return results
            for row in rows:
                self.errors.setdefault(row, errors[positions[row]])
        return results

    def _spread(self, field: str, by_cell: Array) -> Array:
        rows = self.columns[field].rows
        return by_cell if rows is None else by_cell[rows]


def _as_list(cells: list[Any] | Array) -> list[Any]:
    return cells if isinstance(cells, list) else cells.tolist()


def _as_numbers(cells: list[Any] | Array) -> Array | None:
    """The cells as int64 or float64, with NaN for none, if no digit is lost that way."""
    if isinstance(cells, np.ndarray):
        return cells
    types = set(map(type, cells))
    with suppress(OverflowError):
        if types == {int}:
            return np.array(cells, np.int64)
        if types <= {int, float, _NONE}:
            numbers = np.array(cells, np.float64)
            return None if (np.abs(numbers) >= 2**53).any() else numbers
    return None
