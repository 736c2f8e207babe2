"""A file's bytes and text, a bounded block at a time."""

import gzip
import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import ParseResult
from headrace.events.cells.values import MAX_RECORD_BYTES

BLOCK_CHARACTERS = 4 << 20
BLOCK_LINES = 100_000
"""A bad row takes some 600 bytes, however short it is."""
MAX_GROWTH = 500
_FREE_GROWTH_BYTES = 8 << 20


class Block(NamedTuple):
    """What some consecutive data rows of a file gave."""

    reading: ParseResult
    lines: Sequence[int] | Longs
    """The line number of each row."""
    raw: Callable[[int], bytes]
    """A row's bytes."""
    counted: bool = True
    """False for a table, whose reader has a limit of its own on the rows."""


class _Unpacking(gzip.GzipFile):
    """Logs shrink some 5 to 50 times. What grows far more is made to exhaust memory."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(min(size, 1 << 20)))

    def _checked(self, content: bytes) -> bytes:
        packed = cast(BinaryIO, self.fileobj).tell()
        if self.tell() > max(_FREE_GROWTH_BYTES, MAX_GROWTH * packed):
            raise HeadraceError(
                f"{self.name} unpacks to over {MAX_GROWTH} times its size; "
                "if that is right, unpack it first"
            )
        return content


def open_bytes(path: Path) -> BinaryIO:
    """The file's content, unpacked if it is gzipped, whatever its name."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, _Unpacking(path)) if packed else path.open("rb")


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    """Bytes that the encoding does not allow become surrogates, so only their rows are refused."""
    with open_bytes(path) as file:
        encoding = encoding or json.detect_encoding(file.read(4))
    return io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape")


def text_blocks(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Blocks of whole lines, each with its first line's number. Every line ends in LF."""
    line = 1
    with open_text(path, encoding) as text:
        while block := _start_of_block(text):
            block += _rest_of_line(text)
            block += _rest_of_quote(text) if block.count('"') % 2 else ""
            block = block.removeprefix("\ufeff") if line == 1 else block
            yield line, block if block.endswith("\n") else block + "\n"
            line += block.count("\n")


def _start_of_block(text: io.TextIOWrapper) -> str:
    parts, room, lines = [], BLOCK_CHARACTERS, 0
    while lines < BLOCK_LINES and (part := text.read(min(room, BLOCK_LINES))):
        parts.append(part)
        room, lines = room - len(part), lines + part.count("\n")
    return "".join(parts)


def _rest_of_line(text: io.TextIOWrapper) -> str:
    """Of a line too long to be a record, only enough is kept to refuse it."""
    rest = skipped = text.readline(MAX_RECORD_BYTES + 1)
    while skipped and not skipped.endswith("\n"):
        skipped = text.readline(MAX_RECORD_BYTES)
    return rest if not rest or rest.endswith("\n") else rest + "\n"


def _rest_of_quote(text: io.TextIOWrapper) -> str:
    """A quoted cell may span lines, and must not span blocks."""
    lines, size = [], 0
    while size < MAX_RECORD_BYTES and (line := _rest_of_line(text)):
        lines.append(line)
        size += len(line)
        if line.count('"') % 2:
            break
    return "".join(lines)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
