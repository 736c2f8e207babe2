"""An engine's arrays in Redis: compressed in chunks, checksummed, and never pickled."""

import secrets
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from itertools import chain

import msgspec
import numpy as np
from cramjam import zstd
from xxhash import xxh3_128

from headrace.arrays import Array
from headrace.errors import HeadraceError
from headrace.store.server import Server

_CHUNK_BYTES = 1_000_000
_UNCLAIMED_SECONDS = 3600

_Contents = dict[str, tuple[str, tuple[int, ...]]]
"""Each array's type and shape."""


class Blob(msgspec.Struct, frozen=True):
    id: str
    size: int
    """In Redis, in bytes."""
    chunks: int
    checksum: str
    version: str
    """Of the Headrace that wrote it."""


def write_blob(server: Server, arrays: dict[str, Array]) -> Blob:
    """The blob expires unless the lineup takes it in, so a killed writer leaves nothing."""
    contents: _Contents = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    packed = (bytes(zstd.compress(piece, level=1)) for piece in _pieces(arrays.values()))
    name, digest, size = secrets.token_hex(8), xxh3_128(), 0
    key = server.keys.blob + name
    with server.session() as session:
        for number, chunk in enumerate(chain([msgspec.json.encode(contents)], packed)):
            digest.update(chunk)
            size += len(chunk)
            session.pipeline(
                ("MULTI",),
                ("HSET", key, number, chunk),
                ("EXPIRE", key, _UNCLAIMED_SECONDS),
                ("EXEC",),
            )
        if session.call(("HLEN", key)) != number + 1:
            raise HeadraceError("Redis evicted the model while it was written; raise maxmemory")
    return Blob(name, size, number + 1, digest.hexdigest(), version("headrace"))


def read_blob(server: Server, blob: Blob) -> dict[str, Array]:
    first, *chunks = checked_chunks(server, blob)
    contents = msgspec.json.decode(first, type=_Contents)
    arrays = {name: np.empty(shape, dtype) for name, (dtype, shape) in contents.items()}
    for piece, chunk in zip(_pieces(arrays.values()), chunks, strict=True):
        zstd.decompress_into(chunk, piece)
    return arrays


def checked_chunks(server: Server, blob: Blob) -> list[bytes]:
    key, digest, chunks = server.keys.blob + blob.id, xxh3_128(), []
    with server.session() as session:
        for number in range(blob.chunks):
            chunks.append(session.call(("HGET", key, number)) or b"")
            digest.update(chunks[-1])
    if digest.hexdigest() != blob.checksum:
        raise HeadraceError(f"the Redis key {key} is missing or fails its checksum")
    return chunks


def _pieces(arrays: Iterable[Array]) -> Iterator[memoryview]:
    for array in arrays:
        content = array.ravel().view(np.uint8)
        for start in range(0, len(content), _CHUNK_BYTES):
            yield content[start : start + _CHUNK_BYTES].data
