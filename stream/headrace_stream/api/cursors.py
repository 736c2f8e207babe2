"""A cursor says which items were shown so far, so any process can give the next page.

It holds the keys of its own page. Following it moves them to Redis, so a cursor does not grow,
and a list that nobody pages through costs no write.
"""

import secrets
import struct
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh32_digest

from headrace.client.requests import MOST_ITEMS
from headrace.errors import HeadraceError
from headrace.store.cursors import read_shown, write_shown
from headrace_stream.api.errors import ApiError
from headrace_stream.api.redis_breaker import RedisBreaker

MOST_PAGED = 20_000
"""Each page takes time for every item before it."""
_KEY_BYTES, _CHECK_BYTES = 8, 4
_HEAD = struct.Struct("<8sI4s")
_VERSION = 2
"""It seeds the checksum, so a cursor of another layout is refused."""
_START_AGAIN = "; start again from the first page"


class Cursor(NamedTuple):
    name: bytes = b""
    """Of the record in Redis."""
    stored: bytes = b""
    carried: bytes = b""
    """Both are the keys of items: those in Redis, and those in the cursor's own text."""

    def shown(self) -> tuple[int, ...]:
        return tuple(memoryview(self.stored + self.carried).cast("Q"))

    def after(self, page: Sequence[int]) -> str:
        """The text of the cursor that leads on from this page."""
        head = _HEAD.pack(self.name, len(self.stored), xxh32_digest(self.stored))
        data = head + self.carried + struct.pack(f"{len(page)}Q", *page)
        return urlsafe_b64encode(data + xxh32_digest(data, _VERSION)).rstrip(b"=").decode()


FIRST_PAGE = Cursor()


def follow_cursor(text: str, k: int, breaker: RedisBreaker) -> Cursor:
    """`k` is the size of the page that it leads to."""
    name, size, checksum, carried = _parse(text)
    if size + len(carried) > MOST_PAGED * _KEY_BYTES:
        raise ApiError(f"paging ends after {MOST_PAGED:,} items; narrow the filters", "cursor")
    server, stored = breaker.store.server, b""
    if size:
        breaker.require_redis()
        if xxh32_digest(stored := read_shown(server, name, size)) != checksum:
            cause = "the cursor is over an hour old, or an earlier page was made anew"
            raise ApiError(cause + _START_AGAIN, "cursor")
    else:
        name = secrets.token_bytes(len(name))  # Many visitors may hold the same first page.
    try:
        breaker.require_redis()
        write_shown(server, name, size, carried)
    except HeadraceError:
        # While Redis takes no writes, the cursor carries the keys for as long as a URL has room.
        if len(carried) // _KEY_BYTES + k > MOST_ITEMS:
            raise
        return Cursor(name, stored, carried)
    return Cursor(name, stored + carried)


def _parse(text: str) -> tuple[bytes, int, bytes, bytes]:
    with suppress(ValueError, struct.error):
        whole = b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
        data, check = whole[:-_CHECK_BYTES], whole[-_CHECK_BYTES:]
        (name, size, checksum), keys = _HEAD.unpack_from(data), data[_HEAD.size :]
        fits = len(keys) <= MOST_ITEMS * _KEY_BYTES and not (size | len(keys)) % _KEY_BYTES
        if fits and check == xxh32_digest(data, _VERSION):
            return name, size, checksum, keys
    cause = "the cursor is cut short, altered or from an earlier version of Headrace"
    raise ApiError(cause + _START_AGAIN, "cursor")
