"""Complete records from a shop's export, whose variants leave out what their product says."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace.events.batch import RowError
from headrace.events.catalogs.columns import MEANINGS, CatalogColumns
from headrace.events.catalogs.layouts import GOOGLE_PREFIX, ShopLayout
from headrace.events.catalogs.shop_rows import Cells, cell_of, description, offer, options
from headrace.events.cells.values import Invalid, shown
from headrace.events.formats.readers import Records
from headrace.settings.events import EventSettings


class _Row(NamedTuple):
    line: int
    cells: Cells
    offer: dict[str, Any] | None
    """None in a refused row, whose variants still need its title and whether it is hidden."""
    others: dict[str, Any]


def whole_records(
    shop: ShopLayout, columns: CatalogColumns, rows: Records, settings: EventSettings
) -> Records:
    """A record for each item, with its id under "item"."""
    others = {
        name: field or name.removeprefix(GOOGLE_PREFIX) for name, field in columns.others.items()
    }
    held = []
    for line, record in rows:
        if isinstance(record, RowError):
            yield line, record
            held.append(_Row(line, {"item": ""}, None, {}))  # Its variants are no other's.
            continue
        cells, own = {"item": ""}, None
        try:
            cells = {meaning: cell_of(meaning, cell) for meaning, cell in record[MEANINGS].items()}
            own = offer(cells, settings)
        except Invalid as error:
            yield line, RowError(str(error))
        kept = {key: record[name] for name, key in others.items() if name in record}
        held.append(_Row(line, cells, own, kept))
    if "parent" not in shop.definitions:
        _name_parents(held)
    for family in _families(shop, held):
        if not (cells := family[0].cells).get("is_variant"):
            yield from _items(shop, family, columns.item_field)
        else:  # Without the product's row they would lose their title, and stop being hidden.
            orphan = RowError(f"the row of its product {shown(cells.get('parent', ''))} is missing")
            yield from ((row.line, orphan) for row in family if row.offer is not None)


def _name_parents(rows: list[_Row]) -> None:
    """Where a variant does not name its product, the product lists it or stands above it."""
    parents = {
        variant: row.cells["item"]
        for row in rows
        for variant in re.findall(r"(?:^|\|)sku=([^,|]+)", row.cells.get("variants", ""))
    }
    above = ""
    for _, cells, _, _ in rows:
        if not cells.get("is_variant"):
            above, cells["parent"] = cells["item"], parents.get(cells["item"], "")
        else:  # Its title is only its options, and its number may also be some product's.
            item = "" if cells["item"] == cells.get("id") else cells["item"]
            cells |= {"parent": above, "title": "", "item": item}
        if cells.get("hidden_alone") and not cells["parent"]:
            cells["hidden"] = True


def _families(shop: ShopLayout, rows: list[_Row]) -> Iterator[list[_Row]]:
    """Each product's row and then its variants' rows, wherever they are in the file."""
    products: dict[str, _Row] = {}
    for row in sorted(rows, key=lambda row: not row.cells.get("title")):
        for meaning, prefix in shop.references.items():
            if row.cells.get(meaning):
                products.setdefault(prefix + row.cells[meaning], row)
    families: dict[int, list[_Row]] = {}
    for row in rows:
        product = products.get(row.cells.get("parent", ""), row)
        families.setdefault(id(product), [product]).extend([] if row is product else [row])
    yield from families.values()


def _items(shop: ShopLayout, family: list[_Row], column: str | None) -> Records:
    """Rows that share an id are one item, as a Shopify product's are by their handle."""
    product, by_item = family[0], defaultdict(list)
    for row in family:
        if row.offer is not None:
            by_item[row.cells["item"]].append(row)
    # WooCommerce's product has a row of its own, which also covers variants that have no id.
    covers_all = not product.cells.get("parent") and product.cells["item"]
    for row in by_item.pop("", ()):
        if not covers_all and (row.cells.get("price") or len(family) == 1):
            yield row.line, RowError(f"{column} is empty; fill it, or see --item-column")
    group = next(filter(None, (row.cells.get("parent") for row in family)), None)
    for item, rows in by_item.items():
        is_product = covers_all and rows[0] is product
        record = _record(product, rows, family if is_product else rows, shop.separator)
        is_grouped = group and not (is_product and "parent" not in shop.definitions)
        yield rows[0].line, record | {"item": item} | ({"group": group} if is_grouped else {})


def _record(
    product: _Row, rows: list[_Row], variants: list[_Row], separator: str
) -> dict[str, Any]:
    first = rows[0]
    facts = description(product.cells, separator)
    facts |= {name: value for name, value in description(first.cells, separator).items() if value}
    record: dict[str, Any] = {
        name: facts.pop(name) for name in ("title", "categories") if name in facts
    }
    # An empty cell says nothing, so it never unhides an item.
    if states := {row.cells.get("hidden", "") for row in (product, first)} - {""}:
        record["hidden"] = any(states)
    chosen: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, values in options(row.cells, product.cells).items():
            chosen[name] += values
    offers = [row.offer or {} for row in variants if row is first or not row.cells.get("hidden")]
    for name, best in (("price", min), ("in_stock", max)):
        if values := [each[name] for each in offers if name in each]:
            facts[name] = best((each for each in values if each is not None), default=None)
    if facts.get("price", 0) is None and "is_variant" in first.cells:
        facts["price"] = (product.offer or {}).get("price")
    attributes = {name: each[0] if len(set(each)) == 1 else each for name, each in chosen.items()}
    return record | first.others | {"attributes": attributes | facts}
