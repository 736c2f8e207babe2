"""The catalogue in Redis, and the log of its changes that processes follow."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from headrace.model.listing import Listing
from headrace.store.clock import NEXT_STAMP
from headrace.store.scanning import STEP, scan_hash
from headrace.store.server import Argument, Server, script

CHANGES_KEPT = 10_000
_ITEMS_A_CHANGE = 100

Listings = dict[str, Listing | None]
"""By item; None for one that is not in the catalogue."""

# KEYS: the state, the catalogue, its changes.
# ARGV: how many changes to keep, the items packed together, then each item with its listing as it
# was read and as it is to be. Returns nil, and writes nothing, if one is no longer as it was read.
_WRITE = f"""#!lua{NEXT_STAMP}
for i = 3, #ARGV, 3 do
  if (redis.call('HGET', KEYS[2], ARGV[i]) or '') ~= ARGV[i + 1] then return false end
end
for i = 3, #ARGV, 3 do
  if ARGV[i + 2] == '' then redis.call('HDEL', KEYS[2], ARGV[i])
  else redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 2]) end
end
local after = redis.call('HGET', KEYS[1], 'catalog') or '0'
local version = string.format('%.0f', next_stamp(KEYS[1]))
redis.call('XADD', KEYS[3], 'MAXLEN', ARGV[1], version .. '-0', 'after', after, 'items', ARGV[2])
return redis.call('HSET', KEYS[1], 'catalog', version)
"""

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.Decoder(Listing).decode


class StoredCatalog:
    """Its version is the stamp of the last change, so no two states ever share one."""

    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def write(self, listings: Iterable[Listing], removed: Iterable[str] = ()) -> int:
        """Replaces whole listings, and returns how many items changed."""
        wanted: Listings = {listing.item: listing for listing in listings}
        wanted |= dict.fromkeys(removed)
        return self.edit(list(wanted), lambda found: {item: wanted[item] for item in found})

    def edit(self, items: Sequence[str], change: Callable[[Listings], Listings]) -> int:
        """Gives `change` some of the distinct `items` at a time, and stores what it returns.

        It is called again if another writer came between. Returns how many items changed.
        """
        steps = range(0, len(items), _ITEMS_A_CHANGE)
        return sum(self._edit(items[start : start + _ITEMS_A_CHANGE], change) for start in steps)

    def get(self, items: Sequence[str]) -> list[Listing | None]:
        return [_decode(packed) if packed else None for packed in self._packed(items)]

    def scan(self) -> Iterator[list[Listing]]:
        with self._server.session() as session:
            for rows in scan_hash(session, self._keys.catalog):
                yield [_decode(packed) for _, packed in rows]

    def size(self) -> int:
        return int(self._server.call(("HLEN", self._keys.catalog)))

    def version(self) -> int:
        return int(self._server.call(("HGET", self._keys.state, "catalog")) or 0)

    def changes(self, version: int, until: int) -> set[str] | None:
        """What changed from `version` to `until`; None if the log was trimmed or rewound."""
        items: set[str] = set()
        while version != until:
            span = version + 1, until, "COUNT", STEP if items else 1
            if not (entries := self._server.call(("XRANGE", self._keys.catalog_changes, *span))):
                return None
            for entry_id, (_, after, _, packed) in entries:
                if int(after) != version:
                    return None
                version = int(entry_id.removesuffix(b"-0"))
                items.update(msgspec.msgpack.decode(packed))
        return items

    def _packed(self, items: Sequence[str]) -> list[bytes | None]:
        found: list[bytes | None] = []
        for start in range(0, len(items), STEP):
            found += self._server.call(("HMGET", self._keys.catalog, *items[start : start + STEP]))
        return found

    def _edit(self, items: Sequence[str], change: Callable[[Listings], Listings]) -> int:
        keys = [self._keys.state, self._keys.catalog, self._keys.catalog_changes]
        while True:
            read = {item: old or b"" for item, old in zip(items, self._packed(items), strict=True)}
            wanted = change({item: _decode(old) if old else None for item, old in read.items()})
            rows: list[Argument] = []
            for item, listing in wanted.items():
                if (new := _encode(listing) if listing else b"") != read[item]:
                    rows += item, read[item], new
            if not rows:
                return 0
            command = script(_WRITE, keys, CHANGES_KEPT, _encode(rows[::3]), *rows)
            if self._server.call(command) is not None:
                return len(rows) // 3
