"""The catalogue in Redis, and the log of its changes that processes follow."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from headrace.data.catalog import Catalog, Listing
from headrace.events.catalog import Edit
from headrace.store.redis.clock import NEXT_STAMP
from headrace.store.redis.connection import Server
from headrace.store.redis.session import STEP, Argument, Command, pages, scan_hash, script

CHANGES_KEPT = 10_000
_ITEMS_A_CHANGE = 100

Listings = dict[str, Listing | None]
"""By item; None for one that is not in the catalogue."""
Rewrite = Callable[[Listings], Listings]


class Stamped(NamedTuple):
    """An item as a change left it, for the journal."""

    item: str
    packed: bytes
    """Empty if the catalogue lacks it."""
    stamp: int


# KEYS: the state, the catalogue, its changes, the items' stamps. ARGV[1]: how many changes to keep.
_CHANGING = f"""#!lua{NEXT_STAMP}
local changed = {{}}
local function listing_of(item) return redis.call('HGET', KEYS[2], item) or '' end
local function put(item, listing)
  if listing == listing_of(item) then return end
  if listing == '' then redis.call('HDEL', KEYS[2], item)
  else redis.call('HSET', KEYS[2], item, listing) end
  changed[#changed + 1] = item
end
local function log_changes()
  local version = string.format('%.0f', next_stamp(KEYS[1]))
  if #changed > 0 then
    local after, items = redis.call('HGET', KEYS[1], 'catalog') or '0', cmsgpack.pack(changed)
    redis.call('XADD', KEYS[3], 'MAXLEN', ARGV[1], version .. '-0', 'after', after, 'items', items)
    redis.call('HSET', KEYS[1], 'catalog', version)
  end
  return version
end
"""

# ARGV, further: whether to stamp the items, then each with its listing as it was read and as it is
# to be. Returns the stamp; or nil, and writes nothing, if one is no longer as it was read.
_WRITE = f"""{_CHANGING}
for i = 3, #ARGV, 3 do
  if listing_of(ARGV[i]) ~= ARGV[i + 1] then return false end
end
for i = 3, #ARGV, 3 do put(ARGV[i], ARGV[i + 2]) end
local stamp = log_changes()
if ARGV[2] == '1' then
  for i = 3, #ARGV, 3 do redis.call('HSET', KEYS[4], ARGV[i], stamp) end
end
return stamp
"""

# ARGV, further: each item, its listing and its stamp. Returns the same of those with a later stamp.
_REDO = f"""{_CHANGING}
local later = {{}}
for i = 2, #ARGV, 3 do
  local item, stamp = ARGV[i], tonumber(ARGV[i + 2])
  local known = tonumber(redis.call('HGET', KEYS[4], item) or 0)
  if known > stamp then later[#later + 1] = {{item, listing_of(item), known}} end
  if known < stamp then
    put(item, ARGV[i + 1])
    redis.call('HSET', KEYS[4], item, ARGV[i + 2])
    -- A new Redis's clock may be behind, and the item's next change must outrank this one.
    if tonumber(redis.call('HGET', KEYS[1], 'stamp') or 0) < stamp then
      redis.call('HSET', KEYS[1], 'stamp', ARGV[i + 2])
    end
  end
end
log_changes()
return later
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

    def edit(
        self, items: Sequence[str], change: Rewrite, stamped: list[Stamped] | None = None
    ) -> int:
        """Gives `change` some of the distinct `items` at a time, and stores what it returns.

        It is called again if another writer came between. Returns how many items changed.
        `stamped` receives every item, changed or not, so that a second try fills the journal too.
        """
        return sum(self._edit(page, change, stamped) for page in pages(items, _ITEMS_A_CHANGE))

    def redo(self, changes: Sequence[Stamped]) -> list[Stamped]:
        """Makes those that it lacks. Returns the items that have changed since, as they are now."""
        later = []
        for some in pages(changes, _ITEMS_A_CHANGE):
            later += self._server.call(self._script(_REDO, rows=some))
        return [Stamped(item.decode(), packed, stamp) for item, packed, stamp in later]

    def stamps(self, items: Sequence[str]) -> list[int]:
        """Of each item's last change in the journal; 0 if it has none."""
        return [int(stamp or 0) for stamp in self._fields(self._keys.catalog_stamps, items)]

    def get(self, items: Sequence[str]) -> list[Listing | None]:
        found = self._fields(self._keys.catalog, items)
        return [_decode(packed) if packed else None for packed in found]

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

    def _fields(self, key: str, items: Sequence[str]) -> list[bytes | None]:
        return [each for page in pages(items) for each in self._server.call(("HMGET", key, *page))]

    def _script(self, source: str, *first: Argument, rows: Iterable[Command]) -> Command:
        keys = self._keys
        touched = [keys.state, keys.catalog, keys.catalog_changes, keys.catalog_stamps]
        return script(source, touched, CHANGES_KEPT, *first, *chain.from_iterable(rows))

    def _edit(self, items: Sequence[str], change: Rewrite, stamped: list[Stamped] | None) -> int:
        while True:
            found = self._fields(self._keys.catalog, items)
            read = {item: old or b"" for item, old in zip(items, found, strict=True)}
            wanted = change({item: _decode(old) if old else None for item, old in read.items()})
            rows = [
                (item, read[item], _encode(new) if new else b"") for item, new in wanted.items()
            ]
            changed = [row for row in rows if row[1] != row[2]]
            if not (written := changed if stamped is None else rows):
                return 0
            command = self._script(_WRITE, int(stamped is not None), rows=written)
            if stamp := self._server.call(command):
                if stamped is not None:
                    stamped += (Stamped(item, new, int(stamp)) for item, _, new in rows)
                return len(changed)


_STEPS_KEPT = _ITEMS_A_STEP = 1000


class CatalogCopy:
    def __init__(self, stored: StoredCatalog) -> None:
        self._stored, self._version = stored, 0
        self.catalog = Catalog()
        self._steps: deque[tuple[int, set[str]]] = deque(maxlen=_STEPS_KEPT)
        """The version before each of the last small updates, and its items."""
        self._inherited: list[Listing] = []

    def successor(self) -> "CatalogCopy":
        """A copy for the next engine, which asks Redis only for what changes from now on.

        This is quick. The work waits for its first `catch_up`, which another thread may call.
        """
        heir = CatalogCopy(self._stored)
        heir._version, heir._steps = self._version, self._steps.copy()
        heir._inherited = list(self.catalog)
        return heir

    def catch_up(self, version: int) -> bool:
        """Brings it to `version` or later. Returns whether there was anything to do."""
        if inherited := self._inherited:
            self._inherited = []
            self.catalog.update(inherited)
        if version == self._version:
            return bool(inherited)
        common, changed = self._since_common(version)
        if changed is None:
            self._compare_whole()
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

    def _compare_whole(self) -> None:
        """What changes during the scan has a later version, and so is read again."""
        found = {listing.item: listing for page in self._stored.scan() for listing in page}
        known = self.catalog.get
        self.catalog.update(
            [found[item] for item in sorted(found) if found[item] != known(item)],
            [listing.item for listing in self.catalog if listing.item not in found],
        )


def load_catalog(stored: StoredCatalog) -> Catalog | None:
    """None if there never was one."""
    copy = CatalogCopy(stored)
    return copy.catalog if copy.catch_up(stored.version()) else None


Change = Edit | str
"""An edit, or the id of an item to remove."""


def item_of(change: Change) -> str:
    return change if isinstance(change, str) else change.item


def apply(
    catalog: StoredCatalog,
    changes: Sequence[Change],
    whole: bool,
    still_due: Callable[[], Callable[[int], bool]] | None = None,
    stamped: list[Stamped] | None = None,
) -> int:
    """In order. Returns how many items changed.

    With `whole`, each record describes all of its item. `still_due` is called between each read
    and its write, and gives a test for which of `changes`, by place, are to be made.
    """
    places: dict[str, list[int]] = defaultdict(list)
    for at, change in enumerate(changes):
        places[item_of(change)].append(at)
    combine = Edit.in_place_of if whole else Edit.onto

    def changed(found: Listings) -> Listings:
        due = still_due() if still_due else None
        for item, listing in found.items():
            for at in filter(due, places[item]) if due else places[item]:
                listing = None if isinstance(edit := changes[at], str) else combine(edit, listing)
            found[item] = listing
        return found

    return catalog.edit(list(places), changed, stamped)
