"""The frame of a backup file: named, compressed sections and a checksum."""

import fcntl
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp
from typing import Any, BinaryIO

import msgspec
from cramjam import zstd
from xxhash import xxh3_128

from headrace.errors import HeadraceError

_NAME = b"headrace backup "
_MAGIC = _NAME + b"1\n"
_HEAD = struct.Struct("<16sQ")
"""A section's kind and length."""
_END = "end"
_READ_BYTES = 1 << 20
_PARTIAL = ".headrace-partial-"


def write_archive(path: Path, sections: Iterable[tuple[str, object]]) -> None:
    """`path` holds what it held, or the whole archive. Only its owner can read it."""
    if path.exists() and not _is_replaceable(path):
        raise HeadraceError(f"{path} exists and is not a backup; name another file")
    _remove_abandoned(path.parent)
    digest, (descriptor, partial) = xxh3_128(_MAGIC), mkstemp(prefix=_PARTIAL, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_MAGIC)
            for kind, content in sections:
                section = _section(kind, bytes(zstd.compress(msgspec.msgpack.encode(content), 1)))
                digest.update(section)
                file.write(section)
            file.write(_section(_END, digest.digest()))
            file.flush()
            os.fsync(file.fileno())
            Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """A partial file is locked for as long as its writer lives."""
    for partial in folder.glob(_PARTIAL + "*"):
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


class Archive:
    """Checks the whole file as it opens."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        """By kind, each section's start and length."""
        if (magic := file.read(len(_MAGIC))) != _MAGIC:
            if magic.startswith(_NAME) and len(magic) == len(_MAGIC):
                raise HeadraceError(f"{file.name} is from a later Headrace; restore it with that")
            raise HeadraceError(f"{file.name} is not a backup; `headrace backup` writes one")
        if not self._is_whole():
            raise HeadraceError(f"{file.name} is cut short or damaged; use another copy")

    def sections(self, kind: str, shape: Any) -> Iterator[Any]:
        for start, length in self.places.get(kind, ()):
            self._file.seek(start)
            yield msgspec.msgpack.decode(
                bytes(zstd.decompress(self._file.read(length))), type=shape
            )

    def _is_whole(self) -> bool:
        file, digest = self._file, xxh3_128(_MAGIC)
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            name, length = _HEAD.unpack(head)
            if (kind := name.rstrip(b"\0").decode(errors="replace")) == _END:
                return head + file.read(_READ_BYTES) == _section(_END, digest.digest())
            self.places[kind].append((file.tell(), length))
            digest.update(head)
            while length and (content := file.read(min(length, _READ_BYTES))):
                digest.update(content)
                length -= len(content)
        return False


def _section(kind: str, content: bytes) -> bytes:
    return _HEAD.pack(kind.encode(), len(content)) + content


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_NAME)) in (_NAME, b"")
