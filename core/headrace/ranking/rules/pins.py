"""Puts pinned items at their positions in the finished lists.

A pinned item must pass every filter. With `always` it skips the placement's filter, but not the
request's.
"""

from collections.abc import Sequence

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.data.lists import Lists, Reasons
from headrace.data.profile import (
    BOUGHT,
    PROFILED,
    SEEN,
    EncodedHistories,
    Profile,
    clear_flags,
    read_profile,
)
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.kernels.jit import no_alloc
from headrace.placements.definition import Pin, SitePlacement
from headrace.ranking.kernel import ListMode
from headrace.ranking.rules.base import Rule, within
from headrace.ranking.rules.filters import left_out, passing_ids
from headrace.ranking.schedule import in_force, span_of
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site


class PinRule(Rule):
    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self._by_cart: dict[tuple[int, ...], Ints] = {}

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        return bool(query.rules.pins)

    @staticmethod
    def check(site: Site, placement: SitePlacement) -> None:
        for at, pin in enumerate(placement.pins):
            with within(f"pins[{at}]"):
                _check(site, pin, placement.pins[:at])

    def narrow(self, scope: Scope) -> Scope:
        """A pinned product appears nowhere else in the list."""
        return scope.without(self.pins(scope.now, scope.cart)[:, 1].tolist())

    def finish(self, lists: Lists, events: EncodedHistories, scope: Scope) -> None:
        if len(pins := self.pins(scope.now, scope.cart)):
            with self.scorer.scratch(scope) as scratch:
                columns = lists.rows, lists.scores, lists.lengths
                _insert(pins, events, scope.now, scope.mode, scratch.space.profile, columns)

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        places = {pinned: place for place, pinned, _ in self.pins(scope.now, scope.cart).tolist()}
        if row in places:
            reasons.text, reasons.is_personal = f"pinned at position {places[row] + 1}", False
            reasons.because.clear()
        return row in places

    def pins(self, now: int, cart: tuple[int, ...]) -> Ints:
        """For each: its place on this page, its product's row and its id's. Sorted by place.

        A pin of a later page is among them, so that no earlier page shows its item.
        """
        if cart not in self._by_cart:
            self._by_cart[cart] = np.array(self._find(now, cart), np.int32).reshape(-1, 3)
        return self._by_cart[cart]

    def ids(self, now: int, cart: tuple[int, ...]) -> Ints:
        return self.pins(now, cart)[:, 2]

    def variants(self, now: int, cart: tuple[int, ...]) -> list[int]:
        """The pinned ids that lists must name as they are. A pin may also name a whole product."""
        ids = self.ids(now, cart)
        return list(ids[~self.site.items.are_groups(ids)].tolist())

    def _find(self, now: int, cart: tuple[int, ...]) -> list[tuple[int, int, int]]:
        site, query = self.site, self.query
        out, found = set(left_out(site, query, now)), list[tuple[int, int, int]]()
        for pin in sorted(in_force(query.rules.pins, now), key=lambda pin: pin.position):
            place = pin.position - 1 - query.offset
            if found and found[-1][0] == place:
                continue  # An heir's pin comes before its base's.
            if place >= 0 and (query.candidates is None or pin.item in query.candidates):
                obeyed = query.without_rules() if pin.always else query
                ids = passing_ids(site, obeyed, [pin.item], now, cart)
                if len(ids) and (row := site.items.of_ids(ids).item()) not in out:
                    found.append((place, row, ids.item()))
                    out.add(row)
        return found


def _check(site: Site, pin: Pin, earlier: Sequence[Pin]) -> None:
    if site.items.rows_of([pin.item])[0] < 0:
        raise HeadraceError(f"no item has the id {pin.item[:80]!r}; add it to the catalogue first")
    start, end = span_of(pin)
    for other in earlier:
        other_start, other_end = span_of(other)
        clashes = other.item == pin.item or other.position == pin.position
        if clashes and max(start, other_start) < min(end, other_end):
            raise HeadraceError("an earlier pin has its item or its position at the same time")


@no_alloc
def _insert(
    pins: Ints,
    events: EncodedHistories,
    now: int,
    mode: ListMode,
    profile: Profile,
    lists: tuple[Ints, Floats, Ints],
) -> None:
    """Each of `PinRule.pins` goes into the list of every user who may be shown its item.

    A pin takes the score of the entry that it moves down, so that scores still fall.
    """
    rows, scores, lengths = lists
    needed = PROFILED * mode.own_only | BOUGHT * mode.only_bought
    for user in range(len(lengths)):
        read_profile(events, user, now, mode.repeats, profile)
        for pin in range(len(pins)):
            place, row, length = min(pins[pin, 0], lengths[user]), pins[pin, 1], lengths[user]
            if place == rows.shape[1] or profile.flags[row] & (SEEN | needed) != needed:
                continue
            lengths[user] = min(length + 1, rows.shape[1])
            for at in range(lengths[user] - 1, place, -1):
                rows[user, at], scores[user, at] = rows[user, at - 1], scores[user, at - 1]
            rows[user, place] = row
            if place == length:
                scores[user, place] = scores[user, place - 1] if place else 0
        clear_flags(events.row[events.offsets[user] : events.offsets[user + 1]], profile.flags)
