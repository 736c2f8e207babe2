"""What a catalogue file's columns hold, and how their cells are written."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from headrace.errors import HeadraceError
from headrace.events.catalogs.layouts import Shop, find_shop, named
from headrace.events.catalogs.variants import layout
from headrace.events.cells.prices import read_price
from headrace.events.cells.times import read_time
from headrace.events.cells.values import Invalid, shown
from headrace.events.edits import listing_fields
from headrace.events.fields import USUAL_NAMES, advice
from headrace.events.presets.base import Record
from headrace.settings.event_types import plain
from headrace.settings.events import EventSettings

_MARKUP = {"<>": "XML with text before it", ":": "YAML", "[]": "TOML or INI", "[[]]": "TOML"}
"""By the punctuation of a line that would pass for a header, as `<item>` would."""
_STATES = "status active is_active enabled visible visibility draft archived"


def likeness(names: list[str], item_field: str | None) -> tuple[bool, int]:
    fields = set(listing_fields(tuple(names), item_field).values()) - {None}
    return "item" in fields or find_shop(names) is not None, len(fields)


def check_is_catalogue(
    path: Path, records: list[Record], names: list[str], item_field: str | None
) -> None:
    fields = {field: name for name, field in listing_fields(tuple(names), item_field).items()}
    if named(names, "lineitem_name lineitem_quantity"):
        raise HeadraceError(f"{path} is Shopify's export of orders; export the products instead")
    if users := named(names, USUAL_NAMES["user"]):
        # A catalogue may name each item's seller, but then one to an item.
        pairs = {(str(row.get(fields.get("item", ""))), str(row.get(users[0]))) for row in records}
        is_described = fields.keys() & {"title", "categories"}
        if named(names, USUAL_NAMES["event"]) or not is_described or len(dict(pairs)) < len(pairs):
            raise HeadraceError(
                f"{path} is an event log, by its column {shown(users[0])}; load it with "
                "`headrace import`, or rename that column if it is a catalogue"
            )
    if "item" not in fields:
        raise HeadraceError(f"{path} has no item column {advice('item', names, vendors=False)}")
    if (
        not item_field
        and len(names) == 1
        and (markup := _MARKUP.get(re.sub(r"[\w\s/-]", "", names[0])))
    ):
        raise HeadraceError(f"{path} is {markup}, by its line {shown(names[0])}; give a table")


def columns_told(shop: Shop | None, names: list[str], item_field: str | None) -> list[str]:
    fields = listing_fields(tuple(names), item_field)
    item = next(name for name, field in fields.items() if field == "item")
    columns, others = layout(shop, names, item) if shop else ({}, dict.fromkeys(names, ""))
    of_shop = {name for found in columns.values() for name in found}
    used = [f"{field} from {name}" for name in others if name != item and (field := fields[name])]
    notes = [", ".join([f"item from {item}", *used])]
    if shop:
        also = [name for name in names if name in of_shop and name != item]
        notes.append(f"as {shop.name}, also {_listed(also)}")
    if attributes := [name for name in others if name and not fields[name] and name not in of_shop]:
        notes.append(f"attributes from {_listed(attributes)}")
    if unread := [name for name in names if name not in of_shop and name not in others]:
        notes.append(f"not read: {_listed(unread)}")
    if not item_field and (rivals := named(attributes, USUAL_NAMES["item"] + " id")):
        notes.append(f'if your events use {rivals[0]}, not {item}, add --item-column "{rivals[0]}"')
    if "hidden" not in fields.values() and (states := named(attributes, _STATES)):
        notes.append(f"{states[0]} hides no item; only a column named hidden does")
    return notes


def _listed(names: list[str]) -> str:
    return ", ".join(filter(None, names))[:1000]


def settled(
    settings: EventSettings,
    names: list[str],
    item_field: str | None,
    records: list[Record],
) -> EventSettings:
    """Where a cell has two readings, as 02/03/2031 and 1,299 have, others may rule one out."""
    fields = listing_fields(tuple(names), item_field)
    times = [name for name in names if fields[name] in ("expires", "available_from")]
    times += named(names, "date_sale_price_starts date_sale_price_ends")
    for setting, choices, columns, read in (
        ("time_format", ("day-first", "month-first"), times, read_time),
        ("decimal_mark", ("point", "comma"), price_columns(tuple(names)), _read_price),
    ):
        if getattr(settings, setting) == "auto" and columns:
            texts = {
                cell
                for row in records
                for name in columns
                if isinstance(cell := row.get(name), str)
            }
            both = [settings.model_copy(update={setting: choice}) for choice in choices]
            one, other = ({text for text in texts if _fits(read, text, each)} for each in both)
            settings = both[0] if one > other else both[1] if other > one else settings
    return settings


def _read_price(text: str, settings: EventSettings) -> object:
    return read_price(text, settings.decimal_mark)


def _fits(read: Callable[[str, EventSettings], object], text: str, settings: EventSettings) -> bool:
    try:
        read(text, settings)
    except Invalid:
        return False
    return True


@lru_cache(maxsize=64)
def price_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if plain(name).endswith("price")]
