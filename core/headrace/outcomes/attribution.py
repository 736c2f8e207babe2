"""A list's source, and its id, which says where the list came from and what was in it.

    source.generation.ROW+EXPERIMENT+ARM CHECK+SALT+MARKS

The last part is base64. It has a two-byte mark for each item, in order, so any process can credit
an event with nothing stored for the list.
"""

import re
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from random import getrandbits
from typing import Literal, NamedTuple

import msgspec
from xxhash import xxh32_digest, xxh32_hexdigest, xxh32_intdigest

from headrace.outcomes.experiments import Assignment
from headrace.placements.built_in import PLACEMENTS

MOST_MARKED = 500
"""Items further down a list earn it nothing, so that its id is never too long for an event."""

Given = Literal["user", "items", "candidates", "nothing", "stored"]
"""What a list was made from."""
STORED: Given = "stored"
"""Nobody knows when a stored list is read, so what it earns is counted apart from answers."""

_ORIGIN = struct.Struct("<IIB")
_ID = re.compile(r"([a-z_-]{1,24})\.(\d{1,9})\.([\w-]{23,1400})", re.ASCII)
_ID_WITHOUT_MARKS = re.compile(
    r"([a-z_-]{1,24})\.(\d{1,9})\.(?:n|[ct]\d{1,2}-\d{1,7})\.[0-9a-f]{20}", re.ASCII
)


class Row(NamedTuple):
    """Lists that are counted together."""

    placement: str
    variant: str
    given: Given

    def key(self) -> int:
        return xxh32_intdigest(msgspec.json.encode(self)) or 1


class Origin(NamedTuple):
    source: str
    generation: int | None
    assignment: Assignment
    given: Given
    storefront: str = ""
    established: bool = False
    """Whether the storefront has people of its own, and so is not just a name in a request."""

    def row(self) -> Row:
        return Row(self.assignment.asked, self.assignment.served, self.given)


class ListId(NamedTuple):
    source: str
    generation: int
    row: int = 0
    """The key of its `Row`; 0 in an id of the older form, which has no marks either."""
    experiment: int = 0
    arm: int = 0
    salt: int = 0
    marks: bytes = b""

    def position(self, item: str) -> int | None:
        """From 1; None if the list did not have the item."""
        mark, starts = item_marks([item], self.salt), range(0, len(self.marks), 2)
        return next((at // 2 + 1 for at in starts if self.marks.startswith(mark, at)), None)


def source_name(placement: str, seen: str | None, fell_back: bool) -> str:
    """A list's `source`. `fell_back` is whether the engine found no liked item to go by."""
    rules = PLACEMENTS[placement]
    if "only" in (seen, rules.seen):  # Nothing popular stands in for a user's own items.
        return "personal" if rules.ranker == "for-you" else placement
    if rules.reads == "nothing":
        return placement
    if fell_back and placement != "similar":
        return "trending"
    return "personal" if placement == "for-you" else placement


def list_id(origin: Origin, items: Sequence[str]) -> str:
    label, seed = id_label(origin)
    salt = getrandbits(32)
    body = salt.to_bytes(4) + item_marks(items[:MOST_MARKED], salt)
    return label + urlsafe_b64encode(xxh32_digest(body, seed) + body).rstrip(b"=").decode()


def item_marks(items: Sequence[str], salt: int) -> bytes:
    return b"".join(map(xxh32_digest, map(str.encode, items), repeat(salt)))[::2]


@lru_cache(4096)
def id_label(origin: Origin) -> tuple[str, int]:
    """The start of every id of this origin, and the seed of their checksums."""
    *_, experiment, arm = origin.assignment
    packed = _ORIGIN.pack(origin.row().key(), experiment.number if experiment else 0, arm)
    label = f"{origin.source}.{origin.generation or 0}.{urlsafe_b64encode(packed).decode()}"
    return label, xxh32_intdigest(label.encode())


def read_list_id(text: str) -> ListId | None:
    """None for a site's own name for a list, or an id that was cut or changed on its way."""
    if not (found := _ID.fullmatch(text)):
        return _read_without_marks(text)
    if len(found[3]) % 4 == 1:
        return None
    packed = urlsafe_b64decode(found[3] + "==")
    check, body = packed[_ORIGIN.size : _ORIGIN.size + 4], packed[_ORIGIN.size + 4 :]
    seed = xxh32_intdigest(text[: found.start(3) + _ORIGIN.size * 4 // 3].encode())
    if len(body) % 2 or xxh32_digest(body, seed) != check:
        return None
    row, experiment, arm = _ORIGIN.unpack_from(packed)
    return ListId(found[1], int(found[2]), row, experiment, arm, int.from_bytes(body[:4]), body[4:])


def _read_without_marks(text: str) -> ListId | None:
    found = _ID_WITHOUT_MARKS.fullmatch(text)
    if not found or xxh32_hexdigest(text[:-8].encode()) != text[-8:]:
        return None
    return ListId(found[1], int(found[2]))
