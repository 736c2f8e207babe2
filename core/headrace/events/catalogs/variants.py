"""Complete records from a shop's export, whose variants leave out what their product says."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace.events.batch import RowError
from headrace.events.catalogs.columns import CatalogColumns
from headrace.events.catalogs.layouts import GOOGLE_PREFIX, ShopLayout
from headrace.events.catalogs.shop_rows import (
    Cells,
    cells_of,
    description,
    is_hidden,
    offer,
    options,
)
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
            continue
        cells, own = cells_of(record, columns.by_meaning), None
        try:
            own = offer(cells, settings)
        except Invalid as error:
            yield line, RowError(str(error))
        kept = {key: record[name] for name, key in others.items() if name in record}
        held.append(_Row(line, cells, own, kept))
    for family in _families(shop, held):
        cells = family[0].cells
        is_variant = cells.get("title") == "" if "handle" in cells else cells.get("parent")
        if not (is_variant and shop.references):
            yield from _items(family, columns.item_field)
        else:  # Without the product's row they would lose their title, and stop being hidden.
            orphan = RowError(f"the row of its product {shown(cells['parent'])} is missing")
            yield from ((row.line, orphan) for row in family if row.offer is not None)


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


def _items(family: list[_Row], column: str | None) -> Records:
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
        record = _record(product, rows, family if covers_all and rows[0] is product else rows)
        yield rows[0].line, record | {"item": item} | ({"group": group} if group else {})


def _record(product: _Row, rows: list[_Row], variants: list[_Row]) -> dict[str, Any]:
    first = rows[0]
    facts = description(product.cells)
    facts |= {name: value for name, value in description(first.cells).items() if value}
    record: dict[str, Any] = {
        name: facts.pop(name) for name in ("title", "categories") if name in facts
    }
    if first.cells.keys() & {"published", "status"}:
        record["hidden"] = is_hidden(product.cells) or is_hidden(first.cells)
    chosen: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, values in options(row.cells, product.cells).items():
            chosen[name] += values
    offers = [row.offer or {} for row in variants if row is first or not is_hidden(row.cells)]
    for name, best in (("price", min), ("in_stock", max)):
        if values := [each[name] for each in offers if name in each]:
            facts[name] = best((each for each in values if each is not None), default=None)
    attributes = {name: each[0] if len(set(each)) == 1 else each for name, each in chosen.items()}
    return record | first.others | {"attributes": attributes | facts}
