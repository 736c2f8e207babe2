"""Item ids and event types travel as 64-bit keys: the hash of their text.

Every process derives the same key with no round trip, and a Redis that comes back with older
data cannot hand a key to another item, as it could a counter's value.
"""

from xxhash import xxh3_64_intdigest


def name_key(name: str) -> int:
    """The key of an item id or an event type. Stored histories depend on it."""
    return xxh3_64_intdigest(name.encode())
