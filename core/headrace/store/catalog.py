"""The catalogue in Redis, and the log of its changes that processes follow."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from headrace.data.catalog import Catalog, Listing
from headrace.store.redis.clock import NEXT_STAMP, own_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import STEP, Argument, pages, scan_hash, script

CHANGES_KEPT = 10_000

pack = msgspec.msgpack.Encoder(order="deterministic").encode
_unpack = msgspec.msgpack.Decoder(Listing).decode


class StoredItem(NamedTuple):
    """An item as its last change left it. Redis, the journal and backups all keep this."""

    item: str
    packed: bytes = b""
    """Its listing. It is empty if the catalogue lacks the item."""
    stamp: int = 0
    """Rises with each change that is in the journal."""
    edited: int = -1
    """When a command or the API last changed it, in Unix microseconds. -1 means at `stamp`."""
    record_time: int = 0
    record_offset: int = -1
    """These two are of the newest record that the catalogue's topic had for it."""

    @property
    def listing(self) -> Listing | None:
        return _unpack(self.packed) if self.packed else None


_DEFAULTS = StoredItem("")[2:]

# KEYS: the state, the catalogue, its changes, the items' stamps.
# ARGV: the caller's time, how many changes to keep, and how many more listings are of removed
# items. Then each item, its listing and its stamps as they were read, and both as they are to be.
# Returns how many listings changed. If one is not as it was read, it writes nothing and gives nil.
_WRITE = f"""{NEXT_STAMP}
for i = 4, #ARGV, 5 do
  if (redis.call('HGET', KEYS[2], ARGV[i]) or '') ~= ARGV[i + 1] then return false end
  if (redis.call('HGET', KEYS[4], ARGV[i]) or '') ~= ARGV[i + 2] then return false end
end
local changed = {{}}
for i = 4, #ARGV, 5 do
  local item, listing, stamps = ARGV[i], ARGV[i + 3], ARGV[i + 4]
  if stamps ~= '' then redis.call('HSET', KEYS[4], item, stamps) end
  if listing ~= ARGV[i + 1] then
    if listing == '' then redis.call('HDEL', KEYS[2], item)
    else redis.call('HSET', KEYS[2], item, listing) end
    changed[#changed + 1] = item
  end
end
redis.call('HINCRBY', KEYS[1], 'removed-items', ARGV[3])
for first = 1, #changed, 100 do
  local items = cmsgpack.pack({{unpack(changed, first, math.min(first + 99, #changed))}})
  local after = redis.call('HGET', KEYS[1], 'catalog') or '0'
  local version = string.format('%.0f', next_stamp(KEYS[1], ARGV[1]))
  redis.call('XADD', KEYS[3], 'MAXLEN', ARGV[2], version .. '-0', 'after', after, 'items', items)
  redis.call('HSET', KEYS[1], 'catalog', version)
end
return #changed
"""


class StoredCatalog:
    """Its version is the stamp of the last change, so no two states ever share one."""

    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def edit(
        self,
        items: Sequence[str],
        change: Callable[[dict[str, StoredItem]], Iterable[StoredItem]],
        even_if_full: bool = False,
    ) -> int:
        """Reads up to `STEP` items, and stores all that `change` returns for them in one step.

        It is called again if another writer came between. Returns how many listings changed.
        """
        keys, flags = self._keys, "#!lua flags=allow-oom" if even_if_full else "#!lua"
        touched = [keys.state, keys.catalog, keys.catalog_changes, keys.catalog_stamps]
        while True:
            found = {each.item: each for each in self.read(items)}
            removed, arguments = 0, list[Argument]()
            for new in change(dict(found)):
                if new != (old := found[new.item]):
                    removed += _is_removed(new) - _is_removed(old)
                    arguments += new.item, old.packed, _stamps(old), new.packed, _stamps(new)
            if not arguments:
                return 0
            command = script(flags + _WRITE, touched, own_time(), CHANGES_KEPT, removed, *arguments)
            if (changed := self._server.call(command)) is not None:
                return int(changed)

    def write(self, listings: Iterable[Listing], removed: Iterable[str] = ()) -> int:
        """Replaces whole listings, with no journal. Returns how many changed."""
        wanted = {listing.item: pack(listing) for listing in listings} | dict.fromkeys(removed, b"")

        def replaced(found: dict[str, StoredItem]) -> list[StoredItem]:
            return [old._replace(packed=wanted[item]) for item, old in found.items()]

        return sum(self.edit(page, replaced) for page in pages(list(wanted)))

    def read(self, items: Sequence[str]) -> list[StoredItem]:
        hashes = self._keys.catalog, self._keys.catalog_stamps
        listings, stamps = self._server.pipeline(*(("HMGET", key, *items) for key in hashes))
        return [
            StoredItem(item, packed or b"", *map(int, (own or b"").split()))
            for item, packed, own in zip(items, listings, stamps, strict=True)
        ]

    def get(self, items: Sequence[str]) -> list[Listing | None]:
        asked = (("HMGET", self._keys.catalog, *page) for page in pages(items))
        found = (packed for command in asked for packed in self._server.call(command))
        return [_unpack(packed) if packed else None for packed in found]

    def scan(self) -> Iterator[list[Listing]]:
        with self._server.session() as session:
            for rows in scan_hash(session, self._keys.catalog):
                yield [_unpack(packed) for _, packed in rows]

    def size(self) -> int:
        asked = ("HLEN", self._keys.catalog), ("HGET", self._keys.state, "removed-items")
        listings, removed = self._server.pipeline(*asked)
        return int(listings) - int(removed or 0)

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


def _stamps(stored: StoredItem) -> str:
    """As Redis keeps them: the numbers in decimal, without the defaults at their end."""
    numbers = list(stored[2:])
    while numbers and numbers[-1] == _DEFAULTS[len(numbers) - 1]:
        numbers.pop()
    return " ".join(map(str, numbers))


def _is_removed(stored: StoredItem) -> bool:
    # Most listings lack the word, and so need not be decoded.
    return b"removed" in stored.packed and _unpack(stored.packed).removed


_STEPS_KEPT = _ITEMS_A_STEP = 1000


class CatalogCopy:
    def __init__(self, stored: StoredCatalog) -> None:
        self._stored, self._version = stored, 0
        self.catalog = Catalog()
        self._steps: deque[tuple[int, set[str]]] = deque(maxlen=_STEPS_KEPT)
        """The version before each of the last small updates, and its items."""
        self._inherited: list[Listing] = []
        self._has_extra = False
        """Whether it may hold listings that Redis lacks."""

    def successor(self) -> "CatalogCopy":
        """A copy for the next engine, which asks Redis only for what changes from now on.

        This is quick. The work waits for its first `catch_up`, which another thread may call.
        """
        heir = CatalogCopy(self._stored)
        heir._version, heir._steps = self._version, self._steps.copy()
        heir._inherited, heir._has_extra = list(self.catalog), self._has_extra
        return heir

    def catch_up(self, version: int, keep_missing: bool = False) -> bool:
        """Brings it to `version` or later. Returns whether there was anything to do.

        `keep_missing` is for a Redis that has lost its data, so that hidden items stay hidden.
        """
        if inherited := self._inherited:
            self._inherited = []
            self.catalog.update(inherited)
        drops_extra = self._has_extra and not keep_missing
        if version == self._version and not drops_extra:
            return bool(inherited)
        common, changed = (0, None) if drops_extra else self._since_common(version)
        if changed is None:
            self._compare_whole(keep_missing)
        else:
            items = list(changed)
            found = self._stored.get(items)
            gone = [item for item, listing in zip(items, found, strict=True) if listing is None]
            self.catalog.update([listing for listing in found if listing], gone)
        if changed is None or len(changed) > _ITEMS_A_STEP:
            self._steps.clear()
        else:
            while self._steps and self._steps[-1][0] >= common:
                self._steps.pop()
            self._steps.append((common, changed))
        self._version = version
        return True

    def _since_common(self, version: int) -> tuple[int, set[str] | None]:
        """The last version that both it and Redis had, and what either has changed since."""
        undone: set[str] = set()
        for common, items in [(self._version, set()), *reversed(self._steps)]:
            undone |= items
            if common and (changed := self._stored.changes(common, version)) is not None:
                return common, changed | undone
        return 0, None

    def _compare_whole(self, keep_missing: bool) -> None:
        """What changes during the scan has a later version, and so is read again."""
        found = {listing.item: listing for page in self._stored.scan() for listing in page}
        known, self._has_extra = self.catalog.get, keep_missing
        self.catalog.update(
            [found[item] for item in sorted(found) if found[item] != known(item)],
            [] if keep_missing else [each.item for each in self.catalog if each.item not in found],
        )


def load_catalog(stored: StoredCatalog) -> Catalog | None:
    """None if there never was one."""
    copy = CatalogCopy(stored)
    return copy.catalog if copy.catch_up(stored.version()) else None
