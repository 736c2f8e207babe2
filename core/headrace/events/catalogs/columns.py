"""Which of a catalogue file's columns hold what."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path

from headrace.errors import HeadraceError
from headrace.events.catalogs.layouts import GOOGLE_PREFIX, PRIVATE_COLUMNS, SHOPS, ShopLayout
from headrace.events.cells.numbers import read_price
from headrace.events.cells.times import read_time
from headrace.events.cells.values import CHOICES, Invalid, is_absent, shown
from headrace.events.edits import listing_fields
from headrace.events.fields import USUAL_NAMES, NameIndex, advice
from headrace.events.presets.base import Record
from headrace.settings.event_types import plain
from headrace.settings.events import EventSettings

_MARKUP = {"<>": "XML with text before it", ":": "YAML", "[]": "TOML or INI", "[[]]": "TOML"}
"""By the punctuation of a line that could be mistaken for a header, such as `<item>`."""
_STATUS_COLUMNS = "status active is_active enabled visible visibility draft archived"


class CatalogColumns:
    """A file's columns, matched to an item's fields and, in a shop's export, to its layout."""

    def __init__(self, names: list[str], item_field: str | None, shop: ShopLayout | None) -> None:
        self.names, self.item_field, self.shop = names, item_field, shop
        self._index = NameIndex(names, GOOGLE_PREFIX)
        fields = listing_fields(tuple(names), item_field)
        self._by_field = {field: name for name, field in fields.items() if field}
        self.item = self._by_field.get("item", "")
        self.by_meaning: dict[str, list[str]] = {}
        """The columns that are read by the shop's layout."""
        self.others = fields
        """The columns that are read as in any catalogue: each one's field, or None."""
        if shop:
            found = {meaning: self._index.find(usual) for meaning, usual in shop.columns.items()}
            found["item"] = [name for name in names if plain(name) == plain(self.item)]
            self.by_meaning = {meaning: each for meaning, each in found.items() if each}
            used, left_out = self._shop_columns(), self._index.find(f"{PRIVATE_COLUMNS} price")
            self.others = {
                name: field
                for name, field in fields.items()
                if (name not in used if field else shop.keeps_others and name not in left_out)
            }

    def check_is_catalogue(self, path: Path, records: list[Record]) -> None:
        names, find = self.names, self._index.find
        if find("lineitem_name lineitem_quantity"):
            raise HeadraceError(
                f"{path} is Shopify's export of orders; export the products instead"
            )
        if users := find(USUAL_NAMES["user"]):
            # A catalogue may name each item's seller, but no item has two sellers.
            pairs = {(str(row.get(self.item)), str(row.get(users[0]))) for row in records}
            is_described = self._by_field.keys() & {"title", "categories"}
            if find(USUAL_NAMES["event"]) or not is_described or len(dict(pairs)) < len(pairs):
                raise HeadraceError(
                    f"{path} is an event log, by its column {shown(users[0])}; load it with "
                    "`headrace import`, or rename that column if it is a catalogue"
                )
        if "item" not in self._by_field:
            raise HeadraceError(f"{path} has no item column {advice('item', names, vendors=False)}")
        markup = _MARKUP.get(re.sub(r"[\w\s/-]", "", names[0]))
        if markup and len(names) == 1 and not self.item_field:
            raise HeadraceError(f"{path} is {markup}, by its line {shown(names[0])}; give a table")

    def notes(self) -> list[str]:
        """How the file is read, for the person who loads it."""
        item, others, of_shop = self.item, self.others, self._shop_columns()
        used = [f"{field} from {name}" for name, field in others.items() if field and name != item]
        notes = [", ".join([f"item from {item}", *used])]
        if self.shop:
            also = [name for name in self.names if name in of_shop and name != item]
            notes.append(f"as {self.shop.name}, also {_listed(also)}")
        if attributes := [
            name for name in others if name and not (others[name] or name in of_shop)
        ]:
            notes.append(f"attributes from {_listed(attributes)}")
        if unread := [name for name in self.names if name not in of_shop and name not in others]:
            notes.append(f"not read: {_listed(unread)}")
        find = NameIndex(attributes, GOOGLE_PREFIX).find
        if not self.item_field and (ids := find(USUAL_NAMES["item"] + " id")):
            notes.append(f'if your events use {ids[0]}, not {item}, add --item-column "{ids[0]}"')
        if "hidden" not in self._by_field and (states := find(_STATUS_COLUMNS)):
            notes.append(f"{states[0]} hides no item; only a column named hidden does")
        return notes

    def resolve_ambiguity(self, settings: EventSettings, records: list[Record]) -> EventSettings:
        """Where a cell has two readings, as 02/03/2031 and 1,299 have, others may rule one out."""
        times = [*filter(None, map(self._by_field.get, ("expires", "available_from")))]
        times += self._index.find("date_sale_price_starts date_sale_price_ends")
        for setting, names, rule in (
            ("time_format", times, read_time),
            ("decimal_mark", price_columns(tuple(self.names)), read_price),
        ):
            if getattr(settings, setting) == "auto":
                cells = (row.get(name) for name in names for row in records)
                texts = {cell for cell in cells if isinstance(cell, str)}
                both = [settings.model_copy(update={setting: each}) for each in CHOICES[setting]]
                one, other = (_readable(texts, rule, each) for each in both)
                settings = both[0] if one > other else both[1] if other > one else settings
        return settings

    def _shop_columns(self) -> set[str]:
        return {name for names in self.by_meaning.values() for name in names}


def find_shop(names: list[str]) -> ShopLayout | None:
    index = NameIndex(names, GOOGLE_PREFIX)
    return next((shop for shop in SHOPS if all(map(index.find, shop.signature))), None)


def header_score(item_field: str | None, names: list[str]) -> tuple[bool, int]:
    fields = set(listing_fields(tuple(names), item_field).values()) - {None}
    return "item" in fields or find_shop(names) is not None, len(fields)


def item_column(path: Path, shop: ShopLayout, names: list[str], records: list[Record]) -> str:
    """Only the site knows which id its events use, so none is guessed."""
    ids: list[str] = NameIndex(names, GOOGLE_PREFIX).find(shop.ids)
    examples = {
        name: example
        for name in ids
        if (example := next(filterfalse(is_absent, (row.get(name) for row in records)), None))
    }
    if len(examples) > 1:
        flags = (f'--item-column "{name}" (as in {shown(each)})' for name, each in examples.items())
        raise HeadraceError(
            f"{path} is {shop.name} with {len(examples)} ids; "
            f"name the one that your events use, with {' or '.join(flags)}"
        )
    return [*examples, *ids][0]


@lru_cache(maxsize=64)
def price_columns(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if plain(name).endswith("price")]


def _listed(names: list[str]) -> str:
    return ", ".join(filter(None, names))[:1000]


def _readable(texts: set[str], rule: Callable[..., object], settings: EventSettings) -> set[str]:
    found = set()
    for text in texts:
        with suppress(Invalid):
            rule(text, settings)
            found.add(text)
    return found
