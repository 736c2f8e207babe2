"""Records that could not be read, kept with their bytes and the reason."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import msgspec
import structlog
from xxhash import xxh3_128_digest

from headrace.store.histories.suppression import (
    LAST,
    read_erasure_records,
    read_erasures,
    set_erasure_field,
)
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.connection import Server
from headrace.store.redis.session import STEP, Argument, Command, Session, script

_FIELD = re.compile(r'"([^"\\]{1,64})"\s*+:\s*+(?:"((?:[^"\\]|\\.)*+)|(-?\d++))')
_USER_NAME = re.compile(r"(?i)(user|visitor|customer|anonymous)[\W_]?(pseudo)?[\W_]?(id)?$")
_OTHER_NAME = re.compile(r"(?i)item|product|movie|article|sku|value|rating|time|event|list|^id$")
_CELL_BREAK = re.compile(r'[,;|"\x00-\x1f\ufffd]')


def likely_owners(raw: bytes, key: bytes | None) -> set[str]:
    r"""The values of fields named like a user's. Failing those, whatever else might be an id.

    >>> likely_owners(b'{"item": "7", "userId": 17, "timesta', b"partition-key")
    {'17'}
    >>> sorted(likely_owners(b'{"item": "7", "who": "zo\\u00eb"}', b"k"))
    ['k', 'zoë']
    """
    with suppress(msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        raw = msgspec.json.encode(msgspec.msgpack.decode(raw, type=dict))
    text = raw.decode(errors="replace")
    fields = [(name, number or _unescaped(quoted)) for name, quoted, number in _FIELD.findall(text)]
    owners = {value for name, value in fields if value and _USER_NAME.search(name)}
    if not owners:
        owners = {value for name, value in fields if not _OTHER_NAME.search(name)}
        if key:
            owners.add(key.decode(errors="replace"))
        elif not fields:
            owners = set(map(str.strip, _CELL_BREAK.split(text)))
    return owners - {""}


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(f'"{quoted}"')).encode().decode()  # No lone surrogates.
    except ValueError:
        return quoted


log = structlog.get_logger()

_LETTERS = """
local letters, order, totals = KEYS[1], KEYS[2], KEYS[3]
local OVERHEAD = 200  -- what Redis spends on a letter besides its bytes
local size = tonumber(redis.call('HGET', totals, 'bytes') or 0)
local function remove(id)
  if redis.call('ZREM', order, id) == 0 then return 0 end
  size = size - redis.call('HSTRLEN', letters, id) - OVERHEAD
  return redis.call('HDEL', letters, id)
end
"""

# ARGV: the most bytes, the last erasure as it was read, then each letter's id, bytes and arrival.
# Returns how many were evicted, or nil if a user was forgotten meanwhile.
_ADD = f"""#!lua{_LETTERS}
if (redis.call('HGET', KEYS[4], 'last') or '') ~= ARGV[2] then return false end
local now, newest = redis.call('TIME'), redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]
local arrival = math.max(now[1] * 1000000 + now[2], tonumber(newest or 0))
for i = 3, #ARGV, 3 do
  if redis.call('HSETNX', letters, ARGV[i], ARGV[i + 1]) == 1 then
    arrival = arrival + 1
    local score = ARGV[i + 2] ~= '' and ARGV[i + 2] or string.format('%.0f', arrival)
    redis.call('ZADD', order, score, ARGV[i])
    size = size + #ARGV[i + 1] + OVERHEAD
  end
end
local evicted = 0
while size > tonumber(ARGV[1]) and redis.call('ZCARD', order) > 1 do
  evicted = evicted + remove(redis.call('ZRANGE', order, 0, 0)[1])
end
redis.call('HSET', totals, 'bytes', size)
redis.call('HINCRBY', totals, 'evicted', evicted)
return evicted
"""

_REMOVE = f"""#!lua flags=allow-oom{_LETTERS}
local removed = 0
for _, id in ipairs(ARGV) do removed = removed + remove(id) end
redis.call('HSET', totals, 'bytes', size)
return removed
"""


class DeadLetter(NamedTuple):
    origin: str
    """Where the record was: a topic, partition and offset, or a file and line."""
    raw: bytes
    reason: str
    key: bytes | None = None
    record_time: int | None = None
    """The Kafka record's key and milliseconds, which a replay may need for its user and time."""
    user: str | None = None
    """If that much of the record could be read."""
    catalog: bool = False
    """It was meant for the catalogue, and is no event."""


class DeadLetterCounts(NamedTuple):
    kept: int
    evicted: int


class DeadLetters:
    def __init__(self, server: Server, megabytes: float) -> None:
        self._server, self._keys = server, server.keys
        self._bucket = server.keys.buckets[0]
        self._most_bytes = int(megabytes * 1e6)

    def add(self, letters: Sequence[DeadLetter]) -> None:
        """The same bytes from the same origin are kept once, and a forgotten user's not at all."""
        with self._server.session() as session:
            self.add_through(session, letters)

    def add_through(
        self, session: Session, letters: Sequence[DeadLetter], arrivals: Sequence[int] = ()
    ) -> None:
        evicted = None if letters else 0
        while evicted is None:
            erasures = read_erasures(session, [self._bucket])
            refused = _forgotten(session, letters) if erasures else [False] * len(letters)
            fields: list[Argument] = [self._most_bytes, erasures.get(LAST, b"")]
            for at, letter in enumerate(letters):
                if not refused[at]:
                    arrival = arrivals[at] if arrivals else ""
                    fields += _id(letter), msgspec.msgpack.encode(letter), arrival
            evicted = session.call(self._script(_ADD, fields))
        if evicted:
            log.warning(
                "evicted the oldest dead letters; raise dead_letter_megabytes to keep more",
                evicted=evicted,
            )

    def read(self, limit: int = 100) -> list[DeadLetter]:
        """The newest first."""
        with self._server.session() as session:
            ids = session.call(("ZRANGE", self._keys.dead_letter_order, 0, limit, "REV"))[:limit]
            return [letter for letter in self._fetch(session, ids) if letter]

    def scan(self, session: Session) -> Iterator[list[tuple[DeadLetter, int]]]:
        """Those that are there now, oldest first, each with the microsecond of its arrival."""
        order, after = self._keys.dead_letter_order, b"0"
        newest = session.call(("ZRANGE", order, -1, -1, "WITHSCORES"))
        while newest:
            page = ("BYSCORE", "LIMIT", 0, STEP, "WITHSCORES")
            if not (flat := session.call(("ZRANGE", order, b"(" + after, newest[1], *page))):
                return
            found, after = zip(self._fetch(session, flat[::2]), flat[1::2], strict=True), flat[-1]
            yield [(letter, int(float(arrival))) for letter, arrival in found if letter]

    def sent_by(self, session: Session, users: Sequence[str]) -> list[DeadLetter]:
        """Those that forgetting these users would remove."""
        letters = (letter for page in self.scan(session) for letter, _ in page)
        return [letter for letter in letters if not _owners(letter).isdisjoint(users)]

    def remove(self, session: Session, letters: Sequence[DeadLetter]) -> int:
        return int(session.call(self._script(_REMOVE, list(map(_id, letters))))) if letters else 0

    def drop_forgotten(self, session: Session, is_meant: Callable[[str], bool]) -> int:
        """Removes what some users sent before they were forgotten, and returns how many letters."""
        # Whoever is adding a letter now must look again, whichever buckets had the erasure.
        set_erasure_field(session, [self._bucket], LAST, new_stamp(session))
        pages = ([letter for letter, _ in page] for page in self.scan(session))
        gone = (list(compress(page, _forgotten(session, page, is_meant))) for page in pages)
        return sum(self.remove(session, letters) for letters in gone)

    def counts(self) -> DeadLetterCounts:
        kept, evicted = self._server.pipeline(
            ("ZCARD", self._keys.dead_letter_order),
            ("HGET", self._keys.dead_letter_totals, "evicted"),
        )
        return DeadLetterCounts(kept, int(evicted or 0))

    def _fetch(self, session: Session, ids: list[bytes]) -> list[DeadLetter | None]:
        packed = session.call(("HMGET", self._keys.dead_letters, *ids)) if ids else []
        return [letter and msgspec.msgpack.decode(letter, type=DeadLetter) for letter in packed]

    def _script(self, source: str, arguments: Sequence[Argument]) -> Command:
        keys = self._keys
        touched = [keys.dead_letters, keys.dead_letter_order, keys.dead_letter_totals]
        return script(source, [*touched, self._bucket.erasures], *arguments)


def _id(letter: DeadLetter) -> bytes:
    return xxh3_128_digest(msgspec.msgpack.encode((letter.origin, letter.raw)))


def _owners(letter: DeadLetter) -> set[str]:
    if letter.catalog:
        return set()
    return {letter.user} if letter.user else likely_owners(letter.raw, letter.key)


def _forgotten(
    session: Session, letters: Sequence[DeadLetter], is_meant: Callable[[str], bool] | None = None
) -> list[bool]:
    """Which were sent before an owner asked to be forgotten. `is_meant` narrows the owners."""
    owners = [set(filter(is_meant, _owners(letter))) for letter in letters]
    users = list(set().union(*owners))
    found = zip(users, read_erasure_records(session, users), strict=True)
    asked = {user: erasure.bounds()[1] for user, erasure in found}
    # A letter from a file has no time, so it counts as sent before any request to forget.
    return [
        any(1000 * (letter.record_time or 0) <= asked[user] for user in own)
        for letter, own in zip(letters, owners, strict=True)
    ]
