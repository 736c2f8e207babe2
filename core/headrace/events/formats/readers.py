"""Takes a file's records out, a bounded chunk at a time, whatever they describe."""

from collections.abc import Iterator, Sequence
from gzip import GzipFile
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.formats.parsing import FORMATS
from headrace.events.formats.text import as_bytes, open_bytes, open_text, text_blocks
from headrace.events.presets.snowplow import is_tsv_header
from headrace.settings.events import EventSettings

_FREE_ROWS = 500_000
_ROWS_A_BYTE = 100
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zX": "compressed with xz; unpack it, or use gzip",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
}
_PARQUET_ROWS = 250_000
_VENDOR_ROWS = 20_000  # These become Python objects.


class Chunk(NamedTuple):
    lines: Sequence[int]
    """Each row's line, or its number from 1."""
    content: pl.DataFrame | list[bytes] | str
    """A table, a payload for each row, or text with a payload on each line."""

    def payloads(self) -> tuple[list[bytes], Sequence[int]]:
        """And their lines. Not for a table."""
        if not isinstance(self.content, str):
            return cast(list[bytes], self.content), self.lines
        lines = as_bytes(self.content).split(b"\n")
        numbers = [number for number, line in enumerate(lines, self.lines[0]) if line.strip()]
        return list(filter(bytes.strip, lines)), numbers


def read_chunks(path: Path, settings: EventSettings) -> Iterator[Chunk] | None:
    """None for CSV, whose header is found by the columns that the caller looks for."""
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic in _OTHER_FORMATS:
        raise HeadraceError(f"{path} is {_OTHER_FORMATS[magic]}")
    if not (fitting := [each for each in FORMATS.values() if each.magic == magic]):
        top = next(text_blocks(path, settings.encoding), (1, ""))[1][:100_000]
        fitting = [
            each for each in FORMATS.values() if each.is_text and each.is_text(top, settings)
        ]
    return globals()[fitting[0].reader](path, settings) if fitting else None


def check_rows(path: Path, rows: int) -> None:
    """Gzipped logs take some 5 to 10 bytes a row. Far fewer would let a small file fill memory."""
    if rows > _FREE_ROWS and rows > path.stat().st_size:
        raise HeadraceError(
            f"{path} unpacks to more rows than it has bytes; if that is right, unpack it first"
        )


def parquet_frames(path: Path, settings: EventSettings) -> Iterator[Chunk]:
    step = _VENDOR_ROWS if settings.preset else _PARQUET_ROWS
    with open_bytes(path) as file:
        scan = pl.scan_parquet(file.read() if isinstance(file, GzipFile) else file)
        size = scan.select(pl.len()).collect().item()
        if size > max(_FREE_ROWS, _ROWS_A_BYTE * path.stat().st_size):
            raise HeadraceError(
                f"{path} claims {size:,} rows, over {_ROWS_A_BYTE} for each of its bytes; "
                "if that is right, save it as CSV"
            )
        for start in range(0, max(size, 1), step):
            yield Chunk(
                range(start + 1, min(start + step, size) + 1), scan.slice(start, step).collect()
            )


def line_blocks(path: Path, settings: EventSettings) -> Iterator[Chunk]:
    for first, text in text_blocks(path, settings.encoding):
        yield Chunk(range(first, first + text.count("\n")), text)


def snowplow_lines(path: Path, settings: EventSettings) -> Iterator[Chunk]:
    """Its TSV has no header unless one was added, and its quotes are JSON's, not CSV's."""
    for payloads, numbers in map(Chunk.payloads, line_blocks(path, settings)):
        kept = [not is_tsv_header(payload) for payload in payloads]
        yield Chunk(list(compress(numbers, kept)), list(compress(payloads, kept)))


STEP_CHARACTERS = 1 << 18

_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")], _NESTING[list(b"]}")] = 1, -1
_check = msgspec.json.Decoder(msgspec.Raw).decode


def array_values(path: Path, settings: EventSettings) -> Iterator[Chunk]:
    """Those of an array, or the file's one object."""
    with open_text(path, settings.encoding) as text:
        first = text.read(1).removeprefix("\ufeff")
        while not first.strip():
            first = text.read(1) or "["
        rest = map(as_bytes, iter(lambda: text.read(STEP_CHARACTERS), ""))
        done = 0
        try:
            for values in _split(rest if first == "[" else chain([first.encode()], rest, [b"]"])):
                if not done and values == [b""]:
                    values = []
                for value in values:
                    if len(value) <= MAX_RECORD_BYTES:
                        _check(value)
                    done += 1
                yield Chunk(range(done - len(values) + 1, done + 1), values)
        except (msgspec.DecodeError, RecursionError) as error:
            raise HeadraceError(
                f"{path} is neither JSON Lines nor one whole JSON value: row {done + 1:,}: {error}"
            ) from None


def _split(parts: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Cuts what follows an array's `[` at its own commas."""
    begun, escape, quoted, depth = b"", b"", False, 0
    for part in parts:
        plain = (escape + part).replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(escape) :]
        codes = np.frombuffer(plain, np.uint8)
        in_text = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
        depths = depth + np.cumsum(_NESTING[codes] * ~in_text)
        escape, quoted, depth = b"\\" * plain.endswith(b"\\"), in_text[-1], depths[-1]
        closing = np.flatnonzero(depths < 0)[:1].tolist()
        commas = np.flatnonzero((codes == ord(",")) & (depths == 0) & ~in_text).tolist()
        cuts = [-1, *commas, *closing, len(part)]
        values = [part[start + 1 : end] for start, end in pairwise(cuts)]
        # Of a value too long to be a record, only enough is kept to refuse it.
        values[0] = begun + values[0][: MAX_RECORD_BYTES + 1 - len(begun)]
        begun = values.pop()
        if closing and (part[closing[0] :].rstrip() != b"]" or any(map(bytes.strip, parts))):
            raise msgspec.DecodeError("something follows the end of the array")
        if values:
            yield [each.strip() if len(each) <= MAX_RECORD_BYTES else each for each in values]
        if closing:
            return
    raise msgspec.DecodeError("the file is cut short")
