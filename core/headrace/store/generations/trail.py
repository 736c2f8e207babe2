"""The trail: what each batch taught, in one order for every process.

A position in it is the number of bytes ever written up to there. An entry's stream id is the
position of its end, so a gap shows, and trimming to a size needs no bookkeeping.
"""

from typing import NamedTuple

from cramjam import lz4

from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

_STAMP_BYTES = 8
_ENTRIES_A_READ = 16

_ADD = """
local head = redis.call('HINCRBY', KEYS[1], 'trail', #ARGV[1])
redis.call('XADD', KEYS[2], 'MINID', string.format('%.0f', math.max(head - ARGV[2], 0)),
           string.format('%.0f-0', head), 'entry', ARGV[1])
"""

# A running refit's generation will need the entries after its cut.
_TRIM = """#!lua flags=allow-oom
local position = tonumber(ARGV[1])
if redis.call('EXISTS', KEYS[3]) == 1 then
  position = math.min(position, tonumber(redis.call('HGET', KEYS[1], 'refit_position')))
end
redis.call('XTRIM', KEYS[2], 'MINID', string.format('%.0f', position + 1))
"""


class TrailEntry(NamedTuple):
    start: int
    stop: int
    stamp: int
    compressed: bytes

    @property
    def updates(self) -> bytes:
        return bytes(lz4.decompress_block(self.compressed))


class TrailPage(NamedTuple):
    entries: list[TrailEntry]
    head: int
    """The position of the trail's end, just before the entries were read."""
    promoted: int
    """When the served generation was promoted: it comes along to save a round trip."""
    catalog: int
    """The catalogue's version, likewise."""
    placements: int
    """The stamp of the site's placements, likewise."""


class Trail:
    def __init__(self, server: Server, megabytes: float) -> None:
        self._server, self._keys = server, server.keys
        self.most_bytes = int(megabytes * 1e6)

    def add(self, stamp: int, updates: bytes, even_if_full: bool = False) -> None:
        entry = stamp.to_bytes(_STAMP_BYTES, "little") + bytes(lz4.compress_block(updates))
        keys = [self._keys.state, self._keys.trail]
        flags = "#!lua flags=allow-oom" if even_if_full else "#!lua"
        self._server.call(script(flags + _ADD, keys, entry, self.most_bytes))

    def read(self, position: int) -> TrailPage:
        """The first few entries after `position`."""
        stamps, found = self._server.pipeline(
            ("HMGET", self._keys.state, "trail", "promoted", "catalog", "placements"),
            ("XRANGE", self._keys.trail, position + 1, "+", "COUNT", _ENTRIES_A_READ),
        )
        entries = [_entry(entry_id, data) for entry_id, (_, data) in found]
        return TrailPage(entries, *[int(stamp or 0) for stamp in stamps])

    def trim(self, position: int) -> None:
        """Drops the entries up to `position`."""
        keys = [self._keys.state, self._keys.trail, self._keys.refit_lock]
        self._server.call(script(_TRIM, keys, position))

    def size(self) -> int:
        """In bytes."""
        page = self.read(0)
        return max(page.head - page.entries[0].start, 0) if page.entries else 0


def _entry(entry_id: bytes, data: bytes) -> TrailEntry:
    stop = int(entry_id.removesuffix(b"-0"))
    stamp = int.from_bytes(data[:_STAMP_BYTES], "little")
    return TrailEntry(stop - len(data), stop, stamp, data[_STAMP_BYTES:])
