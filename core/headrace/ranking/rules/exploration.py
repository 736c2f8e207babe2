"""Gives a share of the slots, at the ends of lists, to little-shown items.

The items are chosen by Thompson sampling on their events per showing. Each item is an arm.
"""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Bytes, Doubles, Floats, Ints, Longs
from headrace.data.counts import FIRST_CLOCK, HALF_LIVES, SLOWEST, ItemCounts, log_counts
from headrace.data.histories import SECOND
from headrace.data.lists import Lists
from headrace.data.profile import HIDDEN, IN_CATALOG, EncodedHistories
from headrace.data.query import Query
from headrace.placements.built_in import PLACEMENTS
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import NO_ROWS, Scope
from headrace.ranking.site import Site

KNOWN_AFTER = 10
"""An item with so many recent events is no longer explored."""
PRIOR_SHOWINGS = 20
SAMPLE, ARMS = 256, 16
LISTS_A_DRAW = 8
"""A draw costs more than a list, so a few lists share it."""
YOUNG, MOST_GAIN = 128, 20
_RECENT = 3
"""The time scale of the counts by which newness is judged."""
_NEWNESS_LASTS = 30 * SECOND


class ExplorationRule(Rule):
    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self._chance = min(site.settings.explore_share * query.k / (query.k - 1), 1)
        self._bandit = site.shared(Bandit, site.settings.seed)
        self._bandit.grow(site.signals.capacity)
        self._draw: tuple[Bytes | None, Ints, int] = None, NO_ROWS, 0
        """The flags that the arms were drawn under, and for how many more lists they serve."""

    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        if not (query.explore and site.settings.explore_share and query.k > 1):
            return False
        is_open = query.candidates is None and query.seen != "only"
        return is_open and PLACEMENTS[query.placement].explores

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        k, bandit = self.query.k, self._bandit
        slots = bandit.random.binomial(k - 1, self._chance, len(drafts))
        (explorers,) = slots.nonzero()
        for first in range(0, len(explorers), LISTS_A_DRAW):
            users = explorers[first : first + LISTS_A_DRAW]
            arms = scope._replace(given=self._arms(scope, len(users)))
            liked = self.site.scorers["liking"].best(events.of_users(users), arms, ARMS)
            for at, user in enumerate(users.tolist()):
                # The arms that best suit the user's taste.
                (rows, scores), (offered, _) = drafts.columns(user), liked.columns(at)
                listed = set(rows[:k])
                chosen = [row for row in offered if row not in listed][: slots[user]]
                bandit.shown[chosen] += 1
                # They come early in the draft so that they stay, and score lowest so that they end
                # the list.
                lowest = float(np.nextafter(np.float32(min(scores, default=0)), -np.inf))
                entries = dict(zip(rows[:1], scores[:1], strict=True))
                entries |= dict.fromkeys(chosen, lowest)
                entries |= zip(rows, scores, strict=True)
                drafts.write(user, entries)

    def _arms(self, scope: Scope, lists: int) -> Ints:
        site, bandit, (flags, arms, left) = self.site, self._bandit, self._draw
        if flags is not scope.flags or left < lists:
            counts, as_of = site.signals.counts, (site.catalog.version, scope.now // _NEWNESS_LASTS)
            if as_of != bandit.newness_as_of:
                bandit.newness = newness_of(counts, site.signals.latest.times(counts))
                bandit.newness_as_of = as_of
            among = len(site.items) if scope.passed is None else scope.passed
            arms, left = bandit.arms(counts, scope.flags, among), LISTS_A_DRAW
        self._draw = scope.flags, arms, left - lists
        return arms


class Newness(NamedTuple):
    rows: Ints = np.zeros(0, np.int32)
    """The newest items, newest first."""
    gain: float = 1
    """How many times as many people a young item draws as the typical one does."""


def newness_of(counts: ItemCounts, times: Doubles) -> Newness:
    """`times` are when each item came. On a site where age does not matter, the gain is about 1."""
    levels = log_counts(counts, _RECENT)
    met = np.flatnonzero(levels > -np.inf)
    young, people = _newest(met, times)[: len(met) // 4], np.exp2(levels.clip(-30))
    expected = people[met].sum() * len(young) / max(len(met), 1)
    gain = (people[young].sum() + 10) / (expected + 10)
    return Newness(_newest(np.flatnonzero(times), times), float(np.clip(gain, 1, MOST_GAIN)))


def _newest(rows: Longs, times: Doubles) -> Ints:
    """Of items that came together, a later row is the newer."""
    least = np.partition(times[rows], -YOUNG)[-YOUNG] if len(rows) > YOUNG else 0
    rows = rows[times[rows] >= least][::-1]
    return rows[np.argsort(-times[rows], kind="stable")[:YOUNG]].astype(np.int32)


class Bandit:
    """Each process counts its own showings, with no lock, so it may lose a few."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.shown: Floats = np.zeros(1, np.float32)
        """By row: how many slots it has been given."""
        self._before: Floats = np.zeros(1, np.float32)
        """By row: its events before it was first shown, which do not count as a reward."""
        self.newness = Newness()
        self.newness_as_of: object = None

    def grow(self, capacity: int) -> None:
        if len(self.shown) < capacity:
            arrays = self._before, self.shown  # Another thread may be growing them too.
            self._before, self.shown = (np.pad(each, (0, capacity - len(each))) for each in arrays)

    def arms(self, counts: ItemCounts, flags: Bytes, among: Ints | int) -> Ints:
        """Of a sample of little-known items, those that draw the highest rates of events.

        `among` is the rows to sample from, or their number. On a site where new items draw more
        people, the newest items join the sample, and are expected to do better.
        """
        size = min(among if isinstance(among, int) else len(among), SAMPLE)
        rows = self.random.choice(among, size, replace=False, shuffle=False).astype(np.int32)
        newest, gain = self.newness
        newest = newest[: int(len(newest) * (1 - 1 / gain))]
        is_newest = np.zeros(len(flags), np.bool_)
        is_newest[newest] = True
        rows = np.concatenate([newest, rows[~is_newest[rows]]])
        hopes = np.ones(len(rows))
        hopes[: len(newest)] += (gain - 1) * ARMS / (ARMS + np.arange(len(newest)))
        own, flags = counts.items.take(rows, axis=0), flags[rows]
        met = own[:, FIRST_CLOCK] > 0
        events = met * np.exp2(own[:, SLOWEST] - counts.clock[0] / HALF_LIVES[SLOWEST])
        fit = (met | (flags & IN_CATALOG > 0)) & (flags & HIDDEN == 0) & (events < KNOWN_AFTER)
        rows, events, hopes = rows[fit], events[fit], hopes[fit]
        shown = self.shown[rows]
        before = self._before[rows] = np.where(shown, self._before[rows], events)
        rates = self.random.beta(hopes + np.maximum(events - before, 0), PRIOR_SHOWINGS + shown)
        best: Ints = rows[np.argsort(-rates)[:ARMS]]
        return best
