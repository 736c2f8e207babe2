"""From a site's record of an item to a listing."""

import math
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from headrace.data.catalog import Attribute, Listing
from headrace.errors import HeadraceError
from headrace.events.cells.numbers import read_value
from headrace.events.cells.values import (
    Ambiguous,
    Invalid,
    checked_text,
    is_absent,
    read_flag,
    read_id,
    read_label,
    shown,
)
from headrace.events.fields import USUAL_NAMES, NameIndex
from headrace.events.presets.base import as_object
from headrace.settings.events import EventSettings

MAX_ATTRIBUTES = 200
MAX_VALUES = 1000
MAX_EMBEDDING = 8192
MAX_TEXT_CHARACTERS = 20_000

# Best first, and compared without letter case or punctuation.
_USUAL_NAMES = {
    "item": USUAL_NAMES["item"] + " id",
    "title": "title name product_name item_name",
    "categories": "categories category genres genre",
    "group": "group group_id item_group_id",
    "expires": "expires expires_at expiry expiration_date",
    "available_from": "available_from",
    "hidden": "hidden is_hidden",
    "embedding": "embedding",
    "attributes": "attributes",
}
LABEL_NAME = re.compile(
    r"(?i:(\b|_)ids?|skus?|code|ean|gtin|isbn|zip|phone|sizes|tags|version|related|position"
    r"|option.*value|value\(s\))$|[a-z]Ids?$"
)
"""Attributes whose digits are no quantity: there, 38,40 is a list or a name."""
_FAR_FUTURE = 2.0**33 - 1
_DEFAULTS = EventSettings()
_BASE64, _SEPARATORS = re.compile(r"[A-Za-z0-9+/]+=*"), re.compile(r"[\s,;|]+")


class BadField(HeadraceError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Edit(NamedTuple):
    """What a record says about an item, which may be less than everything."""

    item: str
    fields: dict[str, Any]
    attributes: dict[str, Attribute | None]
    """None removes one."""

    def onto(self, old: Listing | None) -> Listing:
        """What the record leaves out stays as it was."""
        if old is None:
            kept, attributes = {}, self.attributes
        else:
            kept = {name: getattr(old, name) for name in _KEPT}
            attributes = {**old.attributes, **self.attributes}
        present = {name: value for name, value in attributes.items() if value is not None}
        return Listing(self.item, attributes=present, **kept | self.fields)

    def in_place_of(self, old: Listing | None, seconds: float) -> Listing:
        """Replaces the item. One that is hidden or not yet available stays so by default."""
        return self.onto(old and old.emptied(seconds))


def to_edit(
    record: Mapping[Any, Any], settings: EventSettings = _DEFAULTS, item_field: str | None = None
) -> Edit:
    """Raises `BadField`."""
    fields: dict[str, Any] = {}
    given: dict[Any, Any] = {}
    try:
        for name, field in listing_fields(tuple(record), item_field).items():
            content = record[name]
            if field == "attributes":
                given |= as_object(content, "")
            elif field is None:
                given[name] = (
                    _split(content) if isinstance(content, str) and "|" in content else content
                )
            elif not (field == "hidden" and is_absent(content)):
                fields[field] = _READERS[field](content, settings)
        attributes = {}
        for name, content in given.items():
            is_time = name in ("published", "Published")
            attributes[read_id(name)] = _attribute(
                _published(content, settings) if is_time else content
            )
    except Invalid as error:
        told = f"{shown(content)} {error}" if field != "attributes" or given else str(error).strip()
        raise BadField(str(name), f"{shown(name)[1:-1]} {told}") from error
    if not (item := fields.pop("item", "")):
        raise BadField("item", f"no item (found: {shown(list(record))}); give the item's id")
    if len(attributes) > MAX_ATTRIBUTES:
        raise BadField("attributes", f"there are over {MAX_ATTRIBUTES} attributes; leave some out")
    attributes.pop("", None)
    return Edit(item, fields, attributes)


@lru_cache(maxsize=64)
def listing_fields(names: tuple[Any, ...], item_field: str | None) -> dict[Any, str | None]:
    """The standard field that each name holds; None for an attribute."""
    fields: dict[Any, str | None] = dict.fromkeys(names)
    index = NameIndex(names)
    for field, usual in _USUAL_NAMES.items():
        found = index.like(item_field) if field == "item" and item_field else index.find(usual)
        if free := [name for name in found if fields[name] is None]:
            fields[free[0]] = field
    return fields


def _text(content: Any) -> str:
    if not isinstance(content, str):
        return read_id(content)
    return checked_text(content, MAX_TEXT_CHARACTERS).strip()


def _split(content: Any) -> list[Any]:
    if isinstance(content, str):
        return content.split("|")
    return list(content) if isinstance(content, list | tuple) else [content]


def _texts(content: Any) -> tuple[str, ...]:
    if len(parts := _split(content)) > MAX_VALUES:
        raise Invalid(f"has over {MAX_VALUES:,} values")
    texts = (_text(read_label(part) if isinstance(part, float) else part) for part in parts)
    return tuple(dict.fromkeys(filter(None, texts)))


def _attribute(content: Any) -> Attribute | None:
    if isinstance(content, str):
        return _text(content) or None
    if is_absent(content):
        return None
    if isinstance(content, bool):
        return content
    if isinstance(content, date) or (isinstance(content, int) and abs(content) >= 2**53):
        return _text(str(content))  # A float would lose digits of such a number.
    if isinstance(content, int | float | Decimal):
        return read_value(content, "point")
    if isinstance(content, list | tuple):
        return _texts(content) or None
    raise Invalid("is not text, a number, true, false or a list of texts")


def _time(content: Any, settings: EventSettings, never: float | None = None) -> float | None:
    # Imported here because it loads numba, which would slow the start of `status`.
    from headrace.events.cells.times import read_bound

    seconds = None if is_absent(content) else read_bound(content, settings)
    return never if seconds == math.inf else seconds


def _published(content: Any, settings: EventSettings) -> Any:
    from headrace.events.cells.times import as_time

    with suppress(Ambiguous):
        return as_time(content, settings)
    return content


def _embedding(content: Any) -> bytes:
    """From numbers, text that lists them, or the Base64 of 32-bit floats that the API gives."""
    if content is None or (isinstance(content, str | float) and is_absent(content)):
        return b""
    try:
        if isinstance(content, str) and not _BASE64.fullmatch(content):
            content = _SEPARATORS.split(content.strip("[]{}() \n"), MAX_EMBEDDING + 1)
        elif isinstance(content, str):
            content = b64decode(content)
        with np.errstate(over="ignore"):
            is_packed = isinstance(content, bytes)
            numbers = np.frombuffer(content, "<f4") if is_packed else np.array(content, "<f4")
    except (TypeError, ValueError, OverflowError):
        raise Invalid("is not a list of numbers") from None
    if (
        numbers.ndim != 1
        or len(numbers) == 1
        or len(numbers) > MAX_EMBEDDING
        or not np.isfinite(numbers).all()
    ):
        raise Invalid(f"is not a list of 2 to {MAX_EMBEDDING:,} finite numbers")
    return numbers.tobytes()


_READERS: dict[str, Callable[[Any, EventSettings], Any]] = {
    "item": lambda content, _: read_id(content),
    "title": lambda content, _: _text(content),
    "categories": lambda content, _: () if is_absent(content) else _texts(content),
    "group": lambda content, _: read_id(content) or None,
    "expires": _time,
    "available_from": lambda content, settings: _time(content, settings, _FAR_FUTURE),
    "hidden": lambda content, _: read_flag(content),
    "embedding": lambda content, _: _embedding(content),
}
_KEPT = (*tuple(_READERS)[1:], "recalled")
