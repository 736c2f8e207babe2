"""Finding items by their title, id or category, in a table that follows the catalogue."""

import asyncio
import math
import re
import time
import unicodedata
from itertools import compress
from typing import NamedTuple

import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import OSA
from Stemmer import Stemmer

from headrace.arrays import name_key
from headrace.client.requests import ItemQuery
from headrace.data.catalog import Catalog, Listing
from headrace.data.items import UNKNOWN
from headrace.store.serving.live_engine import LiveEngine

MOST_CATEGORIES = 40
MOST_WORDS = 10

_ACCENTS = re.compile("[\u0300-\u036f]")
_HYPHENS = re.compile("[-\u2010-\u2015]")
_GAP = "[- ]?"
"""Two words may be written apart, with a hyphen, or as one."""
_MOST_SPELLINGS = 50
_COLUMNS = {
    "item": pl.String,
    "text": pl.String,
    "categories": pl.String,
    "public_from": pl.Float64,
    "expires": pl.Float64,
}


class Matches(NamedTuple):
    items: list[str]
    total: int
    categories: list[tuple[str, int]]
    """The largest among the text's matches, with their sizes."""
    corrected: bool


class _Index(NamedTuple):
    items: pl.DataFrame
    words: pl.DataFrame
    """Each word that an item has had, and its stem."""


class ItemSearch:
    """Holds the catalogue's items, and those that only events name. The first search fills it."""

    def __init__(self, live: LiveEngine) -> None:
        self._live, self._updating = live, asyncio.Lock()
        self._catalog: Catalog | None = None
        self._names: list[str] = []
        self._version = self._named = 0
        self._index = _EMPTY

    async def find(self, query: ItemQuery, withheld: bool) -> Matches:
        """`withheld`: whether hidden and unpublished items count."""
        async with self._updating:
            await self._catch_up()
        return await asyncio.to_thread(_search, self._index, query, withheld)

    async def _catch_up(self) -> None:
        catalog, engine = self._live.catalog, self._live.engine
        names, version, named = engine.names, catalog.version, len(engine.names)
        if catalog is self._catalog and names is self._names:
            index = self._index
            changed = {*catalog.changed_since(self._version), *names[self._named :]}
            listings = [listing for item in changed if (listing := catalog.get(item))]
            others = [item for item in changed if not catalog.get(item)]
            others = list(compress(others, engine.items.rows_of(others) != UNKNOWN))
        else:
            index, changed, listings, others = _EMPTY, set(), list(catalog), names[:]
        if groups := engine.items.groups:  # A group's name is no item.
            others = [item for item in others if name_key(item) not in groups]
        if changed or index is _EMPTY:
            self._index = await asyncio.to_thread(_replaced, index, changed, listings, others)
        self._catalog, self._names, self._version, self._named = catalog, names, version, named


def _folded(text: str) -> str:
    """Without case or accents, and with one kind of hyphen."""
    if not text.isascii():
        text = _HYPHENS.sub("-", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return text.casefold()


def _stems(words: list[str]) -> list[str]:
    stemmer = Stemmer("english", 0)  # Threads must not share one.
    return list(stemmer.stemWords(words))


def _replaced(
    index: _Index, changed: set[str], listings: list[Listing], others: list[str]
) -> _Index:
    """Drops the rows of `changed`, and adds rows for `listings` and for the ids in `others`."""
    listed = {listing.item for listing in listings}
    new = _rows(listings + [Listing(item) for item in others if item not in listed])
    kept = index.items.filter(~pl.col("item").is_in(list(changed)))
    words = new["text"].str.extract_all(r"\b\pL{3,}\b").explode().drop_nulls().unique()
    words = words.filter(~words.is_in(index.words["word"].implode()))
    stemmed = pl.DataFrame({"word": words, "stem": _stems(words.to_list())}, index.words.schema)
    return _Index(pl.concat([kept, new], rechunk=True), pl.concat([index.words, stemmed]))


def _rows(listings: list[Listing]) -> pl.DataFrame:
    def text(each: Listing) -> str:
        # With no spaces, a category's words do not rank as the words of a title do.
        categories = "\n".join(each.categories).replace(" ", "-")
        return _folded(f" {each.title or each.item} \n {each.item} \n{categories}")

    rows = {
        "item": [each.item for each in listings],
        "text": list(map(text, listings)),
        "categories": ["\0".join(each.categories) or None for each in listings],
        "public_from": [
            math.inf if each.is_hidden else each.available_from or 0.0 for each in listings
        ],
        "expires": [each.expires for each in listings],
    }
    # Polars takes seconds over a column of Python's tuples, and holds the GIL meanwhile.
    categories = pl.col("categories").str.split("\0").cast(pl.List(pl.Categorical))
    return pl.DataFrame(rows, _COLUMNS).with_columns(categories)


_EMPTY = _Index(_rows([]), pl.DataFrame(schema={"word": pl.String, "stem": pl.String}))


def _pattern(typed: str, words: pl.DataFrame, typos: bool) -> str:
    """Matches `typed` anywhere, or a whole word with the same stem: "tents" finds "tent".

    With `typos`, a word of 4 letters may have one, and a word of 8 two. Ids with digits have none.
    """
    if "-" in typed.strip("-"):
        parts = filter(None, typed.split("-", MOST_WORDS))
        return _GAP.join(_pattern(part.replace("-", ""), words, typos) for part in parts)
    forms = [pl.escape_regex(typed)]
    if typed.isalpha():
        spellings = [typed]
        if typos and len(typed) >= 4:
            forms, known, most = [_GAP.join(typed)], words["word"].to_list(), 1 + (len(typed) >= 8)
            for form in {typed, *_stems([typed])}:
                near = process.extract(
                    form, known, scorer=OSA.distance, score_cutoff=most, limit=_MOST_SPELLINGS
                )
                spellings += [word for word, _, _ in near]
        others = words["word"].filter(words["stem"].is_in(_stems(spellings)))
        forms += [rf"\b{word}\b" for word in others if typed not in word]
    return f"(?:{'|'.join(forms)})"


def _having(table: pl.DataFrame, patterns: list[str]) -> pl.DataFrame:
    for pattern in patterns:
        table = table.filter(pl.col("text").str.contains(pattern))
    return table


def _search(index: _Index, query: ItemQuery, withheld: bool) -> Matches:
    """Every word must occur. Typos are allowed if a word, as typed, starts no word of any match.

    The exact id is first, then a title's start, then a word's start, then other forms of a word.
    """
    text, column, is_public = query.q, pl.col("text"), pl.col("public_from") <= time.time()
    words, table = _folded(text).split()[:MOST_WORDS], index.items
    if not withheld:
        table = table.filter(is_public)
    patterns = [_pattern(word, index.words, typos=False) for word in words]
    found = as_typed = _having(table, patterns)
    if not all(found["text"].str.contains(rf"\W{each}").any() for each in patterns):
        patterns = [_pattern(word, index.words, typos=True) for word in words]
        found = _having(table, patterns)
    corrected = len(found) > len(as_typed)
    if query.unlisted:
        found = found.filter(~is_public | (pl.col("expires") <= time.time()))
    sizes = found["categories"].explode().drop_nulls().value_counts().cast({"categories": str})
    largest = sizes.sort("count", "categories", descending=[True, False]).head(MOST_CATEGORIES)
    if query.category is not None:
        found = found.filter(pl.col("categories").list.contains(query.category))
    phrase = " " + " ".join(words)
    rank = (
        pl.when(pl.col("item").is_in([text, text.strip()]))
        .then((pl.col("item") != text).cast(pl.Int32))
        .when(column.str.starts_with(phrase))
        .then(2)
        .when(column.str.contains(phrase, literal=True))
        .then(3)
        .when(column.str.contains(" " + _GAP.join(patterns)))
        .then(4)
        .otherwise(5)
    )
    best = found.lazy().select("item", "text", rank=rank).sort("rank", "text", "item").head(query.k)
    items = best.collect()["item"].to_list()
    return Matches(items, len(found), largest.rows(), corrected)
