"""A cursor holds the keys of the items shown so far, so any process can give the next page."""

import struct
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress

from xxhash import xxh32_digest

from headrace.client.requests import MOST_ITEMS
from headrace_stream.api.errors import ApiError

_KEY_BYTES, _CHECK_BYTES = 8, 4


def write_cursor(shown: Sequence[int]) -> str:
    """Empty past `MOST_ITEMS`: a longer one would not pass a proxy's limit on URLs."""
    if len(shown) > MOST_ITEMS:
        return ""
    keys = struct.pack(f"<{len(shown)}Q", *shown)
    return urlsafe_b64encode(keys + xxh32_digest(keys)).rstrip(b"=").decode()


def read_cursor(cursor: str) -> tuple[int, ...]:
    if not cursor:
        return ()
    with suppress(ValueError, struct.error):
        data = b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
        keys, check = data[:-_CHECK_BYTES], data[-_CHECK_BYTES:]
        if check == xxh32_digest(keys) and (count := len(keys) // _KEY_BYTES) <= MOST_ITEMS:
            return struct.unpack(f"<{count}Q", keys)
    raise ApiError("the cursor is cut short or altered; pass it on as it was given", "cursor")
