"""How many records all processes have read in the last hour, by Redis's clock."""

from typing import NamedTuple

import msgspec

from headrace.store.redis.connection import Server
from headrace.store.redis.session import as_dict, script

SLOT_SECONDS, MINUTES = 5, 60
_SLOTS = MINUTES * 60 // SLOT_SECONDS + 1

# A ring: a slot takes the field of the one an hour before it. ARGV: the counts to add.
_ADD = f"""#!lua flags=allow-oom
local now = redis.call('TIME')[1]
local slot = math.floor(now / {SLOT_SECONDS})
local row = cjson.decode(redis.call('HGET', KEYS[1], slot % {_SLOTS}) or '[]')
if row[1] ~= slot then row = {{slot, 0, 0, 0, 0}} end
for i = 1, 4 do row[i + 1] = row[i + 1] + ARGV[i] end
redis.call('HSET', KEYS[1], slot % {_SLOTS}, cjson.encode(row))
if ARGV[1] ~= '0' then redis.call('HSET', KEYS[1], 'last', now) end
"""


class Tally(msgspec.Struct):
    stored: int = 0
    duplicates: int = 0
    dead_letters: int = 0
    refused: int = 0
    """Events of the requests that the API refused for a bad one."""


class Hour(NamedTuple):
    now: int
    last_event: int | None
    """When an event was last stored, in Unix seconds. An import does not count."""
    minutes: list[Tally]
    """The oldest first. The last ends now."""


class Activity:
    def __init__(self, server: Server) -> None:
        self._server, self._key = server, server.keys.monitoring + "activity"

    def add(self, tally: Tally) -> None:
        self._server.call(script(_ADD, [self._key], *msgspec.structs.astuple(tally)))

    def read(self) -> Hour:
        flat, now = self._server.call(("HGETALL", self._key)), int(self._server.call(("TIME",))[0])
        rows = as_dict(flat)
        last, minutes = rows.pop(b"last", None), [Tally() for _ in range(MINUTES)]
        for slot, stored, duplicates, dead_letters, refused in map(
            msgspec.json.decode, rows.values()
        ):
            if (age := max(now - slot * SLOT_SECONDS, 0) // 60) < MINUTES:
                minute = minutes[-1 - age]
                minute.stored += stored
                minute.duplicates += duplicates
                minute.dead_letters += dead_letters
                minute.refused += refused
        return Hour(now, int(last) if last else None, minutes)
