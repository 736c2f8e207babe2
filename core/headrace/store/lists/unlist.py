"""Taking purged items out of every stored list."""

from collections.abc import Collection, Iterator
from itertools import compress

import msgspec

from headrace.arrays import name_key
from headrace.store.lists.lists import StoredLists, decode_list
from headrace.store.redis.connection import Server
from headrace.store.redis.session import if_holds

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_places = msgspec.json.Decoder(list[msgspec.Raw]).decode


def unlist(server: Server, lists: StoredLists, items: Collection[int]) -> Iterator[list[str]]:
    """Yields, step by step, the users whose lists it shortened. All else in a list stays."""
    unwanted = set(items)
    for users in lists.users() if unwanted else ():
        changed: list[str] = []
        while users:
            swaps = {
                user: if_holds(payload, "SET", server.keys.of(user).list + user, shorter, "KEEPTTL")
                for user, payload in zip(users, lists.read(users), strict=True)
                if payload and (shorter := _without(payload, unwanted))
            }
            replies = server.pipeline(*swaps.values()) if swaps else []
            users = [user for user, reply in zip(swaps, replies, strict=True) if reply is None]
            changed += swaps
        yield changed


def _without(payload: bytes, unwanted: set[int]) -> bytes | None:
    """None if it has none of them."""
    kept = [name_key(listed.item) not in unwanted for listed in decode_list(payload).items]
    if all(kept):
        return None
    fields = _fields(payload)
    return msgspec.json.encode({**fields, "items": list(compress(_places(fields["items"]), kept))})
