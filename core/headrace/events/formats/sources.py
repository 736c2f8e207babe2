"""What a path stands for, and its bytes and text, a bounded block at a time."""

import errno
import gzip
import io
import json
import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from glob import glob
from pathlib import Path
from tempfile import NamedTemporaryFile, gettempdir
from typing import IO, Any
from urllib.parse import unquote
from zipfile import ZipFile

from xxhash import xxh3_64

from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_RECORD_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

ZstdError = zstd.ZstdError
BLOCK_CHARACTERS = 4 << 20
BLOCK_LINES = 100_000
"""Lines are limited too, because the error for a bad row takes some 600 bytes of memory."""
_MAX_GROWTH = 500
_FREE_GROWTH_BYTES = 8 << 20
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT
"""The last is how `tempfile` says that it can write to no folder."""


@dataclass
class Source:
    """One file, which can be read again and again."""

    name: str
    path: Path
    partition: dict[str, str] = field(default_factory=dict)
    """The columns that its folders give, as in `event=view/part-0.parquet`."""

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unpacked if it is gzip, zstd or zip, whatever its name."""
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            magic = file.peek(4)
            unpacked: Any = None
            if magic.startswith(b"\x1f\x8b"):
                unpacked = stack.enter_context(gzip.open(file))
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                unpacked = stack.enter_context(zstd.open(file))
            elif magic.startswith(b"PK\x03\x04"):
                unpacked = self._member(stack.enter_context(ZipFile(file)))
                file.seek(0)
            yield io.BufferedReader(_Unpacking(self.name, unpacked, file)) if unpacked else file

    def _member(self, archive: ZipFile) -> Any:
        """None for a workbook, which is read as the archive that it is."""
        size = sum(member.file_size for member in archive.infolist())
        _check_growth(self.name, size, self.path.stat().st_size)
        names = [name for name in archive.namelist() if name[-1] != "/" and _is_data(Path(name))]
        if "xl/workbook.xml" in names:
            return None
        if len(names) != 1:
            raise HeadraceError(
                f"{self.name} is a zip archive of {len(names)} files ({', '.join(names)[:200]}); "
                "unpack it and name one or, if it is a workbook, save the sheet as CSV or xlsx"
            )
        return archive.open(names[0])

    @cached_property
    def content_hash(self) -> int:
        digest = xxh3_64()
        with self.open() as file:
            while content := file.read(1 << 20):
                digest.update(content)
        return digest.intdigest()

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[IO[str]]:
        """Bytes that the encoding forbids become surrogates, so only their rows are refused."""
        with self.open() as file:
            encoding = encoding or json.detect_encoding(file.read(4))
        with self.open() as file:
            yield io.TextIOWrapper(file, encoding, "surrogateescape")

    def text_blocks(self, encoding: str | None) -> Iterator[tuple[int, str]]:
        """Blocks of whole lines, each with its first line's number. Every line ends in LF."""
        line = 1
        with self.open_text(encoding) as text:
            while block := _start_of_block(text):
                block += _rest_of_line(text)
                block += _rest_of_quote(text) if block.count('"') % 2 else ""
                block = block.removeprefix("\ufeff") if line == 1 else block
                yield line, block if block.endswith("\n") else block + "\n"
                line += block.count("\n")


def find_sources(path: Path) -> list[Source]:
    """A file; `-` or a pipe, which is copied to disk; or the parts of a folder or a glob."""
    if str(path) == "-":
        return [_copied("standard input", sys.stdin.buffer)]
    if path.is_dir():
        if (path / "_delta_log").exists():
            raise HeadraceError(f"{path} is a Delta table, which keeps old parts; export it first")
        parts = [each for each in path.rglob("*") if _is_data(each.relative_to(path))]
    elif path.is_file():
        return [Source(str(path), path)]
    elif path.exists():
        with path.open("rb") as pipe:
            return [_copied(str(path), pipe)]
    else:
        found = map(Path, glob(str(path), recursive=True))  # noqa: PTH207 (it may be absolute)
        parts = [each for each in found if _is_data(Path(each.name))]
    if not (parts := sorted(filter(Path.is_file, parts))):
        raise HeadraceError(f"cannot read {path}: No such file")
    return [Source(str(part), part, _partition(part)) for part in parts]


def _is_data(path: Path) -> bool:
    """False for `_SUCCESS`, `.part-0.crc` or `__MACOSX/log.csv`."""
    return not any(part.startswith(("_", ".")) for part in path.parts)


def _partition(path: Path) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
    return {name: unquote(text).replace("__HIVE_DEFAULT_PARTITION__", "") for name, text in pairs}


@contextmanager
def writing_temporary_file() -> Iterator[None]:
    """Keeps a fault of the temporary folder from being taken for a fault of the input."""
    folder = "any folder"
    try:
        folder = gettempdir()
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise HeadraceError(
            f"cannot write a temporary file in {folder}: {error.strerror}; "
            "make room there, or set TMPDIR to a folder that has more"
        ) from None


def _copied(name: str, stream: IO[bytes]) -> Source:
    with writing_temporary_file(), NamedTemporaryFile(prefix="headrace-", delete=False) as copy:
        source = Source(name, Path(copy.name))
        weakref.finalize(source, os.unlink, copy.name)
        shutil.copyfileobj(stream, copy)
    return source


class _Unpacking(io.RawIOBase):
    def __init__(self, name: str, unpacked: Any, packed: IO[bytes]) -> None:
        self._name, self._unpacked, self._packed = name, unpacked, packed

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._unpacked.readinto(buffer)
        _check_growth(self._name, self._unpacked.tell(), self._packed.tell())
        return size


def _check_growth(name: str, unpacked: int, packed: int) -> None:
    """Logs shrink some 5 to 50 times. What grows far more is made to exhaust memory."""
    if unpacked > max(_FREE_GROWTH_BYTES, _MAX_GROWTH * packed):
        raise HeadraceError(
            f"{name} unpacks to over {_MAX_GROWTH} times its size; "
            "if that is right, unpack it first"
        )


def _start_of_block(text: IO[str]) -> str:
    parts, room, lines = [], BLOCK_CHARACTERS, 0
    while lines < BLOCK_LINES and (part := text.read(min(room, BLOCK_LINES))):
        parts.append(part)
        room, lines = room - len(part), lines + part.count("\n")
    return "".join(parts)


def _rest_of_line(text: IO[str]) -> str:
    """If the line is too long for a record, only enough is kept for it to be refused."""
    rest = skipped = text.readline(MAX_RECORD_BYTES + 1)
    while skipped and not skipped.endswith("\n"):
        skipped = text.readline(MAX_RECORD_BYTES)
    return rest if not rest or rest.endswith("\n") else rest + "\n"


def _rest_of_quote(text: IO[str]) -> str:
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
