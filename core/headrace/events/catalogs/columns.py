"""Which of a catalogue file's columns hold what."""

import re
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.events.catalogs.definitions import Definitions, column_named
from headrace.events.catalogs.layouts import GOOGLE_PREFIX, PRIVATE_COLUMNS, SHOPS, ShopLayout
from headrace.events.catalogs.quantities import read_quantities
from headrace.events.catalogs.states import unread_state
from headrace.events.cells.values import is_absent, shown
from headrace.events.edits import listing_fields
from headrace.events.fields import USUAL_NAMES, NameIndex, advice
from headrace.events.presets.base import Record
from headrace.settings.event_types import plain
from headrace.settings.events import EventSettings

_MARKUP = {"<>": "XML with text before it", ":": "YAML", "[]": "TOML or INI", "[[]]": "TOML"}
"""By the punctuation of a line that could be mistaken for a header, such as `<item>`."""
_TEXT_FIELDS = "item", "title", "categories", "group", "hidden", "embedding"
MEANINGS = "\0meanings"
"""Under this name, a record of a shop's export holds its cells by their meaning."""


class CatalogColumns:
    """A file's columns, matched to an item's fields and, in a shop's export, to its layout."""

    def __init__(
        self, names: list[str], item_field: str | None, shop: ShopLayout | None, own: dict[str, str]
    ) -> None:
        self.names, self.item_field, self.shop, self._own = names, item_field, shop, own
        self._index = NameIndex(names, GOOGLE_PREFIX)
        self._sources = {field: column_named(text, names) for field, text in own.items()}
        replaced = {*self._sources.values(), *self._index.find(" ".join(map(plain, own)))}
        kept = [name for name in names if name not in replaced or name == item_field]
        defined = [field for field, text in own.items() if text and field != "skip"]
        self.others = listing_fields((*defined, *kept), item_field)
        """The columns that are read as in any catalogue: each one's field, or None."""
        self._by_field = {field: name for name, field in self.others.items() if field}
        self.item = self._by_field.get("item", "")
        self._of_shop: set[str] = set()
        self._remarks: list[str] = []
        self.skipped: list[bool] = []
        """By record: whether a definition of `skip` leaves it out."""

    def read(self, path: Path, records: list[Any], settings: EventSettings) -> EventSettings:
        """Rewrites the records, and returns the settings that their cells settle."""
        stored = {name: name for name in self.names} | {c: f for f, c in self._sources.items() if c}
        texts = {*_TEXT_FIELDS, self.item, *map(self._by_field.get, _TEXT_FIELDS)}
        stored = {name: field for name, field in stored.items() if field not in texts}
        settings, self._remarks = read_quantities(records, stored, settings)
        own = Definitions(self.names, records)
        for field, text in self._own.items():
            if text:
                own.add_own(field, text)
        cells, is_state_read = own.cells, "hidden" in self._own or "hidden" in self._by_field
        if self.shop:
            meanings = self._meanings(self.shop, records, own)
            is_state_read |= "hidden" in meanings
            rows = zip(*meanings.values(), strict=True)
            cells = cells | {MEANINGS: [dict(zip(meanings, row, strict=True)) for row in rows]}
            cells |= {"skip": meanings["skip"]} if "skip" in meanings else {}
        unread = [name for name in self.names if not self.others.get(name)]
        if not is_state_read and (problem := unread_state(unread, records)):
            raise HeadraceError(f"{path} {problem}")
        self.skipped = [cell is True for cell in cells.pop("skip", [False] * len(records))]
        if cells or self._own:
            for at, record in enumerate(records):
                kept = {name: record[name] for name in self.others if name in record}
                records[at] = {name: each[at] for name, each in cells.items()}
                records[at] |= {name: cell for name, cell in kept.items() if name not in cells}
        return settings

    def _meanings(
        self, shop: ShopLayout, records: list[Record], own: Definitions
    ) -> dict[str, list[Any]]:
        """The cells that the layout defines. The site's own definitions come first."""
        known = Definitions(self.names, records)
        known.add_known("item", plain(self.item))
        for meaning, definition in shop.definitions.items():
            if meaning in own.cells:
                known.cells[meaning] = own.cells[meaning]
            elif meaning not in self._own:
                known.add_known(meaning, definition)
        self._of_shop, private = known.used, self._index.find(f"{PRIVATE_COLUMNS} price item")

        def is_kept(name: str, field: str | None) -> bool:
            if name in own.cells:
                return name not in known.cells
            return name not in known.used if field else shop.keeps_others and name not in private

        self.others = {name: field for name, field in self.others.items() if is_kept(name, field)}
        return known.cells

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
        item, others, of_shop = self.item, self.others, self._of_shop
        used = [
            f"{field} from {name}"
            for name, field in others.items()
            if field and name not in (item, *self._own)
        ]
        used += [f"{field} from {text}" for field, text in self._own.items() if text]
        notes = [", ".join([f"item from {item}", *used])]
        if self.shop:
            also = [name for name in self.names if name in of_shop and name != item]
            notes.append(f"as {self.shop.name}, also {_listed(also)}")
        if attributes := [
            name for name in others if name and not (others[name] or name in of_shop)
        ]:
            notes.append(f"attributes from {_listed(attributes)}")
        if unread := [
            name for name in self.names if name not in {*of_shop, *others, *self._sources.values()}
        ]:
            notes.append(f"not read: {_listed(unread)}")
        find = NameIndex(attributes, GOOGLE_PREFIX).find
        if not self.item_field and (ids := find(USUAL_NAMES["item"] + " id")):
            notes.append(f'if your events use {ids[0]}, not {item}, add --item-column "{ids[0]}"')
        if skipped := sum(self.skipped):
            notes.append(f"rows that are no item's own, and are skipped: {skipped:,}")
        return notes + self._remarks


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
