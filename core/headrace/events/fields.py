"""Which of a site's names holds each of an event's standard fields."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from headrace.errors import HeadraceError
from headrace.events.presets import preset_advice
from headrace.settings.event_types import plain
from headrace.settings.events import EventSettings

# Best first, and compared without letter case or punctuation.
USUAL_NAMES = {
    "user": "user user_id visitor_id visitor customer_id customer session_id",
    "item": "item item_id product_id product movie_id article_id sku",
    "timestamp": "timestamp event_timestamp event_time ts time datetime created_at date order_date",
    "event": "event event_type event_name action",
    "value": "value event_value rating",
    "id": "id event_id message_id",
    "list": "list list_id recommendation_id",
    "alias": "alias previous_id anonymous_id",
    "order": "order order_id transaction_id invoice_no",
    "price": "price unit_price",
    "currency": "currency currency_code",
    "storefront": "storefront",
    "progress": "progress",
}
FIELDS = tuple(USUAL_NAMES)
REQUIRED = ("user", "item")
_DETAILS = ("order", "price", "currency", "storefront", "progress")

Chosen = tuple[str | None, ...]
"""The name that the settings give for each standard field, if any."""
Layout = dict[str, list[str]]
"""The names that may hold each standard field. An event takes the first that it has."""


class NameIndex:
    """Finds the names of a header or a record, whatever their letter case and punctuation."""

    def __init__(self, names: Iterable[Any], ignored_prefix: str = "") -> None:
        self._spellings: dict[str, list[Any]] = {}
        for name in names:
            key = plain(str(name).removeprefix(ignored_prefix))
            self._spellings.setdefault(key, []).append(name)

    def like(self, name: str) -> list[Any]:
        return self._spellings.get(plain(name), [])

    def find(self, usual: str) -> list[Any]:
        """Those that are like a word of `usual`, in the order of the words."""
        return [name for word in usual.split() for name in self.like(word)]


def chosen_fields(settings: EventSettings) -> Chosen:
    return tuple([getattr(settings, f"{field}_field") for field in FIELDS])


def is_guess(field: str, settings: EventSettings) -> bool:
    """A bad detail, such as a price, refuses its event only if a setting names that field."""
    return field in _DETAILS and getattr(settings, f"{field}_field") is None


@lru_cache(maxsize=64)
def find_layout(found: frozenset[Any], chosen: Chosen) -> Layout:
    """Matches the names `found` in some records or a header to standard fields."""
    texts = sorted((name for name in found if isinstance(name, str)), reverse=True)
    # As in a record, a field inside a table's struct is read only if a setting names it.
    index = NameIndex(text for text in texts if "." not in text or text.split(".")[0] not in found)
    layout = {"fingerprint": ["fingerprint"] if "fingerprint" in found else []}
    taken = {plain(each) for name in chosen if name for each in (name, name.partition(".")[0])}
    for field, name in zip(FIELDS, chosen, strict=True):
        if name is None:
            layout[field] = [n for n in index.find(USUAL_NAMES[field]) if plain(n) not in taken]
        elif name:
            nested = [name] if "." in name and name.partition(".")[0] in found else []
            alike = [each for each in index.like(name) if each != name]
            layout[field] = ([name] if name in found else nested) + alike
    return {field: names for field, names in layout.items() if names}


def table_layout(source: str, columns: list[Any], chosen: Chosen) -> Layout:
    """As `find_layout`, for a table: one that lacks a needed or chosen column is refused whole."""
    layout = find_layout(frozenset(columns), chosen)
    for field, name in zip(FIELDS, chosen, strict=True):
        if (name or field in REQUIRED) and not any(
            each in columns for each in layout.get(field, [])
        ):
            column = f"column {name!r}" if name else "column"
            raise HeadraceError(
                f"{source} has no {field} {column} {advice(field, columns, not name)}"
            )
    return {field: [each for each in names if each in columns] for field, names in layout.items()}


def advice(field: str, found: Collection[Any], vendors: bool = True) -> str:
    """What to do about a standard field that none of the names holds."""
    names = ", ".join(text if text.isprintable() else repr(text) for text in map(str, found))
    mend = (vendors and preset_advice(frozenset(found))) or f"name it with --{field}-column"
    return f"(found: {names[:300] or 'nothing'}); {mend}"


def opened(cell: Any) -> Any:
    """The object or list that a cell holds as JSON text, or else the cell."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(cell)
    return cell


def nested(record: Any, name: str) -> Any:
    """The field of that name or, by its dots, inside other fields."""
    if name in record:
        return record[name]
    try:
        for step in name.split("."):
            record = opened(record)
            record = record[int(step) if isinstance(record, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return record
