"""What a preset says about its vendor's records."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import msgspec

from headrace.events.cells.values import MALFORMED, MAX_ID_CHARACTERS, Invalid, is_absent, shown

Record = Mapping[Any, Any]


class Preset(NamedTuple):
    vendor: str
    signature_fields: Sequence[set[str]]
    """A record that has all the names of one set, in any letter case, is plainly this vendor's."""
    types: Mapping[str, str]
    """The standard type for each of the vendor's item events, by its `plain` name."""
    fields: Mapping[str, Sequence[str]]
    """By standard field, its names, best first. Item, value and price are a product's.

    Under `rating` are those of a review's value.
    """
    columns: Sequence[str]
    """The other columns that a table is read by; a name that ends in `_` is a prefix."""
    type_of: Callable[[Record], Any]
    products: Callable[[Record], Sequence[Record]]
    actions: Callable[[Record], Sequence[Record]] = lambda record: [record]
    """The vendor's events in one record."""
    order_of: Callable[[Record], Record] = lambda record: record
    """The part of a purchase or a refund that has the order's id and currency."""
    other_type: str | None = None
    """What a type outside `types` counts as, if it has an item. None skips it."""
    request_columns: Set[str] | None = None
    """If the vendor also has tables of one plain event a row: the columns that those lack."""


def first_field(record: Record, names: Sequence[str]) -> Any:
    for name in names:
        if (content := record.get(name)) is not None and not is_absent(checked_size(content, name)):
            return content
    return None


def checked_size(content: Any, name: str) -> Any:
    """Refuses a large field early, since a record's fields are copied to each of its products."""
    if isinstance(content, str | bytes):
        if len(content) > MAX_ID_CHARACTERS:
            raise Invalid(f"{name} is longer than {MAX_ID_CHARACTERS} characters")
    elif isinstance(content, dict | list) or (isinstance(content, int) and abs(content) > 1e300):
        raise Invalid(f"{name} {shown(content)} is neither text nor a number in range")
    return content


def as_object(content: Any, name: str) -> Record:
    """An object, which a table or an API may have written as JSON text."""
    content = _parsed(content, name)
    if content is not None and not isinstance(content, dict | Mapping):
        raise Invalid(f"{name} {shown(content)} is not an object")
    return content or {}


def as_objects(content: Any, name: str) -> list[Record]:
    """A list of objects, likewise."""
    content = _parsed(content, name)
    if hasattr(content, "tolist"):  # As pandas holds a list.
        content = content.tolist()
    if content is not None and not isinstance(content, list | tuple):
        raise Invalid(f"{name} {shown(content)} is not a list")
    return [as_object(each, name) for each in content or ()]


def _parsed(content: Any, name: str) -> Any:
    if is_absent(content):
        return None
    try:
        return msgspec.json.decode(content) if isinstance(content, str) else content
    except (RecursionError, *MALFORMED):
        raise Invalid(f"{name} {shown(content)} is not JSON") from None
