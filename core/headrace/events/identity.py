"""The 64 bits by which a second delivery of an event is known. Stored histories depend on them.

They cover the item, the type and one of: the event's own id; its time, value and order; or, with
neither id nor time, its source and its place there. The order's key is added last, so that the
store can take it off again to recognise an event that was stored without it.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from headrace.arrays import ODD, Doubles, Keys, Longs
from headrace.events.batch import InputRows
from headrace.events.cells.times import NO_TIME
from headrace.kernels.jit import inline, kernel

UNSET = 0
"""No id, no kept fingerprint, or an identity that waits for `by_place`."""

# Some trackers send a field named `fingerprint` that identifies the browser. It would make all of
# a user's events duplicates of each other, so only a value with this prefix is read.
_PREFIX = "hr-"
WRITTEN_PATTERN = _PREFIX + "[0-9a-f]{16}"
_WRITTEN = re.compile(WRITTEN_PATTERN)
_ALL_WRITTEN = re.compile(f"(?:{WRITTEN_PATTERN} )*+")
_BY_ID, _BY_TIME, _BY_PLACE = np.uint64(1), np.uint64(2), np.uint64(3)


def write_fingerprints(fingerprints: Keys) -> list[str]:
    digits = fingerprints.astype(">u8").tobytes().hex(" ", 8)
    return (" " + digits).replace(" ", " " + _PREFIX).split() if digits else []


def read_fingerprints(cells: list[Any]) -> Keys:
    """`read_fingerprint` of each; all at once if they are all ours."""
    with suppress(TypeError):
        text = " ".join(cells) + " "
        if text.count(" ") == len(cells) and _ALL_WRITTEN.fullmatch(text):
            return np.frombuffer(bytes.fromhex(text.replace(_PREFIX, "")), ">u8").astype(np.uint64)
    return np.fromiter(map(read_fingerprint, cells), np.uint64)


def read_fingerprint(content: Any) -> int:
    """The identity that `write_fingerprints` wrote, or UNSET for anything else."""
    ours = isinstance(content, str) and _WRITTEN.fullmatch(content)
    return int(content[-16:], 16) if ours else UNSET


def repeats(keys: Keys, earlier: Keys | None = None) -> Keys:
    """How often each key has come before it, here and among the sorted `earlier` keys."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.uint64)
    ranked = keys[order]
    before = np.arange(len(keys)) - ranked.searchsorted(ranked)
    if earlier is not None:
        before += earlier.searchsorted(ranked, "right") - earlier.searchsorted(ranked)
    counts[order] = before
    return counts


class OrderLines:
    """Tells apart the lines of one input that have the same order and product."""

    def __init__(self) -> None:
        self._seen: Keys = np.zeros(0, np.uint64)

    def separate(self, events: InputRows) -> None:
        """Adds one to a line's fingerprint for each such line before it."""
        if events.order_line is not None:
            keys = user_fingerprints(events)[events.order_line]
            events.fingerprint[events.order_line] += repeats(keys, self._seen)
            self._seen = np.sort(np.append(self._seen, np.sort(keys)), kind="stable")


def user_fingerprints(events: InputRows) -> Keys:
    """Equal for the rows that are duplicates of each other. Only for use within one process."""
    users = np.fromiter(map(hash, events.users), np.int64, len(events.users))
    return events.fingerprint + users.view(np.uint64)[events.user]


@inline
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    """Takes `word` into `state`, by the SplitMix64 finaliser."""
    state = (state ^ word) + ODD
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def _digest(rule: np.uint64, item: np.uint64, kind: np.uint64, a: Any, b: Any) -> np.uint64:
    return _mix(_mix(_mix(_mix(rule, item), kind), np.uint64(a)), np.uint64(b))


@kernel
def by_content(
    fingerprint: Keys, event_id: Keys, item: Keys, kind: Keys, time: Longs, value: Doubles
) -> None:
    """Fills in the UNSET fingerprints of events that have an id or a time."""
    bits = value.view(np.int64)
    for row in range(len(item)):
        if fingerprint[row] != UNSET:
            continue
        if event_id[row] != UNSET:
            fingerprint[row] = _digest(_BY_ID, item[row], kind[row], event_id[row], 0)
        elif time[row] != NO_TIME:
            # NaN and zero each have several bit patterns.
            number = -1 if np.isnan(value[row]) else 0 if value[row] == 0 else bits[row]
            fingerprint[row] = _digest(_BY_TIME, item[row], kind[row], time[row], number)


@kernel
def by_place(fingerprint: Keys, item: Keys, kind: Keys, source: np.uint64, place: Longs) -> None:
    """Fills in the fingerprints that are still UNSET."""
    for row in range(len(item)):
        if fingerprint[row] == UNSET:
            fingerprint[row] = _digest(_BY_PLACE, item[row], kind[row], source, place[row])
