"""What a stored list's JSON says, on its way in and as it is read back."""

from operator import attrgetter
from typing import NamedTuple

import msgspec

from headrace.arrays import Longs
from headrace.outcomes.attribution import Origin, read_list_id

HEAD_BYTES = 160
"""So much of a list's start tells it from any other that is made for its user."""


class Labels(NamedTuple):
    """What some lists say of where they came from."""

    sources: list[str]
    """For each arm, the name of each of the engine's `SOURCES`."""
    origins: list[Origin]
    """For each arm. There is one if no experiment runs."""
    arms: Longs
    """By user."""


class _Entry(msgspec.Struct, gc=False):
    item: str
    score: float = 0


class StoredList(msgspec.Struct, gc=False):
    revision: int
    items: list[_Entry]
    promotion: int = 0
    time: int = 0
    source: str = ""
    id: str = msgspec.field(default="", name="list")
    explored: list[int] | None = None
    """The places that exploration filled. None if the list has had no chance to explore."""
    head: bytes = b""

    def names(self) -> list[str]:
        return list(map(attrgetter("item"), self.items))

    def ranked(self) -> list[str]:
        """The items that earned their places."""
        explored = self.explored or ()
        return [entry.item for at, entry in enumerate(self.items) if at not in explored]

    def says_the_same(self, payload: bytes) -> bool:
        """Whether a reader would show the same, and its clicks count for the same placement."""
        new = decode_list(payload)
        if (self.revision, self.source, self.names()) != (new.revision, new.source, new.names()):
            return False
        ours, theirs = read_list_id(self.id), read_list_id(new.id)
        return bool(
            ours and theirs and (ours.row, ours.experiment) == (theirs.row, theirs.experiment)
        )


decode_list = msgspec.json.Decoder(StoredList).decode


def with_explored(payload: bytes, places: list[int] | None) -> bytes:
    if places is None:
        return payload
    return b'%b,"explored":%b}' % (payload[:-1], msgspec.json.encode(places))


def parse_list(payload: bytes | None) -> StoredList | None:
    """One that cannot be read is taken for empty and ancient, so that it is replaced."""
    if payload is None:
        return None
    try:
        found = decode_list(payload)
    except msgspec.DecodeError:
        found = StoredList(0, [])
    found.head = payload[:HEAD_BYTES]
    return found
