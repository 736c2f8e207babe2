"""The rules for one id, text or flag, and the errors that all rules raise."""

import math
import numbers
import reprlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from itertools import filterfalse
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

MAX_ID_CHARACTERS = 2048
MAX_STOREFRONT_CHARACTERS = 64
MAX_RECORD_BYTES = 4 << 20
MAX_PRODUCTS = 10_000
MALFORMED = (msgspec.DecodeError, ValueError, TypeError, OverflowError)

LINK = "headrace:link"
"""The type of a row that links an alias, which it holds in place of an item, to its user."""
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "undefined", "(not set)", "\\n"}
"""How exports spell an empty time or number. Ids are never read this way."""
_NIL = UUID(int=0)
PLACEHOLDER_TEXTS = ["\\N", "NULL", "null", "undefined", "(not set)", str(_NIL), _NIL.hex]
PLACEHOLDERS = frozenset([*PLACEHOLDER_TEXTS, *map(str.encode, PLACEHOLDER_TEXTS), _NIL])
"""What databases and trackers write where they have no id. Unrelated people would share one."""
YES = frozenset({"true", "t", "yes", "y", "1", "1.0"})
NO = frozenset({"false", "f", "no", "n", "0", "0.0"})
CHOICES = {"time_format": ("day-first", "month-first"), "decimal_mark": ("point", "comma")}
"""By setting, the two ways in which a cell such as 01/02/2024 or 1,299 can be read."""


class Invalid(ValueError):
    """A field's content breaks a rule. The message follows the field's name and content."""


class Ambiguous(Invalid):
    """The content has two readings, and a setting must choose."""

    def __init__(self, setting: str) -> None:
        flag = "--" + setting.replace("_", "-")
        super().__init__(f"has two readings; choose with {flag} {' or '.join(CHOICES[setting])}")
        self.setting = setting


def shown(content: Any) -> str:
    """A short and printable form, for messages."""
    return repr(content[:60]) if isinstance(content, str) else reprlib.repr(content)


def read_cell(name: str, content: Any, rule: Callable[..., Any], *options: Any) -> Any:
    """Applies a rule, and puts the cell's name and content before the message of its error."""
    try:
        return rule(content, *options)
    except Invalid as error:
        raise Invalid(f"{name} {shown(content)} {error}") from error


def settled(setting: str, cells: Iterable[Any], rule: Callable[[str, str], object]) -> str | None:
    """The one of a setting's two choices that reads all that the other reads, and more."""
    readable: dict[str, set[str]] = {choice: set() for choice in CHOICES[setting]}
    for text in {cell for cell in cells if isinstance(cell, str) and not cell.isdecimal()}:
        for choice, texts in readable.items():
            with suppress(Invalid):
                rule(text, choice)
                texts.add(text)
    (first, one), (second, other) = readable.items()
    return first if one > other else second if other > one else None


def is_placeholder(content: Any) -> bool:
    return isinstance(content, str | bytes | UUID) and content in PLACEHOLDERS


def is_absent(content: Any) -> bool:
    if isinstance(content, str):
        return content in PLACEHOLDERS or not content.strip()
    if isinstance(content, float):
        return math.isnan(content)
    return content is None or is_placeholder(content)


def read_id(content: Any) -> str:
    """An id's text, or "" for none. Text is kept as it is; a whole number is its digits.

    A placeholder is kept too, so that data stored under one can still be opened and removed.
    """
    if is_absent(content) and not is_placeholder(content):
        return ""
    if isinstance(content, bytes):
        content = content.decode(errors="surrogateescape")
    elif isinstance(content, UUID) or (is_number(content) and _is_exactly_whole(content)):
        content = str(content if isinstance(content, UUID) else int(content))
    if not isinstance(content, str):
        raise Invalid("is neither text nor an exact whole number")
    return str(content) if checked_text(content, MAX_ID_CHARACTERS).strip() else ""


def read_storefront(content: Any) -> str:
    return checked_text(read_id(content), MAX_STOREFRONT_CHARACTERS)


def read_currency(content: Any) -> str:
    """Any three letters count, since new codes appear."""
    code = read_id(content).strip()
    if code and not (len(code) == 3 and code.isascii() and code.isalpha()):
        raise Invalid("is not an ISO 4217 code, such as EUR")
    return code.upper()


def checked_text(text: str, limit: int) -> str:
    if len(text) > limit:
        raise Invalid(f"is longer than {limit} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Invalid("is not UTF-8; name a file's encoding with --encoding") from None
    return text


def read_label(content: Any) -> str:
    """The text of a category or an attribute's value: as an id, but it may be a fraction too."""
    try:
        return read_id(content)
    except Invalid:
        return str(content).lower() if isinstance(content, bool | np.bool_) else str(content)


def are_clean_ids(texts: list[str]) -> bool:
    """True if `read_id` would change none of `texts`. It is faster than a call for each."""
    try:
        "".join(set(filterfalse(str.isascii, texts))).encode()
    except UnicodeEncodeError:
        return False
    return max(map(len, texts), default=0) <= MAX_ID_CHARACTERS and not any(map(str.isspace, texts))


def read_flag(content: Any) -> bool:
    if (word := str(content).strip().lower()) not in YES | NO:
        raise Invalid("is neither true nor false")
    return word in YES


def is_number(content: Any) -> bool:
    return isinstance(content, numbers.Real | Decimal) and not isinstance(content, bool)


def _is_exactly_whole(number: Any) -> bool:
    if isinstance(number, numbers.Integral):
        return True
    if isinstance(number, Decimal):
        return number.is_finite() and number == number.to_integral_value()
    # A float this large has already lost digits, and would merge different ids.
    return bool(abs(number) < 2**53 and number == int(number))
