"""A site's own placements in Redis: one small document, replaced whole."""

import re

import msgspec
from msgspec.structs import force_setattr, replace

from headrace.errors import HeadraceError
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

MOST_PLACEMENTS = 200
MOST_BYTES = 800_000
"""With their previous definitions. The journal needs them in one Kafka message."""
_FORMAT = 2
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")

# KEYS: the state, the document. ARGV: the stamp that was read, the new one, the new document.
_REPLACE = """#!lua
local found = redis.call('GET', KEYS[2])
if (found and cjson.decode(found).stamp or 0) ~= tonumber(ARGV[1]) then return false end
redis.call('SET', KEYS[2], ARGV[3])
redis.call('HSET', KEYS[1], 'placements', ARGV[2])
return 1
"""


class Saved(msgspec.Struct, frozen=True, omit_defaults=True):
    definition: SitePlacement
    revision: int
    """The stamp of its last change."""
    previous: SitePlacement | None = None
    format: int = 1
    """Format 1 had no `public`, and a token could ask for any placement."""

    def __post_init__(self) -> None:
        # This runs in every decoder, so it upgrades Redis's, the journal's and a backup's alike.
        if self.format == 1:
            force_setattr(self, "definition", replace(self.definition, public=True))
            force_setattr(self, "previous", self.previous and replace(self.previous, public=True))
            force_setattr(self, "format", _FORMAT)


class PlacementSet(msgspec.Struct, frozen=True):
    stamp: int = 0
    """Of the last change; 0 if there never was one."""
    saved: dict[str, Saved] = {}

    @property
    def current(self) -> dict[str, SitePlacement]:
        return {name: saved.definition for name, saved in self.saved.items()}

    def changed_by(self, wanted: SitePlacements) -> list[str]:
        """Those of `wanted` that are new or differ."""
        current = self.current
        return [name for name in wanted if wanted[name] != current.get(name)]

    def followed_by(self, wanted: SitePlacements, stamp: int) -> "PlacementSet":
        """Refuses a bad name, and more than the store takes."""
        if len(wanted) > MOST_PLACEMENTS:
            raise HeadraceError(f"a site has at most {MOST_PLACEMENTS} placements; remove some")
        saved, current = dict(self.saved), self.current
        for name in self.changed_by(wanted):
            check_name(name)
            saved[name] = Saved(wanted[name], stamp, current.get(name), _FORMAT)
        following = PlacementSet(stamp, {name: saved[name] for name in sorted(wanted)})
        if len(encode(following)) > MOST_BYTES:
            raise HeadraceError(
                f"the placements and their previous definitions would take over {MOST_BYTES:,} "
                "bytes; shorten or remove some"
            )
        return following


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(PlacementSet).decode


def check_name(name: str) -> None:
    if name in PLACEMENTS:
        raise HeadraceError(f"{name} is a built-in placement; give yours another name")
    if not _NAME.fullmatch(name):
        raise HeadraceError(
            f"{name[:60]!r} cannot name a placement; use up to 40 lower-case letters, digits, "
            "- and _, and begin with a letter or a digit"
        )


class StoredPlacements:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def read(self) -> PlacementSet:
        found = self._server.call(("GET", self._keys.placements))
        return decode(found) if found else PlacementSet()

    def replace(self, read: PlacementSet, wanted: SitePlacements) -> PlacementSet | None:
        """None, and writes nothing, if another writer has come since `read`."""
        if wanted == read.current:
            return read
        following = read.followed_by(wanted, new_stamp(self._server))
        return following if self._swap(read, following) else None

    def redo(self, earlier: PlacementSet) -> PlacementSet:
        """Stores a set from the journal or a backup, unless Redis has a later one. Gives either."""
        while (found := self.read()).stamp < earlier.stamp:
            # A new Redis's clock may be behind, and the next change needs a later stamp than this.
            new_stamp(self._server, after=earlier.stamp)
            if self._swap(found, earlier):
                return earlier
        return found

    def _swap(self, old: PlacementSet, new: PlacementSet) -> bool:
        keys = [self._keys.state, self._keys.placements]
        return bool(self._server.call(script(_REPLACE, keys, old.stamp, new.stamp, encode(new))))
