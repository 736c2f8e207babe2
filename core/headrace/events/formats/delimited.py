"""Tables from CSV text, as people save it. Polars cuts all of it into cells, by one rule."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import RowError
from headrace.events.formats.parsing import Chunk
from headrace.events.formats.sources import as_bytes

HeaderScore = Callable[[list[str]], tuple[bool, int]]
"""Whether some names would do as a header, and how many of them are known."""

_SEPARATORS = (",", ";", "\t", "|", "::")
_TITLE_LINES = 50
_LONGEST_LINE = 100_000
_MAX_CELLS = 32_000_000
"""The most cells in a block once short rows are padded. Full rows give 4 million at most."""
_QUOTED, _ESCAPED = r'"(?:[^"]|"")*"', r'"(?:[^"\\\n]|\\.)*"'
_NUMBER_OR_DATE = re.compile(r"-?\d[\d.,:/TZ +-]*")
# Polars holds only Unicode, so bytes that the encoding forbids travel as private characters.
_HIDE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_SHOW = {hidden: byte for byte, hidden in _HIDE.items()}


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    padded: bool
    """Whether the names have spaces around them. If so, spaces around cells are removed too."""


def csv_chunks(
    name: str, blocks: Iterator[tuple[int, str]], score: HeaderScore, columns: str | None
) -> Iterator[Chunk]:
    top = next(blocks, (1, "\n"))[1]
    header = _find_header(name, top, score, columns)
    for line, text in chain([(header.line + 1, top.split("\n", header.line)[-1])], blocks):
        if text.count("\n") * len(header.names) > _MAX_CELLS:
            raise HeadraceError(
                f"{name} has {len(header.names):,} columns, and rows with far fewer cells; "
                "remove the columns that are not needed"
            )
        yield _chunk(line, text, header)


def _find_header(name: str, top: str, score: HeaderScore, columns: str | None) -> _Header:
    """The line and separator with the most known names or, failing that, the most cells."""
    candidates = []
    for number, line in enumerate(top.split("\n", _TITLE_LINES)[:-1], 1):
        for separator in _SEPARATORS:
            cells = re.findall(_cell(separator, True), line[:_LONGEST_LINE] + "\n")
            cells = [cell.removesuffix(separator).removesuffix("\n") for cell in cells]
            names = [cell.strip().strip('"') for cell in cells]
            padded = any(cell != cell.strip() for cell in cells)
            candidates.append(_Header(number, separator, names, padded))
    best = max(candidates, key=lambda each: (*score(each.names), sum(map(bool, each.names))))
    usable = score(best.names)[0]
    if columns:
        names = [each.strip() for each in columns.split(",")]
        fitting = [each for each in candidates if len(each.names) == len(names)]
        if usable and best.names != names:
            raise HeadraceError(f"{name} has a header on line {best.line}; leave out --columns")
        if not fitting:
            raise HeadraceError(
                f"{name} has {len(best.names)} columns, and --columns names {len(names)}; "
                "give each a name, or an empty one"
            )
        return fitting[0]._replace(line=0, names=names)
    if not usable and any(map(_NUMBER_OR_DATE.fullmatch, best.names)):
        raise HeadraceError(
            f"{name} seems to have no header (line {best.line}: {', '.join(best.names)[:200]}); "
            f"name its {len(best.names)} columns in order with --columns, between commas, "
            "by names such as user, item, value and timestamp"
        )
    return best


def _cell(separator: str, padded: bool) -> str:
    """A cell and what ends it. Quotes count only if they enclose it whole."""
    space = " *" if padded else ""
    return rf"(?:{space}(?:{_QUOTED}|{_ESCAPED}){space}|[^\n]*?)(?:{re.escape(separator)}|\n)"


def _cut(text: str, header: _Header) -> tuple[pl.Series, Longs, Longs, pl.Series]:
    """Every cell in order, how many cells and lines each row ends at, and the stray quotes."""
    whole, cell = pl.Series("cell", [text]), pl.col("cell")
    trimmed = cell.str.strip_chars() if header.padded else cell
    if '"' not in text:
        rows = whole.str.split("\n")[0][:-1].str.split(header.separator)
        cells, bounds = rows.explode().to_frame("cell").select(trimmed), rows.list.len().cum_sum()
        return cells["cell"], bounds.to_numpy(), np.arange(len(rows)) + 1, pl.Series(dtype=pl.Int64)
    found = whole.str.extract_all(_cell(header.separator, header.padded))[0]
    last = found.str.ends_with("\n")
    lines = found.str.count_matches("\n", literal=True).cum_sum().filter(last)
    cells = found.str.strip_suffix(header.separator).str.strip_suffix("\n").to_frame("cell")
    inner = cell.str.strip_prefix('"').str.strip_suffix('"')
    cells = cells.select(trimmed).select(
        cell=pl.when(cell.str.contains(f"^{_QUOTED}$"))
        .then(inner.str.replace_all('""', '"', literal=True))
        .when(cell.str.contains(f"^{_ESCAPED}$"))
        .then(inner.str.replace_all(r'\\(["\\])', "$1"))
        .otherwise(cell),
        stray=cell.str.contains('^"[^"]*$'),
    )
    bounds = last.arg_true() + 1
    return (
        cells.select(trimmed)["cell"],
        bounds.to_numpy(),
        lines.to_numpy(),
        cells["stray"].arg_true(),
    )


def _chunk(line: int, text: str, header: _Header) -> Chunk:
    names, width = header.names, len(header.names)
    undecoded = not text.isascii() and re.search("[\udc80-\udcff]", text)
    cells, bounds, lines, stray = _cut(text.translate(_HIDE) if undecoded else text, header)
    # Row r has the cells from bounds[r] to bounds[r + 1], and likewise the lines.
    bounds, lines = np.append(0, bounds), np.append(0, lines)
    sizes = np.diff(bounds)
    filled = cells.replace("", None) if (cells == "").any() else cells

    def column(at: int, rows: Longs) -> pl.Series:
        places, short = pl.Series(bounds[rows] + at), np.flatnonzero(sizes[rows] <= at)
        return filled.gather(places.scatter(short, None) if len(short) else places)

    def row(at: int) -> list[str]:
        return cells[int(bounds[at]) : int(bounds[at + 1])].to_list()

    kept, errors = np.ones(len(sizes), bool), {}
    first = cells.gather(bounds[:-1]).str.strip_chars()
    if (first == "").any():
        kept = np.logical_or.reduceat((cells.str.strip_chars() != "").to_numpy(), bounds[:-1])
    unusual = kept & ((sizes > width) | ((sizes == width) & (first == names[0]).to_numpy()))
    strays = set((np.searchsorted(bounds, stray, "right") - 1).tolist())
    for at in strays.union(np.flatnonzero(unusual).tolist()):
        if at in strays:
            errors[at] = RowError("a quote is out of place: it opens a cell, and none closes it")
        elif (found := row(at)) == names:
            kept[at] = False
        elif any(map(str.strip, found[width:])):
            hint = f"quote cells that hold {header.separator!r}"
            errors[at] = RowError(f"the row has {len(found)} of {width} cells; {hint}")
    rows, places = np.flatnonzero(kept), np.cumsum(kept) - 1
    table = [column(at, rows) for at in range(width)]
    text_lines = cache(lambda: text.split("\n"))
    return Chunk(
        lines[rows] + line,
        dict(zip(names, map(_restored, table) if undecoded else table, strict=True)),
        lambda at: as_bytes("\n".join(text_lines()[lines[rows[at]] : lines[rows[at] + 1]])),
        {int(places[at]): error for at, error in errors.items()},
        names,
        sizes[rows],
    )


def _restored(cells: pl.Series) -> pl.Series | list[str]:
    if not cells.str.contains("[\U0010fe80-\U0010feff]").any():
        return cells
    return [cell.translate(_SHOW) for cell in cells.fill_null("")]
