"""Taking purged items out of every stored list."""

from collections.abc import Collection, Iterator
from itertools import compress

import msgspec

from headrace.arrays import name_key
from headrace.store.lists.lists import StoredLists
from headrace.store.redis.connection import Server, script

# KEYS: a list. ARGV: the list as it was read, and as it is to be. Returns nil if it has changed.
_REPLACE = """#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end
return redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
"""


class _Listed(msgspec.Struct):
    item: str


class _List(msgspec.Struct):
    items: list[_Listed]


_items = msgspec.json.Decoder(_List).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_places = msgspec.json.Decoder(list[msgspec.Raw]).decode


def unlist(server: Server, lists: StoredLists, items: Collection[int]) -> Iterator[list[str]]:
    """Yields, step by step, the users whose lists it shortened. All else in a list stays."""
    unwanted = set(items)
    for users in lists.users() if unwanted else ():
        changed: list[str] = []
        while users:
            swaps = {
                user: script(_REPLACE, [server.keys.of(user).list + user], payload, shorter)
                for user, payload in zip(users, lists.read(users), strict=True)
                if payload and (shorter := _without(payload, unwanted))
            }
            replies = server.pipeline(*swaps.values()) if swaps else []
            users = [user for user, reply in zip(swaps, replies, strict=True) if reply is None]
            changed += swaps
        yield changed


def _without(payload: bytes, unwanted: set[int]) -> bytes | None:
    """None if it has none of them."""
    kept = [name_key(listed.item) not in unwanted for listed in _items(payload).items]
    if all(kept):
        return None
    fields = _fields(payload)
    return msgspec.json.encode({**fields, "items": list(compress(_places(fields["items"]), kept))})
