"""Reading Kafka's compressed batches in bounded memory.

aiokafka unpacks a batch whole, and bounds a fetch only by its number of records. A broker limits
just the packed size, and 13 kB of zstd can hold 300 MB. aiokafka has no hook for either, so
`BoundedConsumer` runs on a copy of its fetcher in which three classes are replaced. Other
consumers in the process are not changed.

Headers can be of any size too, so none are kept. A schema's id in one is first put before the key
or value, where the wire format has it; a dead letter then holds all that is needed to read it.
"""

import gzip
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import cramjam
import msgspec
import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.formats.registry.frames import is_framed
from headrace.events.formats.sources import zstd

_STEP_BYTES = 1 << 20
_SCHEMA_HEADERS = {"__key_schema_id": "key", "__value_schema_id": "value"}
_SCHEMA_HEADER_BYTES = 64
"""An id, and for Protobuf the place of a message in its file."""
_MOST_HEADERS = 1000
_LZ4_BLOCK_BYTES = 4 << 20

# Places in a batch of format 2: https://kafka.apache.org/documentation/#recordbatch
_LENGTH, _MAGIC, _FLAGS, _RECORDS = 8, 16, 22, 61
_TIMES_AND_COUNT = struct.Struct(">27xqq14xi")
_CODEC_BITS, _APPEND_TIME_BIT = 0b111, 0b1000
_GZIP, _LZ4, _ZSTD = 1, 3, 4
"""Snappy is left to aiokafka, since it unpacks to at most 22 times its size."""

_AT_ONCE = {_GZIP: cramjam.gzip, _LZ4: cramjam.lz4, _ZSTD: cramjam.zstd}
_STREAMS: dict[int, Callable[[io.BytesIO], Any]] = {
    _GZIP: gzip.open,
    _LZ4: lambda packed: _Lz4Stream(packed),
    _ZSTD: zstd.open,
}


class KafkaRecord(msgspec.Struct, gc=False):
    """Replaces aiokafka's record, which takes several times as long to make."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    size: int


def _copy_of_module(name: str) -> Any:
    """Runs the module's code again, in a namespace that nobody else imports."""
    spec: Any = find_spec(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_fetcher = _copy_of_module("aiokafka.consumer.fetcher")
_consumer = _copy_of_module("aiokafka.consumer.consumer")
BoundedConsumer = _consumer.AIOKafkaConsumer
"""aiokafka's consumer, except that it gives `KafkaRecord`s and unpacks about 1 MB at a time."""


class _PartitionRecords(_fetcher.PartitionRecords):  # type: ignore[misc, name-defined]
    @staticmethod
    def _consumer_record(place: TopicPartition, raw: Any) -> KafkaRecord:
        key, value = raw.key, raw.value
        size = len(key or b"") + len(value or b"")
        record = KafkaRecord(place[0], place[1], raw.offset, raw.timestamp, key, value, size)
        if raw.headers:
            _fold_headers(record, dict(raw.headers))
        return record


def _fold_headers(record: KafkaRecord, headers: dict[str, bytes | None]) -> None:
    for name, part in _SCHEMA_HEADERS.items():
        if _is_schema_id(frame := headers.get(name)) and getattr(record, part) is not None:
            setattr(record, part, frame + getattr(record, part))


def _is_schema_id(frame: bytes | None) -> bool:
    return frame is not None and len(frame) <= _SCHEMA_HEADER_BYTES and is_framed(frame)


class _FetchResult(_fetcher.FetchResult):  # type: ignore[misc, name-defined]
    _partition_records: Any

    def getall(self, max_records: int | None = None) -> list[KafkaRecord]:
        """Stops at a number of bytes too. The next call goes on from there."""
        if not (self.check_assignment(self._topic_partition) and self.has_more()):
            return []
        records, size = [], 0
        for record in self._partition_records._records_iterator:
            records.append(record)
            size += record.size
            if size >= _STEP_BYTES or len(records) == max_records:
                self._update_position()
                return records
        self._update_position()
        self._partition_records = None
        return records


class _Batches:
    """One partition's part of a fetch."""

    def __init__(self, content: bytes) -> None:
        self._batches = batches = MemoryRecords(content)
        self.has_next, self.size_in_bytes = batches.has_next, batches.size_in_bytes
        self._rest = memoryview(content)

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        end = _LENGTH + 4 + int.from_bytes(self._rest[_LENGTH : _LENGTH + 4])
        content, self._rest = self._rest[:end], self._rest[end:]
        is_packed = content[_MAGIC] == 2 and content[_FLAGS] & _CODEC_BITS in _STREAMS
        return _PackedBatch(batch, content) if is_packed else batch


_fetcher.MemoryRecords, _fetcher.FetchResult = _Batches, _FetchResult
_fetcher.PartitionRecords = _PartitionRecords
_consumer.Fetcher = _fetcher.Fetcher


class _PackedBatch:
    """A compressed batch. Its records are unpacked here, and all else is left to aiokafka."""

    def __init__(self, batch: Any, content: memoryview) -> None:
        self._batch, self._head, self._packed = batch, content[:_RECORDS], content[_RECORDS:]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        if (plain := self._unpacked_if_small()) is None:
            return self._one_by_one()
        head = bytearray(self._head)
        head[_FLAGS] &= ~_CODEC_BITS
        batch: Iterable[Any] = DefaultRecordBatch(b"".join([head, plain]))
        return iter(batch)

    def _unpacked_if_small(self) -> bytes | None:
        """Nearly every batch is small, and aiokafka parses it far faster than `_one_by_one`."""
        codec = self._head[_FLAGS] & _CODEC_BITS
        room = np.empty(_STEP_BYTES, np.uint8)
        with suppress(cramjam.DecompressionError):
            if (size := _AT_ONCE[codec].decompress_into(self._packed, room)) < len(room):
                return room[:size].tobytes()
        return None

    def _one_by_one(self) -> Iterator["_UnpackedRecord"]:
        first_time, last_time, count = _TIMES_AND_COUNT.unpack(self._head)
        appended = bool(self._head[_FLAGS] & _APPEND_TIME_BIT)
        unpacked = _STREAMS[self._head[_FLAGS] & _CODEC_BITS](io.BytesIO(self._packed))
        with io.BufferedReader(unpacked) as stream:
            for _ in range(count):
                end = _varint(stream) + stream.tell()
                stream.read(1)  # Attributes, which no record uses.
                time, offset = first_time + _varint(stream), self.base_offset + _varint(stream)
                parts = _field(stream), _field(stream), _schema_headers(stream)
                _skip(stream, end - stream.tell())
                yield _UnpackedRecord(
                    offset, last_time if appended else time, int(appended), *parts
                )


class _Lz4Stream(io.RawIOBase):
    """Unpacks an LZ4 frame a block at a time. Kafka accepts only blocks that stand alone.

    https://github.com/lz4/lz4/blob/dev/doc/lz4_Frame_format.md
    """

    def __init__(self, packed: io.BytesIO) -> None:
        flags = packed.read(7)[4]
        packed.read(8 if flags & 0b1000 else 0)  # The header may also give the content's size.
        self._checksum_bytes = 4 if flags & 0b10000 else 0
        self._packed, self._block, self._position = packed, io.BytesIO(), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        while not (size := self._block.readinto(buffer)):
            if not (word := int.from_bytes(self._packed.read(4), "little")):
                return 0
            is_plain, length = divmod(word, 1 << 31)
            block: Any = self._packed.read(length)
            self._packed.read(self._checksum_bytes)
            if not is_plain:
                room = np.empty(_LZ4_BLOCK_BYTES, np.uint8)
                block = room[: cramjam.lz4.decompress_block_into(block, room.data, len(room))]
            self._block = io.BytesIO(block)
        self._position += size
        return size


class _UnpackedRecord(NamedTuple):
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    checksum: None = None


def _schema_headers(stream: io.BufferedIOBase) -> list[tuple[str, bytes | None]]:
    kept = []
    for _ in range(min(_varint(stream), _MOST_HEADERS)):
        name, content = (_field(stream) or b"").decode("latin-1"), _field(stream)
        if name in _SCHEMA_HEADERS and _is_schema_id(content):
            kept.append((name, content))
    return kept


def _field(stream: io.BufferedIOBase) -> bytes | None:
    """A key, value or header. If it is too long, only enough is kept for it to be refused."""
    if (size := _varint(stream)) < 0:
        return None
    kept = stream.read(min(size, MAX_RECORD_BYTES + 1))
    _skip(stream, size - len(kept))
    return kept


def _skip(stream: io.BufferedIOBase, size: int) -> None:
    for left in range(size, 0, -_STEP_BYTES):
        stream.read(min(left, _STEP_BYTES))


def _varint(stream: io.BufferedIOBase) -> int:
    """Seven bits a byte, lowest first, with the sign in the lowest bit."""
    number = shift = 0
    while byte := stream.read(1):
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (number >> 1) ^ -(number & 1)
        shift += 7
    raise CorruptRecordException("a batch ends within a record")
