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
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

_CHUNK_BYTES = 1_000_000
_CHUNKS_A_KEY = 8
"""Redis frees a key, or moves it to another node, in one go, and serves no one meanwhile."""
_UNCLAIMED_SECONDS = 3600

# A key never exists without its expiry, wherever the writer is killed.
_START_KEY = """#!lua
redis.call('HSET', KEYS[1], ARGV[1], '')
redis.call('EXPIRE', KEYS[1], ARGV[2])
"""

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
    chunks_a_key: int = _CHUNKS_A_KEY


def blob_keys(server: Server, blob: Blob) -> list[str]:
    step = blob.chunks_a_key
    return [_key(server, blob.id, number, step) for number in range(0, blob.chunks, step)]


def write_blob(server: Server, arrays: dict[str, Array]) -> Blob:
    """The blob expires unless the manifest takes it in, so a killed writer leaves nothing."""
    contents: _Contents = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    packed = (bytes(zstd.compress(piece, level=1)) for piece in _pieces(arrays.values()))
    name, digest, size = secrets.token_hex(8), xxh3_128(), 0
    with server.session() as session:
        for number, chunk in enumerate(chain([msgspec.json.encode(contents)], packed)):
            digest.update(chunk)
            size += len(chunk)
            key = _key(server, name, number, _CHUNKS_A_KEY)
            if number % _CHUNKS_A_KEY == 0:
                session.call(script(_START_KEY, [key], number, _UNCLAIMED_SECONDS))
            session.pipeline(("HSET", key, number, chunk), ("EXPIRE", key, _UNCLAIMED_SECONDS))
        blob = Blob(name, size, number + 1, digest.hexdigest(), version("headrace"))
        lengths = session.pipeline(*(("HLEN", key) for key in blob_keys(server, blob)))
        if sum(lengths) != blob.chunks:
            raise HeadraceError("Redis evicted the model while it was written; raise maxmemory")
    return blob


def read_blob(server: Server, blob: Blob) -> dict[str, Array]:
    first, *chunks = checked_chunks(server, blob)
    contents = msgspec.json.decode(first, type=_Contents)
    arrays = {name: np.empty(shape, dtype) for name, (dtype, shape) in contents.items()}
    for piece, chunk in zip(_pieces(arrays.values()), chunks, strict=True):
        zstd.decompress_into(chunk, piece)
    return arrays


def checked_chunks(server: Server, blob: Blob) -> list[bytes]:
    digest, chunks = xxh3_128(), []
    with server.session() as session:
        for number in range(blob.chunks):
            key = _key(server, blob.id, number, blob.chunks_a_key)
            chunks.append(session.call(("HGET", key, number)) or b"")
            digest.update(chunks[-1])
    if digest.hexdigest() != blob.checksum:
        raise HeadraceError(
            f"the Redis key {server.keys.blob}{blob.id} is missing or fails its checksum"
        )
    return chunks


def _key(server: Server, name: str, chunk: int, chunks_a_key: int) -> str:
    part = chunk // chunks_a_key
    return server.keys.blob + (f"{name}:{part}" if part else name)


def _pieces(arrays: Iterable[Array]) -> Iterator[memoryview]:
    for array in arrays:
        content = array.ravel().view(np.uint8)
        for start in range(0, len(content), _CHUNK_BYTES):
            yield content[start : start + _CHUNK_BYTES].data
