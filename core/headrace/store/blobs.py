"""An engine's arrays in Redis: checksummed, in chunks, and never pickled."""

import io
import secrets

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from headrace.arrays import Array
from headrace.errors import HeadraceError
from headrace.store.server import Server

_CHUNK_BYTES = 1_000_000
_UNCLAIMED_SECONDS = 3600


class Blob(msgspec.Struct, frozen=True):
    id: str
    size: int
    checksum: str


def write_blob(server: Server, arrays: dict[str, Array]) -> Blob:
    """The blob expires unless the catalogue takes it in, so a killed writer leaves nothing."""
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    data = archive.getbuffer()
    blob = Blob(secrets.token_hex(8), len(data), xxh3_128_hexdigest(data))
    key = server.keys.blob + blob.id
    with server.session() as session:
        for start in range(0, blob.size, _CHUNK_BYTES):
            chunk = bytes(data[start : start + _CHUNK_BYTES])
            session.pipeline(
                ("MULTI",),
                ("HSET", key, start, chunk),
                ("EXPIRE", key, _UNCLAIMED_SECONDS),
                ("EXEC",),
            )
        if session.call(("HLEN", key)) != len(range(0, blob.size, _CHUNK_BYTES)):
            raise HeadraceError("Redis evicted the model while it was written; raise maxmemory")
    return blob


def read_blob(server: Server, blob: Blob) -> dict[str, Array]:
    key, archive = server.keys.blob + blob.id, io.BytesIO()
    with server.session() as session:
        for start in range(0, blob.size, _CHUNK_BYTES):
            archive.write(session.call(("HGET", key, start)) or b"")
    if xxh3_128_hexdigest(archive.getbuffer()) != blob.checksum:
        raise HeadraceError(f"the Redis key {key} is missing or fails its checksum")
    archive.seek(0)
    with np.load(archive, allow_pickle=False) as arrays:
        return dict(arrays)
