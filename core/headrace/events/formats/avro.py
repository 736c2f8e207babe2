"""Avro's binary encoding: https://avro.apache.org/docs/current/specification/

A field that Headrace does not use must never spoil a record. fastavro refuses defaults, names and
logical types that registries accept, and lets five bytes ask for gigabytes, so it is not used.
"""

import bz2
import json
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain
from struct import calcsize, unpack
from typing import IO, Any
from uuid import UUID

import cramjam

from headrace.events.cells.values import Invalid, shown
from headrace.events.formats.sources import zstd

_DECIMAL_BYTES = 64
_DECIMAL_SCALE = 1000
_EMPTY_VALUES = 100_000
_MAGIC_BYTES, _MARKER_BYTES, _LONG_BYTES = 4, 16, 10
_CODECS: dict[str, Callable[[bytes], Any]] = {
    "null": bytes,
    "deflate": partial(zlib.decompress, wbits=-15),
    "snappy": lambda block: cramjam.snappy.decompress_raw(block[:-4]),  # A checksum follows.
    "zstandard": zstd.decompress,
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
    "lz4": cramjam.lz4.decompress_block,
}


def moment(units: int, per_second: int = 10**6, zone: Any = UTC) -> datetime:
    """Past the calendar's end, it is that end: the largest long often stands for "never"."""
    try:
        since = timedelta(microseconds=units * 10**6 // per_second)
        return datetime(1970, 1, 1, tzinfo=zone) + since
    except OverflowError:
        return (datetime.max if units > 0 else datetime.min).replace(tzinfo=zone)


def decimal(digits: bytes, scale: int) -> Decimal | bytes:
    """A long one stays bytes, since converting it takes quadratic time."""
    if len(digits) > _DECIMAL_BYTES or abs(scale) > _DECIMAL_SCALE:
        return digits
    return Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}")


def _day(days: int) -> date:
    return moment(days * 86_400, 1).date()


_TIMES = {
    f"{local}timestamp-{unit}": partial(moment, per_second=per_second, zone=zone)
    for local, zone in (("", UTC), ("local-", None))
    for unit, per_second in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9))
}


def _converter(node: dict[str, Any]) -> Callable[[Any], Any] | None:
    """Other logical types are read as what they are written as, so a uuid keeps its spelling."""
    match node["type"], node.get("logicalType"):
        case "long", str(name):
            return _TIMES.get(name)
        case "int", "date":
            return _day
        case "bytes" | "fixed", "decimal" if str(node.get("scale", 0)).isdecimal():
            return partial(decimal, scale=int(node.get("scale", 0)))
        case "fixed", "uuid" if node["size"] == 16:
            return lambda content: str(UUID(bytes=content))
    return None


class Cursor:
    """Reads primitive values from bytes. It raises `IndexError` at their end."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self._empty_values = data, 0, 0

    def long(self) -> int:
        """Seven bits a byte, lowest first, with the sign in the lowest bit."""
        data, at = self.data, self.at
        number, shift = data[at], 7
        if number >= 0x80:
            number &= 0x7F
            while (byte := data[at := at + 1]) >= 0x80:
                number |= (byte & 0x7F) << shift
                if (shift := shift + 7) >= 7 * _LONG_BYTES:
                    raise Invalid("a number is too long")
            number |= byte << shift
        self.at = at + 1
        return (number >> 1) ^ -(number & 1)

    def take(self, size: int) -> bytes:
        content = self.data[self.at : self.at + size]
        if len(content) != size:
            raise IndexError
        self.at += size
        return content

    def string(self) -> str | bytes:
        """One that is not UTF-8 stays bytes, which are refused only if the field is used."""
        size, start = self.long(), self.at
        self.at = end = start + size  # As `take`, without the cost of a call.
        if len(content := self.data[start:end]) != size:
            raise IndexError
        try:
            return content.decode()
        except UnicodeDecodeError:
            return content

    def empty(self) -> None:
        """Values that take no bytes are counted, since the record's size does not limit them."""
        self._empty_values += 1
        if self._empty_values > _EMPTY_VALUES:
            raise Invalid(f"it has over {_EMPTY_VALUES:,} empty values")

    def blocks(self) -> Iterator[int]:
        """An array or a map comes in blocks. This gives the number of entries in each."""
        while count := self.long():
            if count < 0:
                self.long()  # The block's size in bytes.
            yield abs(count)

    def entries(self) -> Iterator[int]:
        return chain.from_iterable(map(range, self.blocks()))

    def floats(self, code: str) -> list[float]:
        """A whole array at once, since an embedding has hundreds. `code` is `struct`'s."""
        content = b"".join(self.take(count * calcsize(code)) for count in self.blocks())
        return list(unpack(f"<{len(content) // calcsize(code)}{code}", content))


class _FileCursor(Cursor):
    """Reads a file's header, and the counts and sizes between its blocks."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def long(self) -> int:
        content = self.take(1)
        while content[-1] >= 0x80 and len(content) < _LONG_BYTES:
            content += self.take(1)
        return Cursor(content).long()

    def take(self, size: int) -> bytes:
        if size < 0 or len(content := self._file.read(size)) < size:
            raise EOFError("it is cut short")
        return content


_Read = Callable[[Cursor], Any]

_PRIMITIVES: dict[str, _Read] = {
    "null": Cursor.empty,
    "boolean": lambda cursor: cursor.take(1) != b"\0",
    "int": Cursor.long,
    "long": Cursor.long,
    "float": lambda cursor: unpack("<f", cursor.take(4))[0],
    "double": lambda cursor: unpack("<d", cursor.take(8))[0],
    "bytes": lambda cursor: cursor.take(cursor.long()),
    "string": Cursor.string,
}


class AvroReader:
    """Turns a schema into one function for each of its types, which reads a value of that type."""

    def __init__(self, schema: Any, references: Iterable[Any] = ()) -> None:
        """Each of `references` follows those that it refers to. Raises `Invalid`."""
        self._named: dict[str, _Read] = {}
        try:
            for each in [*references, schema]:
                self._read = self._compile(each, "")
        except Exception as error:  # Any part of the JSON may be missing or of the wrong kind.
            raise Invalid(f"not an Avro schema: {error!s:.200}") from None

    def record(self, body: bytes) -> Any:
        (only,) = self.records(body, 1)
        return only

    def records(self, body: bytes, number: int) -> Iterator[Any]:
        """The `number` values that fill `body`. Raises `Invalid`."""
        cursor = Cursor(body)
        try:
            for _ in range(number):
                yield self._read(cursor)
        except IndexError:
            raise Invalid("it is cut short") from None
        except KeyError as error:
            raise Invalid(f"a union or an enum has no choice {error}") from None
        except RecursionError:
            raise Invalid("it is nested too deeply") from None
        if cursor.at < len(body):
            raise Invalid("bytes are left over")

    def _compile(self, node: Any, space: str) -> _Read:
        if isinstance(node, str):
            return _PRIMITIVES.get(node) or self._find(node, space)
        if isinstance(node, list):
            branches = {at: self._compile(each, space) for at, each in enumerate(node)}
            if "null" in node:  # It is not an empty value here: choosing the branch took a byte.
                branches[node.index("null")] = lambda cursor: None
            return lambda cursor: branches[cursor.long()](cursor)
        if node["type"] == "array" and node["items"] in ("float", "double"):
            return partial(Cursor.floats, code=node["items"][0])
        if node["type"] == "array":
            item = self._compile(node["items"], space)
            return lambda cursor: [item(cursor) for _ in cursor.entries()]
        if node["type"] == "map":
            value = self._compile(node["values"], space)
            return lambda cursor: {cursor.string(): value(cursor) for _ in cursor.entries()}
        if node["type"] in ("record", "error", "enum", "fixed"):
            return self._define(node, space)
        return _converted(self._compile(node["type"], space), node)

    def _define(self, node: dict[str, Any], space: str) -> _Read:
        own_space, _, name = node["name"].rpartition(".")
        space = own_space or (space if node.get("namespace") is None else node["namespace"])
        name = f"{space}.{name}".lstrip(".")
        if node["type"] == "enum":
            symbols = dict(enumerate(node["symbols"]))
            self._named[name] = lambda cursor: symbols[cursor.long()]
        elif node["type"] == "fixed":
            size = int(node["size"])
            read = _converted(lambda cursor: cursor.take(size), node)
            self._named[name] = read if size else Cursor.empty
        else:
            # The record is named before its fields are compiled, since it may hold itself.
            fields: list[tuple[str, _Read]] = []
            self._named[name] = partial(_read_record, fields)
            for field in node["fields"]:
                fields.append((str(field["name"]), self._compile(field["type"], space)))
        return self._named[name]

    def _find(self, name: str, space: str) -> _Read:
        if read := self._named.get(f"{space}.{name}") or self._named.get(name):
            return read
        raise Invalid(f"the type {shown(name)} is not defined")


def _read_record(fields: list[tuple[str, _Read]], cursor: Cursor) -> dict[str, Any]:
    start, record = cursor.at, {}
    for name, read in fields:
        record[name] = read(cursor)
    if cursor.at == start:
        cursor.empty()
    return record


def _converted(read: _Read, node: dict[str, Any]) -> _Read:
    convert = _converter(node)
    return (lambda cursor: convert(read(cursor))) if convert else read


def container_records(file: IO[bytes]) -> Iterator[Any]:
    """The values in an Avro file. A damaged one raises errors of many kinds."""
    cursor = _FileCursor(file)
    cursor.take(_MAGIC_BYTES)
    header = {cursor.take(cursor.long()): cursor.take(cursor.long()) for _ in cursor.entries()}
    marker = cursor.take(_MARKER_BYTES)
    reader = AvroReader(json.loads(header[b"avro.schema"]))
    if (codec := header.get(b"avro.codec", b"null").decode()) not in _CODECS:
        raise Invalid(f"its codec {shown(codec)} is unknown")
    while file.peek(1):  # type: ignore[attr-defined]
        number, block = cursor.long(), cursor.take(cursor.long())
        yield from reader.records(bytes(_CODECS[codec](block)), number)
        if cursor.take(_MARKER_BYTES) != marker:
            raise Invalid("a block does not end with the file's marker")
