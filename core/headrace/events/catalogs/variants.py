"""From the rows of a shop's export, where variants lean on their product, to whole records."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from headrace.errors import HeadraceError
from headrace.events.batch import RowError
from headrace.events.catalogs.layouts import COSTS, Shop, named
from headrace.events.catalogs.shop_rows import (
    Cells,
    cells_of,
    description,
    is_hidden,
    offer,
    options,
)
from headrace.events.cells.values import Invalid, is_absent, shown
from headrace.events.edits import listing_fields
from headrace.events.presets.base import Record
from headrace.settings.event_types import plain
from headrace.settings.events import EventSettings

Rows = Iterator[tuple[int, Record | RowError]]
"""Each with its line."""


class _Row(NamedTuple):
    line: int
    cells: Cells
    offer: dict[str, Any] | None
    """None in a refused row, whose variants still need its title and whether it is hidden."""
    others: dict[str, Any]


def item_column(source: object, shop: Shop, names: list[str], records: list[Record]) -> str:
    """Only the site knows which id its events use, so none is guessed."""
    ids = named(names, shop.ids)
    examples = {
        name: example
        for name in ids
        if (example := next(filterfalse(is_absent, (row.get(name) for row in records)), None))
    }
    if len(examples) > 1:
        flags = (f'--item-column "{name}" (as in {shown(each)})' for name, each in examples.items())
        raise HeadraceError(
            f"{source} is {shop.name} with {len(examples)} ids; "
            f"name the one that your events use, with {' or '.join(flags)}"
        )
    return [*examples, *ids][0]


def layout(shop: Shop, names: list[str], item: str) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The columns of each meaning. Then those that are read as in any catalogue, and as what."""
    columns = {meaning: named(names, usual) for meaning, usual in shop.columns.items()}
    columns["item"] = [name for name in names if plain(name) == plain(item)]
    used = {name for found in columns.values() for name in found}
    left_out = named(names, f"{COSTS} price")
    others = {
        name: field or name.removeprefix("g:")
        for name, field in listing_fields(tuple(names), item).items()
        if (name not in used if field else shop.keeps_others and name not in left_out)
    }
    return {meaning: found for meaning, found in columns.items() if found}, others


def whole_records(
    shop: Shop, rows: Rows, names: list[str], item: str, settings: EventSettings
) -> Rows:
    """A record for each item, with its id under "item"."""
    columns, others = layout(shop, names, item)
    held = []
    for line, record in rows:
        if isinstance(record, RowError):
            yield line, record
            continue
        cells, own = cells_of(record, columns), None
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
            yield from _items(family, item)
        else:  # Alone, they would erase their title and categories, and unhide themselves.
            orphan = RowError(f"the row of its product {shown(cells['parent'])} is missing")
            yield from ((row.line, orphan) for row in family if row.offer is not None)


def _families(shop: Shop, rows: list[_Row]) -> Iterator[list[_Row]]:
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


def _items(family: list[_Row], column: str) -> Rows:
    """Rows that share an id are one item, as a Shopify product's are by their handle."""
    product, by_item = family[0], defaultdict(list)
    for row in family:
        if row.offer is not None:
            by_item[row.cells["item"]].append(row)
    # WooCommerce's product has a row of its own, which speaks for variants that have no id.
    speaks_for_all = not product.cells.get("parent") and product.cells["item"]
    for row in by_item.pop("", ()):
        if not speaks_for_all and (row.cells.get("price") or len(family) == 1):
            yield row.line, RowError(f"{column} is empty; fill it, or see --item-column")
    group = next(filter(None, (row.cells.get("parent") for row in family)), None)
    for item, rows in by_item.items():
        record = _record(product, rows, family if speaks_for_all and rows[0] is product else rows)
        yield rows[0].line, record | {"item": item} | ({"group": group} if group else {})


def _record(product: _Row, rows: list[_Row], variants: list[_Row]) -> dict[str, Any]:
    first = rows[0]
    told = description(product.cells)
    told |= {name: value for name, value in description(first.cells).items() if value}
    record: dict[str, Any] = {
        name: told.pop(name) for name in ("title", "categories") if name in told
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
            told[name] = best((each for each in values if each is not None), default=None)
    attributes = {name: each[0] if len(set(each)) == 1 else each for name, each in chosen.items()}
    return record | first.others | {"attributes": attributes | told}
