"""Once a purchase has taken an item out of a user's list, its other variants go too."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Ints
from headrace.data.candidates import Candidates
from headrace.data.catalog import Listing
from headrace.data.profile import BOUGHT, PURCHASE, SEEN
from headrace.kernels.jit import no_alloc
from headrace.signals.shared.base import Output, Signal, User, UserBatch


class VariantsInputs(NamedTuple):
    following: Ints
    """By row, 1 + the next row round its group, or 0. It is empty if no item has a group."""

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        _flag_variants(self.following, user, SEEN)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        _flag_variants(self.following, user, 0)


@no_alloc
def _flag_variants(following: Ints, user: User, flag: int) -> None:
    events, flags = user.events, user.profile.flags
    for event in range(user.start, user.stop if len(following) else 0):
        bought = events.row[event]
        if bought < 0 or events.kind[event] != PURCHASE or flag & ~flags[bought]:
            continue
        row = following[bought] - 1
        while row >= 0 and row != bought:
            if flag or not flags[row] & BOUGHT:
                flags[row] = flags[row] & ~SEEN | flag
            row = following[row] - 1


class Variants(Signal):
    blends = {"for-you": {}}

    def set_up(self) -> None:
        self._groups: dict[int, str] = {}
        self._members: dict[str, set[int]] = defaultdict(set)
        self._following: Ints = np.zeros(1, np.int32)

    def inputs(self, scratch: None, batch: UserBatch) -> VariantsInputs:
        return VariantsInputs(self._following if self._groups else self._following[:0])

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        changed = set()
        for row, listing in changes.items():
            self._following[row] = 0
            if old := self._groups.pop(row, None):
                self._members[old].remove(row)
                changed.add(old)
            if listing and listing.group:
                self._groups[row] = listing.group
                self._members[listing.group].add(row)
                changed.add(listing.group)
        for rows in (sorted(self._members[group]) for group in changed):
            self._following[rows] = np.roll(rows, 1) + 1

    def grow(self, capacity: int) -> None:
        self._following = np.pad(self._following, (0, capacity - len(self._following)))
