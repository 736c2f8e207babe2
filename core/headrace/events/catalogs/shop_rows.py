"""What one row of a shop's export says."""

import html
import re
import time
from typing import Any

from headrace.events.catalogs.layouts import HIDDEN, IN_STOCK, SOLD_OUT, VISIBLE
from headrace.events.cells.numbers import read_number, read_price
from headrace.events.cells.times import read_time
from headrace.events.cells.values import YES, Invalid, is_absent, read_cell, read_label, shown
from headrace.events.presets.base import Record
from headrace.settings.events import EventSettings

# Exports put an apostrophe before what a spreadsheet would take for a formula or a number.
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@]|\d+$)")
_DAY = 86_400 * 10**6

Cells = dict[str, str]
"""By meaning. One that the file has no column for is missing, and an empty one is ""."""


def cells_of(record: Record, columns: dict[str, list[str]]) -> Cells:
    cells = {}
    for meaning, names in columns.items():
        cell = next((record[name] for name in names if not is_absent(record.get(name))), "")
        if isinstance(cell, list):
            cell = "\n".join(map(read_label, cell if meaning == "paths" else cell[:1]))
        cells[meaning] = _FORMULA_GUARD.sub("", read_label(cell).strip())
    return cells


def is_hidden(cells: Cells) -> bool:
    return any(cells.get(each, "").lower() not in VISIBLE for each in ("published", "status"))


def description(cells: Cells) -> dict[str, Any]:
    """What variants take from their product. It has only what the file has a column for."""
    facts: dict[str, Any] = {name: cells[name] for name in ("title", "brand") if name in cells}
    if "image" in cells:
        facts["image"] = cells["image"].partition(", ")[0]
    if "tags" in cells:
        facts["tags"] = _values(cells["tags"])
    if cells.keys() & {"category", "categories", "paths", "taxonomy"}:
        paths = [cells.get("category", ""), *_values(cells.get("categories", ""))]
        paths += [*_paths(cells.get("paths", "")), cells.get("taxonomy", "")]
        paths = [" > ".join(map(str.strip, path.split(">"))) for path in paths]
        facts["categories"] = [path for path in paths if path not in ("", "Uncategorized")]
    return facts


def options(cells: Cells, product: Cells) -> dict[str, list[str]]:
    """A variant's options, such as its size. Shopify names them in a product's first row only."""
    found = {}
    for number in (meaning[6:] for meaning in cells if meaning.startswith("option")):
        name = (cells[f"option{number}"] or product[f"option{number}"]).lower()
        values = [cells.get(f"value{number}"), *_values(cells.get(f"values{number}", ""))]
        if name and name != "title":
            found[name] = list(filter(None, values))
    return found


def offer(cells: Cells, settings: EventSettings) -> dict[str, Any]:
    """What it costs now, and whether it can be ordered. Raises `Invalid`."""

    def read(meaning: str, rule: Any = read_price, option: Any = settings) -> Any:
        return read_cell(meaning, cells[meaning], rule, option) if cells.get(meaning) else None

    for meaning in ("published", "status"):
        if cells.get(meaning, "").lower() not in VISIBLE | HIDDEN:
            raise Invalid(f"{meaning} {shown(cells[meaning])} says neither shown nor hidden")
    facts: dict[str, Any] = {}
    if "price" in cells:
        facts["price"] = read("price")
        # Feeds often hold a sale price of 0 where there is no sale.
        if sale := read("sale_price"):
            start, _, end = cells.get("sale_period", "").partition("/")
            cells = {"sale_start": start, "sale_end": end} | cells
            first, last = (read(each, read_time) for each in ("sale_start", "sale_end"))
            now, whole_day = time.time() * 10**6, _DAY * (":" not in cells["sale_end"])
            if (first or now) <= now <= (last or now) + whole_day:
                facts["price"] = min(sale, facts["price"] or sale)
    if word := re.sub(r"[\s_-]", "", cells.get("availability", "")).lower():
        facts["in_stock"] = word in IN_STOCK if word in IN_STOCK | SOLD_OUT else None
    elif cells.get("stock"):
        is_untracked = cells.get("tracker") == ""
        takes_orders = cells.get("backorders", "").lower() in YES | {"continue"}
        facts["in_stock"] = (
            is_untracked or takes_orders or read("stock", read_number, settings.decimal_mark) > 0
        )
    return facts


def _values(cell: str) -> list[str]:
    """WooCommerce escapes a comma inside a value, and leaves WordPress's &amp; in."""
    parts = (part.replace("\\,", ",").strip() for part in re.split(r"(?<!\\),", cell))
    return [html.unescape(part) for part in parts if part]


def _paths(cell: str) -> list[str]:
    """A comma separates two paths, but may also be inside a name."""
    parts = cell.split(",")
    return parts if "\n" not in cell and all(">" in part for part in parts) else cell.split("\n")
