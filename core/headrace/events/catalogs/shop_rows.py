"""What one row of a shop's export says."""

import html
import re
import time
from typing import Any

from headrace.events.catalogs.layouts import IN_STOCK, SOLD_OUT
from headrace.events.cells.numbers import read_price
from headrace.events.cells.times import read_bound
from headrace.events.cells.values import (
    NO_VALUE,
    is_absent,
    is_number,
    read_cell,
    read_flag,
    read_label,
)
from headrace.settings.events import EventSettings

_STRUCTURED = re.compile(r'(?:default|trained_algorithmic_media)?:"?(.*?)"?')
_DAY = 86_400

Cells = dict[str, Any]
"""By meaning. One that the file has no column for is missing, and an empty one is ""."""


def cell_of(meaning: str, cell: Any) -> Any:
    """Its text, unless it is a condition's answer or a price that has been read."""
    if is_absent(cell):
        return ""
    if isinstance(cell, list):
        return "\n".join(map(read_label, cell if meaning == "paths" else cell[:1]))
    if meaning == "hidden":
        return read_cell(meaning, cell, read_flag)
    is_read = isinstance(cell, str | bool) or (meaning.endswith("price") and is_number(cell))
    return cell if is_read else read_label(cell)


def description(cells: Cells, separator: str) -> dict[str, Any]:
    """What variants take from their product. It has only what the file has a column for."""
    facts: dict[str, Any] = {name: cells[name] for name in ("title", "brand") if name in cells}
    if (title := cells.get("structured_title")) and not facts.get("title"):
        facts["title"] = parts[1] if (parts := _STRUCTURED.fullmatch(title)) else title
    if "image" in cells:
        facts["image"] = cells["image"].partition(", ")[0]
    if "tags" in cells:
        facts["tags"] = _values(cells["tags"])
    if cells.keys() & {"category", "categories", "paths", "taxonomy"}:
        paths = [cells.get("category", ""), *_values(cells.get("categories", ""), separator)]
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

    def read(meaning: str, rule: Any = read_price, option: Any = settings.decimal_mark) -> Any:
        cell = cells.get(meaning, "")
        return None if str(cell).lower() in NO_VALUE else read_cell(meaning, cell, rule, option)

    facts: dict[str, Any] = {}
    if "price" in cells:
        facts["price"] = read("price")
        # Feeds often hold a sale price of 0 where there is no sale.
        if sale := read("sale_price"):
            start, _, end = cells.get("sale_period", "").partition("/")
            cells = {"sale_start": start, "sale_end": end} | cells
            first, last = (read(each, read_bound, settings) for each in ("sale_start", "sale_end"))
            now, whole_day = time.time(), _DAY * (":" not in cells["sale_end"])
            if (first or now) <= now <= (last or now) + whole_day:
                facts["price"] = min(sale, facts["price"] or sale)
    if word := re.sub(r"[\s_-]", "", str(cells.get("in_stock", ""))).lower():
        facts["in_stock"] = word in IN_STOCK if word in IN_STOCK | SOLD_OUT else None
    return facts


def _values(cell: str, separator: str = ",") -> list[str]:
    """WooCommerce escapes a comma inside a value, and leaves WordPress's &amp; in."""
    parts = (part.replace("\\,", ",").strip() for part in re.split(rf"(?<!\\){separator}", cell))
    return [html.unescape(part) for part in parts if part]


def _paths(cell: str) -> list[str]:
    """A comma separates two paths, but may also be inside a name."""
    parts = cell.split(",")
    return parts if "\n" not in cell and all(">" in part for part in parts) else cell.split("\n")
