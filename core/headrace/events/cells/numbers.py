"""The rules for one number or price, as programs and people write them."""

import math
import re
import sys
from numbers import Integral
from typing import Any
from unicodedata import normalize

from headrace.events.cells.values import NO_VALUE, Ambiguous, Invalid, is_number

_GROUPING = str.maketrans("", "", " '\xa0\u202f")
_NUMBER = r"[+-]?([1-9]\d{{0,2}}([{0} '\xa0\u202f]\d{{3}})+|\d*)([{1}]\d*)?([eE][+-]?\d+)?"
_NUMBERS = {
    "point": (re.compile(_NUMBER.format(",", ".")), str.maketrans("", "", ",")),
    "comma": (re.compile(_NUMBER.format(".", ",")), str.maketrans(",", ".", ".")),
}
_CURRENCY = r"([A-Z]{3}|[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿₴]|kr\.?|zł|Kč)?"
_PRICE = re.compile(
    rf"{_CURRENCY}\s?(?P<amount>[-\u2212]?[\d.,][\d.,'\s]{{0,40}}([eE][-+]?\d\d?)?){_CURRENCY}"
)
THOUSANDS_OR_FRACTION = re.compile(r"[1-9]\d{0,2}\.\d{3}")
"""Such as 1.200, which is twelve hundred where the decimal mark is a comma."""


def read_number(content: Any, decimal_mark: str) -> int | float:
    """A number, also from text with grouped digits or a decimal comma."""
    if is_number(content):
        return int(content) if isinstance(content, Integral) else float(content)
    readings = []
    if isinstance(content, str) and len(content) < 400 and any(map(str.isdecimal, content)):
        text = content.strip().replace("\N{MINUS SIGN}", "-")
        for mark, (pattern, to_plain) in _NUMBERS.items():
            if decimal_mark in ("auto", mark) and pattern.fullmatch(text):
                readings.append(text.translate(_GROUPING).translate(to_plain))
        if len(readings) == 2 and "," in text:
            raise Ambiguous("decimal_mark")
    try:
        return int(readings[0]) if readings[0].isdecimal() else float(readings[0])
    except (IndexError, ValueError):
        raise Invalid("is not a number") from None


def read_value(content: Any, decimal_mark: str) -> float:
    """A finite number, or NaN for an empty cell."""
    if content is None or (isinstance(content, str) and content.strip().lower() in NO_VALUE):
        return math.nan
    number = read_number(content, decimal_mark)
    if abs(number) > sys.float_info.max:
        raise Invalid("is not a finite number")
    return float(number)


def read_share(content: Any, decimal_mark: str) -> float:
    """As `read_value`, from 0 to 1. A spreadsheet writes 0.5 as 50%."""
    if isinstance(content, str) and content.endswith("%"):
        content = read_value(content[:-1], decimal_mark) / 100
    share = read_value(content, decimal_mark)
    if share < 0 or share > 1:
        raise Invalid("is not a share from 0 to 1; divide a percentage by 100")
    return share


def read_price(content: Any, decimal_mark: str) -> float:
    """As `read_value`, but it may have a currency, as in "15.00 USD" and "1.299,00 €"."""
    if isinstance(content, str) and (parts := _PRICE.fullmatch(normalize("NFKC", content).strip())):
        amount = parts["amount"].strip()
        is_written = amount != content.strip()  # A bare 1.299 is what a program writes.
        if decimal_mark == "auto" and is_written and THOUSANDS_OR_FRACTION.fullmatch(amount):
            raise Ambiguous("decimal_mark")
        content = amount
    return read_value(content, decimal_mark)


def as_number(content: Any, decimal_mark: str) -> Any:
    """A number that filters would misread as text. Anything else stays as it is."""
    if not isinstance(content, str) or not any(map(str.isdecimal, content)):
        return content
    if re.fullmatch(r"-?\d+" if decimal_mark == "comma" else r"-?[\d.]+", content.strip()):
        return content
    try:
        return read_price(content, decimal_mark)
    except Ambiguous:
        raise
    except Invalid:
        return content
