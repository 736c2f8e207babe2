"""What workers and API servers leave in Redis about themselves and their Kafka."""

import msgspec

from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

_KEPT_SECONDS = 86_400
_SILENT_SECONDS = 15
"""A process reports every second, and counts as gone after this long."""

# ARGV: the process's name and its report. A newcomer clears away those that were killed.
_REPORT = f"""#!lua flags=allow-oom
local now = tonumber(redis.call('TIME')[1])
if redis.call('HSET', KEYS[1], ARGV[1], '[' .. now .. ',' .. ARGV[2] .. ']') == 0 then return end
for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
  local seen = cjson.decode(redis.call('HGET', KEYS[1], name))[1]
  if now - seen > {_SILENT_SECONDS} then redis.call('HDEL', KEYS[1], name) end
end
"""

Place = dict[str, str | None]
"""Kafka's settings by name, with no login among them."""


class Process(msgspec.Struct, frozen=True):
    is_worker: bool
    generation: int | None
    """The one that it answers with, or 0 for none. None while it is starting or stalled."""
    store_lost: bool


class Workers:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys
        self._processes = server.keys.monitoring + "processes"

    def report(self, name: str, process: Process) -> None:
        self._server.call(script(_REPORT, [self._processes], name, msgspec.json.encode(process)))

    def leave(self, name: str) -> None:
        self._server.call(("HDEL", self._processes, name))

    def running(self) -> list[Process]:
        rows, now = self._server.call(("HVALS", self._processes)), self._server.call(("TIME",))[0]
        reports = (msgspec.json.decode(row, type=tuple[int, Process]) for row in rows)
        return [process for seen, process in reports if int(now) - seen <= _SILENT_SECONDS]

    def enrol(self, name: str) -> None:
        self._server.call(("SET", self._keys.worker + name, 1, "EX", _KEPT_SECONDS))

    def is_enrolled(self, name: str) -> bool:
        return bool(self._server.call(("EXISTS", self._keys.worker + name)))

    def kafka(self) -> tuple[str | None, Place]:
        """The id of the journal that has all of this store's writes, and where it is."""
        if not (packed := self._server.call(("HGET", self._keys.state, "kafka"))):
            return None, {}
        return msgspec.json.decode(packed, type=tuple[str | None, Place])

    def note_kafka(self, journal: str | None, place: Place) -> None:
        packed = msgspec.json.encode((journal, place))
        self._server.call(("HSET", self._keys.state, "kafka", packed))
