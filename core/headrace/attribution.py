"""Where a list came from: its source, its id, and the control group."""

import re
from random import getrandbits
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest, xxh32_hexdigest

from headrace.placements import PLACEMENTS

BUCKETS = 64
"""Users are counted in this many groups, which is what the lift's interval is computed over."""

_SALT = 0x6C696674
_ID = re.compile(
    r"([a-z_-]{1,24}\.\d{1,9}\.(?:n|[ct]\d{1,2}-\d{1,7}))\.[0-9a-f]{12}([0-9a-f]{8})", re.ASCII
)
_MILLION = 1_000_000


class ControlSettings(Protocol):
    @property
    def control_share(self) -> float: ...


class Assignment(NamedTuple):
    share: float
    """The control group's, when the list was served."""
    control: bool
    bucket: int


class Origin(NamedTuple):
    source: str
    generation: int | None
    assignment: Assignment | None
    """None for a list that had no user, or was served while there was no control group."""


def source_name(placement: str, seen: str | None, fell_back: bool) -> str:
    """A list's `source`. `fell_back` is whether the engine found no liked item to go by."""
    rules = PLACEMENTS[placement]
    if "only" in (seen, rules.seen):  # Nothing popular stands in for a user's own items.
        return "personal" if rules.ranker == "for-you" else placement
    if rules.reads == "nothing":
        return placement
    if fell_back:
        return "trending"
    return "personal" if placement == "for-you" else placement


def in_control(user: str, settings: ControlSettings) -> bool:
    """The same in every process. A larger share keeps the users of a smaller one."""
    share = settings.control_share
    return share > 0 and xxh3_64_intdigest(user.encode(), _SALT) < share * 2**64


def list_id(
    user: str | None, source: str, generation: int | None, control: bool, share: float
) -> str:
    """`share` is the `control_share` in force: lists of different shares are never compared."""
    arm = "n"
    if share and user is not None:
        bucket = xxh3_64_intdigest(user.encode(), _SALT) % BUCKETS
        arm = f"{'c' if control else 't'}{bucket}-{round(share * _MILLION)}"
    body = f"{source}.{generation or 0}.{arm}.{getrandbits(48):012x}"
    return body + xxh32_hexdigest(body.encode())


def label(text: str) -> str | None:
    """What a list id has in common with those of the same origin; None if it is no list id."""
    found = _ID.fullmatch(text)
    return found[1] if found and xxh32_hexdigest(text[:-8].encode()) == found[2] else None


def origin(label: str) -> Origin:
    source, generation, arm = label.split(".")
    assignment = None
    if arm != "n":
        bucket, share = map(int, arm[1:].split("-"))
        assignment = Assignment(share / _MILLION, arm[0] == "c", bucket % BUCKETS)
    return Origin(source, int(generation) or None, assignment)
