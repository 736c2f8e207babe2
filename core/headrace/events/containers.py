"""Tells a file's format by its content, and takes its records out, whatever they describe."""

from collections.abc import Iterator
from gzip import GzipFile
from itertools import chain
from pathlib import Path
from typing import Literal

import polars as pl

from headrace.errors import HeadraceError
from headrace.events.blocks import as_bytes, open_bytes, text_blocks
from headrace.events.presets.snowplow import is_plainly_tsv, is_tsv
from headrace.settings.events import EventSettings

Form = Literal["parquet", "json", "json lines", "snowplow", "csv"]
TextBlocks = Iterator[tuple[int, str]]

_FREE_ROWS = 500_000
_ROWS_A_BYTE = 100
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zX": "compressed with xz; unpack it, or use gzip",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
}


def sniff(path: Path, settings: EventSettings) -> tuple[Form, TextBlocks]:
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic in _OTHER_FORMATS:
        raise HeadraceError(f"{path} is {_OTHER_FORMATS[magic]}")
    if magic == b"PAR1":
        return "parquet", iter(())
    rest = text_blocks(path, settings.encoding)
    first = next(rest, (1, ""))
    blocks, top = chain([first], rest), first[1][:100_000].lstrip()
    if top[:1] == "[" and top[1:].lstrip()[:1] in ("{", "]"):
        return "json", blocks
    if top.startswith("{\n "):  # One object, indented.
        return "json", blocks
    lines = as_bytes(first[1][:100_000]).split(b"\n", 50)[:50]
    if is_plainly_tsv(lines[0]) or (settings.preset == "snowplow" and _is_headless(lines)):
        return "snowplow", blocks
    # A damaged first line, as `tail -c` leaves, does not make JSON Lines a CSV file.
    if not top or top.startswith("{") or top.partition("\n")[2].startswith('{"'):
        return "json lines", blocks
    return "csv", blocks


def _is_headless(lines: list[bytes]) -> bool:
    """A warehouse's table is as wide as Snowplow's TSV, but has a header and more columns."""
    return any(map(is_tsv, lines)) and not any(b"unstruct_event_" in line.lower() for line in lines)


def json_lines(first: int, text: str) -> tuple[list[bytes], list[int]]:
    """The lines that are not blank, and their numbers."""
    lines = as_bytes(text).split(b"\n")
    numbers = [number for number, line in enumerate(lines, first) if line.strip()]
    return list(filter(bytes.strip, lines)), numbers


def check_rows(path: Path, rows: int) -> None:
    """Gzipped logs take some 5 to 10 bytes a row. Far fewer would let a small file fill memory."""
    if rows > _FREE_ROWS and rows > path.stat().st_size:
        raise HeadraceError(
            f"{path} unpacks to more rows than it has bytes; if that is right, unpack it first"
        )


def parquet_frames(path: Path, step: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """`step` rows at a time, each with the place of its first."""
    with open_bytes(path) as file:
        scan = pl.scan_parquet(file.read() if isinstance(file, GzipFile) else file)
        size = scan.select(pl.len()).collect().item()
        if size > max(_FREE_ROWS, _ROWS_A_BYTE * path.stat().st_size):
            raise HeadraceError(
                f"{path} claims {size:,} rows, over {_ROWS_A_BYTE} for each of its bytes; "
                "if that is right, save it as CSV"
            )
        for start in range(0, max(size, 1), step):
            yield start, scan.slice(start, step).collect()
