"""Records that could not be read as events, kept with their bytes and the reason."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import structlog
from xxhash import xxh3_128_digest

from headrace.store.server import Server, Session, script

log = structlog.get_logger()

_ADD = """#!lua
local letters, order, totals = KEYS[1], KEYS[2], KEYS[3]
local OVERHEAD = 100  -- what Redis spends on a letter besides its bytes
local size = tonumber(redis.call('HGET', totals, 'bytes') or 0)
for i = 2, #ARGV, 2 do
  if redis.call('HSETNX', letters, ARGV[i], ARGV[i + 1]) == 1 then
    redis.call('LPUSH', order, ARGV[i])
    size = size + #ARGV[i + 1] + OVERHEAD
  end
end
local evicted = 0
while size > tonumber(ARGV[1]) and redis.call('LLEN', order) > 1 do
  local oldest = redis.call('RPOP', order)
  size = size - redis.call('HSTRLEN', letters, oldest) - OVERHEAD
  redis.call('HDEL', letters, oldest)
  evicted = evicted + 1
end
redis.call('HSET', totals, 'bytes', size)
redis.call('HINCRBY', totals, 'evicted', evicted)
return evicted
"""


class DeadLetter(NamedTuple):
    origin: str
    """Where the record was: a topic, partition and offset, or a file and line."""
    raw: bytes
    reason: str
    key: bytes | None = None
    record_time: int | None = None
    """The Kafka record's key and milliseconds, which a replay may need for its user and time."""


class DeadLetterCounts(NamedTuple):
    kept: int
    evicted: int


class DeadLetters:
    def __init__(self, server: Server, megabytes: float) -> None:
        self._server, self._keys = server, server.keys
        self._most_bytes = int(megabytes * 1e6)

    def add(self, letters: Sequence[DeadLetter]) -> None:
        """The same bytes from the same origin are kept once."""
        with self._server.session() as session:
            self.add_through(session, letters)

    def add_through(self, session: Session, letters: Sequence[DeadLetter]) -> None:
        if not letters:
            return
        encode, keys = msgspec.msgpack.encode, self._keys
        fields: list[bytes] = []
        for letter in letters:
            fields += xxh3_128_digest(encode((letter.origin, letter.raw))), encode(letter)
        touched = [keys.dead_letters, keys.dead_letter_order, keys.dead_letter_totals]
        if evicted := session.call(script(_ADD, touched, self._most_bytes, *fields)):
            log.warning(
                "evicted the oldest dead letters; raise dead_letter_megabytes to keep more",
                evicted=evicted,
            )

    def read(self, limit: int = 100) -> list[DeadLetter]:
        """The newest first."""
        ids = self._server.call(("LRANGE", self._keys.dead_letter_order, 0, limit))[:limit]
        packed = self._server.call(("HMGET", self._keys.dead_letters, *ids)) if ids else []
        return [msgspec.msgpack.decode(letter, type=DeadLetter) for letter in packed if letter]

    def counts(self) -> DeadLetterCounts:
        kept, evicted = self._server.pipeline(
            ("LLEN", self._keys.dead_letter_order),
            ("HGET", self._keys.dead_letter_totals, "evicted"),
        )
        return DeadLetterCounts(kept, int(evicted or 0))
