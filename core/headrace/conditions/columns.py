"""The catalogue's fields and attributes as columns."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from headrace.arrays import Bools, Doubles, Ints, Longs
from headrace.data.catalog import Attribute, Listing, attribute_of, attribute_values, quantity

if TYPE_CHECKING:
    import polars as pl

Value = str | float
Content = tuple[Value, ...]
Case = Callable[[str], str] | None
"""`str.lower` or `str.upper`, for a column that is read in that letter case."""

FIELDS = ("item", "title", "category", "categories", "group", "expires", "available_from")
_IDS = ("item", "group")
_EXACT = 2**53
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


def value_of(listing: Listing | None, name: str, spellings: Iterable[str] = ()) -> Attribute | None:
    """A field, or else an attribute. With a dot before it, a name is always an attribute's."""
    if listing is None:
        return None
    field = name.lower()
    if field in FIELDS and (name == field or name not in listing.attributes):
        return getattr(listing, "categories" if field == "category" else field) or None
    return attribute_of(listing, name.removeprefix("."), spellings)


def readings(text: str) -> Content:
    """Text also matches a value that is stored as the number it spells."""
    try:
        return text, float(text)
    except ValueError:
        return (text,)


def spelt(value: Value) -> str:
    return value if isinstance(value, str) else repr(value).removesuffix(".0")


def number_in(name: str, value: Value) -> float | None:
    """The number that a value of that name is or spells. An id is always text."""
    return None if name.lower() in _IDS else quantity(value)


def is_exact(number: float | None) -> bool:
    """Two long serial numbers may round to one float, so those are compared as text."""
    return number is not None and abs(number) < _EXACT


class CatalogColumn:
    """Each row has the code of its distinct content, so that a test reads each content once."""

    def __init__(self, name: str, case: Case, rows: int) -> None:
        self.name, self.case = name, case
        self.codes: Ints = np.zeros(rows, np.int32)
        """0 for a row with no value."""
        self.numbers: Doubles = np.full(rows, np.nan)
        self.version: object = None
        """A new object after each change."""
        self.only_numbers = True
        self.has_number = self.has_text = False
        """Whether it has held a value that was given as a number, and one that plainly is none."""
        self.value_count = self.characters = 0
        """Over all the distinct contents that it has ever held."""
        self.contents: list[Content] = [()]
        """By code."""
        self._code_of: dict[Content, int] = {(): 0}
        self._number_of = [np.nan]
        self._codes_with: dict[Value, array[int]] = defaultdict(partial(array, "i"))
        self._codes_of_number: dict[Value, array[int]] = defaultdict(partial(array, "i"))
        self._texts: pl.DataFrame | None = None

    def grow(self, rows: int) -> None:
        more = 0, rows - len(self.codes)
        self.codes = np.pad(self.codes, more)
        self.numbers = np.pad(self.numbers, more, constant_values=np.nan)
        self.version = object()

    def put(self, listings: Mapping[int, Listing | None], spellings: Iterable[str]) -> None:
        found = (value_of(listing, self.name, spellings) for listing in listings.values())
        self.write(listings, (() if each is None else attribute_values(each) for each in found))

    def write(self, rows: Iterable[int], contents: Iterable[Content]) -> None:
        if case := self.case:
            contents = (tuple(map(case, map(spelt, content))) for content in contents)
        places, codes = np.fromiter(rows, np.intp), list(map(self._code, contents))
        if self.codes[places].tolist() != codes:
            self.codes[places] = codes
            self.numbers[places] = list(map(self._number_of.__getitem__, codes))
            self.version = object()

    def part(self, rows: Longs) -> "CatalogColumn":
        """Only these rows, for reading."""
        part = copy(self)
        part.codes, part.numbers = self.codes.take(rows), self.numbers.take(rows)
        return part

    def having(self, values: Iterable[Value], numbers: Iterable[float] = ()) -> Bools:
        """By row: whether it holds one of the values, or spells one of the numbers."""
        found = [*map(self._codes_with.get, values), *map(self._codes_of_number.get, numbers)]
        return self._rows_with(np.frombuffer(b"".join(filter(None, found)), np.intc))

    def matching(self, pattern: str) -> Bools:
        """By row: whether a regular expression is found in one of its values."""
        if not self.value_count:
            return self.codes > 0
        texts = self._as_text()
        return self._rows_with(texts["code"].filter(texts["text"].str.contains(pattern)).to_numpy())

    def commonest(self, part: str, most: int) -> list[tuple[str, int]]:
        """The values that contain `part` in any letter case, each with its number of rows.

        Those that equal it come first.
        """
        import polars as pl

        texts, part, lower = self._as_text(), part.lower(), pl.col("text").str.to_lowercase()
        rows = np.bincount(self.codes, minlength=len(self.contents))[texts["code"].to_numpy()]
        held = texts.with_columns(rows=rows).filter(
            rows > 0, lower.str.contains(part, literal=True)
        )
        counts = held.group_by("text").agg(pl.sum("rows"))
        order = lower != part, -pl.col("rows"), "text"
        return counts.lazy().sort(order).head(most).collect().rows()

    def equals(self, other: "CatalogColumn") -> Bools:
        """By row: whether the two spell one number, or else share a value."""
        import polars as pl

        holds = np.asarray(self.numbers == other.numbers)
        if self.only_numbers and other.only_numbers:
            return holds
        holds &= np.abs(self.numbers) < _EXACT
        rows = np.flatnonzero(~holds & (self.codes > 0) & (other.codes > 0))
        own, others = (
            pl.DataFrame({"row": rows, "code": each.codes[rows]}).join(each._as_text(), "code")
            for each in (self, other)
        )
        holds[own.join(others, ["row", "text"], "semi")["row"].to_numpy()] = True
        return holds

    def _rows_with(self, codes: Ints) -> Bools:
        if len(codes) == 1:
            return np.asarray(self.codes == codes[0])
        by_code = np.zeros(len(self.contents), np.bool_)
        by_code[codes] = True
        return by_code.take(self.codes)

    def _as_text(self) -> "pl.DataFrame":
        """Every value beside its content's code. Only new contents are added to the last one."""
        import polars as pl  # Its patterns take linear time, which Python's do not.

        schema, texts = pl.Schema({"code": pl.Int32, "text": pl.String}), self._texts
        texts = pl.DataFrame(schema=schema) if texts is None else texts
        if new := range(texts["code"][-1] + 1 if len(texts) else 1, len(self.contents)):
            codes = [code for code in new for _ in self.contents[code]]
            values = [spelt(value) for code in new for value in self.contents[code]]
            texts = self._texts = texts.vstack(
                pl.DataFrame({"code": codes, "text": values}, schema)
            ).rechunk()
        return texts

    def _code(self, content: Content) -> int:
        if (code := self._code_of.get(content)) is None:
            code = self._code_of[content] = len(self.contents)
            number = number_in(self.name, content[0]) if len(content) == 1 else None
            self.contents.append(content)
            self._number_of.append(np.nan if number is None else number)
            self.only_numbers &= is_exact(number)
            if number is not None:
                self._codes_of_number[number].append(code)
            for value in content:
                self._codes_with[value].append(code)
                self.value_count += 1
                self.has_number |= not isinstance(value, str)
                self.has_text = self.has_text or not PLAIN_NUMBER.fullmatch(spelt(value))
                self.characters += len(spelt(value))
        return code
