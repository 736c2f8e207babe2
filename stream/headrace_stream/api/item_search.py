"""Finding items by their title, id or category, in a table that follows the catalogue."""

import asyncio
import re
import time
import unicodedata
from itertools import compress
from typing import NamedTuple

import polars as pl

from headrace.arrays import name_key
from headrace.data.catalog import Catalog, Listing
from headrace.data.items import UNKNOWN
from headrace.store.serving.live_engine import LiveEngine

MOST_CATEGORIES = 40
MOST_WORDS = 10

_ACCENTS = re.compile("[\u0300-\u036f]")
_COLUMNS = {
    "item": pl.String,
    "text": pl.String,
    "categories": pl.String,
    "public_from": pl.Float64,
}


class Matches(NamedTuple):
    items: list[str]
    total: int
    categories: list[tuple[str, int]]
    """The largest among the text's matches, with their sizes."""


class ItemSearch:
    """Holds the catalogue's items, and those that only events name. The first search fills it."""

    def __init__(self, live: LiveEngine) -> None:
        self._live, self._updating = live, asyncio.Lock()
        self._catalog: Catalog | None = None
        self._names: list[str] = []
        self._version = self._named = 0
        self._table = _rows([])

    async def find(self, text: str, category: str | None, k: int, withheld: bool) -> Matches:
        """`withheld`: whether hidden and unpublished items count."""
        async with self._updating:
            await self._catch_up()
        return await asyncio.to_thread(_search, self._table, text, category, k, withheld)

    async def _catch_up(self) -> None:
        catalog, engine = self._live.catalog, self._live.engine
        names, version, named = engine.names, catalog.version, len(engine.names)
        if catalog is self._catalog and names is self._names:
            table = self._table
            changed = {*catalog.changed_since(self._version), *names[self._named :]}
            listings = [listing for item in changed if (listing := catalog.get(item))]
            others = [item for item in changed if not catalog.get(item)]
            others = list(compress(others, engine.items.rows_of(others) != UNKNOWN))
        else:
            table, changed, listings, others = _rows([]), set(), list(catalog), names[:]
        if groups := engine.items.groups:  # A group's name is no item.
            others = [item for item in others if name_key(item) not in groups]
        if changed or table is not self._table:
            self._table = await asyncio.to_thread(_replaced, table, changed, listings, others)
        self._catalog, self._names, self._version, self._named = catalog, names, version, named


def _folded(text: str) -> str:
    """Without case or accents."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return text.casefold()


def _replaced(
    table: pl.DataFrame, changed: set[str], listings: list[Listing], others: list[str]
) -> pl.DataFrame:
    """Drops the rows of `changed`, and adds rows for `listings` and for the ids in `others`."""
    listed = {listing.item for listing in listings}
    new = _rows(listings + [Listing(item) for item in others if item not in listed])
    return pl.concat([table.filter(~pl.col("item").is_in(list(changed))), new], rechunk=True)


def _rows(listings: list[Listing]) -> pl.DataFrame:
    rows = {
        "item": [each.item for each in listings],
        "text": [_folded(f" {each.title or each.item} \n {each.item} ") for each in listings],
        "categories": ["\0".join(each.categories) or None for each in listings],
        "public_from": [
            float("inf") if each.hidden or each.removed else each.available_from or 0.0
            for each in listings
        ],
    }
    # Polars takes seconds over a column of Python's tuples, and holds the GIL meanwhile.
    categories = pl.col("categories").str.split("\0").cast(pl.List(pl.Categorical))
    return pl.DataFrame(rows, _COLUMNS).with_columns(categories)


def _search(
    table: pl.DataFrame, text: str, category: str | None, k: int, withheld: bool
) -> Matches:
    """Every word must occur. The exact id is first, then a title's start, then a word's start."""
    words, column = _folded(text).split()[:MOST_WORDS], pl.col("text")
    found = table if withheld else table.filter(pl.col("public_from") <= time.time())
    for word in words:
        found = found.filter(column.str.contains(word, literal=True))
    sizes = found["categories"].explode().drop_nulls().value_counts().cast({"categories": str})
    largest = sizes.sort("count", "categories", descending=[True, False]).head(MOST_CATEGORIES)
    if category is not None:
        found = found.filter(pl.col("categories").list.contains(category))
    phrase = " " + " ".join(words)
    rank = (
        pl.when(pl.col("item").is_in([text, text.strip()]))
        .then((pl.col("item") != text).cast(pl.Int32))
        .when(column.str.starts_with(phrase))
        .then(2)
        .when(column.str.contains(phrase, literal=True))
        .then(3)
        .otherwise(4)
    )
    best = found.lazy().select("item", "text", rank=rank).sort("rank", "text", "item").head(k)
    return Matches(best.collect()["item"].to_list(), len(found), largest.rows())
