"""The rules that a list obeys, in the order in which they are applied."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from headrace.arrays import Bytes, Ints
from headrace.data.histories import SECOND
from headrace.data.items import Items
from headrace.data.lists import TRENDING, Lists
from headrace.data.profile import FILTERED, EncodedHistories
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.placements.built_in import PLACEMENTS
from headrace.ranking.boosts import Boosts, in_force
from headrace.ranking.exploration import ARMS, LISTS_A_DRAW, Bandit, newness_of
from headrace.ranking.filters import CatalogIndex
from headrace.ranking.pins import insert_pins
from headrace.ranking.scoring import Scope, Scorers
from headrace.ranking.verification import Verifier
from headrace.settings.model import ModelSettings
from headrace.signals.registry import Signals

RANKED_WHOLE = 1024
"""A filter that leaves no more items than this has them all ranked, with no retrieval."""
_NEWNESS_LASTS = 30 * SECOND


@dataclass(frozen=True, slots=True)
class Site:
    """The parts of an engine that lists are made from."""

    settings: ModelSettings
    items: Items
    signals: Signals
    scorers: Scorers
    catalog: CatalogIndex
    boosts: Boosts
    verifier: Verifier
    bandit: Bandit

    def is_withheld(self, row: int, now: int) -> bool:
        listing = self.catalog.listings.get(row)
        return listing is not None and listing.is_withheld(now / SECOND)


class Rule:
    """Made for each query. It may narrow what is retrieved, and change each user's draft.

    A draft holds its entries in order of priority. After the last rule, the first `k` are the list.
    """

    applies = True
    depth = 1
    """How many times `k` entries a draft needs, since the rule may refuse some."""

    def __init__(self, site: Site, query: Query) -> None:
        self.site, self.query, self.placement = site, query, PLACEMENTS[query.placement]
        self.scorer = site.scorers.of(query.placement)

    def narrow(self, scope: Scope) -> Scope:
        return scope

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None: ...

    def finish(self, lists: Lists, events: EncodedHistories, scope: Scope) -> None:
        """Changes the lists once they are sorted."""


class Filter(Rule):
    """It acts inside retrieval, so a list is full if enough items pass."""

    def narrow(self, scope: Scope) -> Scope:
        site, query = self.site, self.query
        flags, passed = site.catalog.eligible(query, scope.now, scope.cart)
        given = passed if passed is not None and len(passed) <= RANKED_WHOLE else None
        if query.candidates is not None:
            given = _known(site.items.rows_of(query.candidates))
        elif passed is None and not query.unverified:
            fitted = len(site.signals.factors.fitted.factors)
            flags = site.verifier.filtered(query, flags, site.signals.counts, site.catalog, fitted)
        if query.exclude or query.shown:
            flags = _without(flags, _left_out(site, query, scope.now))
        if scope.mode.own_only or not scope.mode.fills:
            # These lists choose their own items, so given ones only bound the choice.
            if given is not None and scope.mode.own_only:
                flags = np.where(np.isin(np.arange(len(flags)), given), flags, flags | FILTERED)
            given = given if query.candidates is not None and not scope.mode.own_only else None
        return scope._replace(flags=flags, given=given, passed=passed)


class Boost(Rule):
    """It acts on every candidate's score, and makes candidates of its most popular items."""

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self.applies = bool(query.boosts)
        if not self.scorer.log_scores:
            self.depth = 5  # A chart retrieves no more than it is asked for.

    def narrow(self, scope: Scope) -> Scope:
        boosts, counts, flags = self.site.boosts, self.site.signals.counts, _flags(scope)
        if not (bounds := boosts.bind(self.query.boosts, scope.now, scope.cart)):
            return scope
        extra = [scope.extra]
        if scope.mode.fills and not scope.mode.own_only:
            for rows in (boosts.leaders(each, counts, scope.now) for each, by in bounds if by > 1):
                extra.append(rows[flags[rows] & FILTERED == 0][: self.query.k * 3 // 2])
        return scope._replace(boosts=boosts.log_factors(bounds), extra=np.concatenate(extra))


class Pin(Rule):
    """A pinned item obeys every filter. With `always` it skips the placement's, but no other."""

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self.applies = bool(query.pins)
        self._by_cart: dict[tuple[int, ...], Ints] = {}

    def narrow(self, scope: Scope) -> Scope:
        """The item and its group appear nowhere else."""
        if not len(pins := self.pins(scope.now, scope.cart)):
            return scope
        taken = self.site.catalog.with_groups(pins[:, 1].tolist())
        return scope._replace(flags=_without(_flags(scope), taken))

    def finish(self, lists: Lists, events: EncodedHistories, scope: Scope) -> None:
        if len(pins := self.pins(scope.now, scope.cart)):
            with self.scorer.scratch(scope) as scratch:
                columns = lists.rows, lists.scores, lists.lengths
                insert_pins(pins, events, scope.now, scope.mode, scratch.space.profile, columns)

    def pins(self, now: int, cart: tuple[int, ...]) -> Ints:
        """Pairs of a place and a row, by place."""
        if cart not in self._by_cart:
            site, query = self.site, self.query
            requested = query._replace(filters=query.filters[query.placement_filters :])
            pins = sorted(in_force(query.pins, now), key=lambda pin: pin.position)
            flags = {
                always: site.catalog.eligible(requested if always else query, now, cart).flags
                for always in {pin.always for pin in pins}
            }
            out, pairs = set(_left_out(site, query, now)), []
            for pin, row in zip(pins, site.items.rows_of(each.item for each in pins), strict=True):
                offered = query.candidates is None or pin.item in query.candidates
                fits = offered and pin.position <= query.k and row not in out
                if fits and row >= 0 and not flags[pin.always][row] & FILTERED:
                    pairs.append((pin.position - 1, row))
                    out.update(site.catalog.with_groups([row]))
            self._by_cart[cart] = np.array(pairs, np.int32).reshape(-1, 2)
        return self._by_cart[cart]


class Explore(Rule):
    """Gives a share of the slots to little-shown items. The best entry keeps its own."""

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        share, k = site.settings.explore_share, query.k
        self.applies = bool(query.explore and share) and query.candidates is None and k > 1
        self.applies &= self.placement.explores and query.seen != "only"
        self._chance = min(share * k / max(k - 1, 1), 1)

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        site, k, bandit = self.site, self.query.k, self.site.bandit
        slots = bandit.random.binomial(k - 1, self._chance, len(drafts))
        if not slots.any():
            return
        if (as_of := (site.catalog.version, scope.now // _NEWNESS_LASTS)) != bandit.newness_as_of:
            times = site.signals.latest.times(site.signals.counts)
            bandit.newness, bandit.newness_as_of = newness_of(site.signals.counts, times), as_of
        among = len(site.items) if scope.passed is None else scope.passed
        explorers = np.flatnonzero(slots)
        for first in range(0, len(explorers), LISTS_A_DRAW):
            users = explorers[first : first + LISTS_A_DRAW]
            own = events.of_users(users)
            arms = scope._replace(given=bandit.arms(site.signals.counts, _flags(scope), among))
            liked, scored = (
                each.best(own, arms, ARMS) for each in (site.scorers["liking"], self.scorer)
            )
            for at, user in enumerate(users.tolist()):
                # The arms that best suit the user's taste, at their real scores.
                rows, scores = drafts.columns(user)
                real = dict(zip(*scored.columns(at), strict=True))
                new = [row for row in liked.columns(at)[0] if row in real and row not in rows[:k]]
                bandit.shown[chosen := new[: slots[user]]] += 1
                entries = dict(zip(rows[:1], scores[:1], strict=True))
                entries |= {row: real[row] for row in chosen}
                entries |= zip(rows, scores, strict=True)
                drafts.write(user, entries)


class Diversity(Rule):
    """One entry for each group, and no more than a cap for each category."""

    depth = 3

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        cap = site.settings.per_category if query.per_category is None else query.per_category
        if cap is not None and cap < 1:
            raise HeadraceError(f"per_category is {cap}; ask for 1 or more")
        self._cap = cap if site.catalog.listings else None
        # With `keep`, the caller's candidates are a page to sort, and none of them may go.
        whole = query.candidates is not None and query.seen == "keep" and query.per_category is None
        self.applies = bool(site.catalog.groups or self._cap) and not whole

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        catalog, k, width = self.site.catalog, self.query.k, drafts.rows.shape[1]
        for user in range(len(drafts)):
            kept, categories, offered = dict[int, float](), Counter[str](), drafts.columns(user)
            self.take(*offered, kept, categories)
            # Too few are left, so it retrieves again without all that it would now refuse.
            while len(kept) < k and len(offered[0]) == width:
                flags = _without(_flags(scope), catalog.with_groups(list(kept)))
                for category, count in categories.items():
                    if count == self._cap:
                        flags[catalog.in_category(category)] |= FILTERED
                own = events.of_users(np.array([user]))
                offered = self.scorer.best(own, scope._replace(flags=flags), width).columns(0)
                self.take(*offered, kept, categories)
            drafts.write(user, kept)

    def take(
        self, rows: list[int], scores: list[float], kept: dict[int, float], categories: Counter[str]
    ) -> None:
        catalog, cap = self.site.catalog, self._cap
        groups = {catalog.groups[row] for row in kept if row in catalog.groups}
        for row, score in zip(rows, scores, strict=True):
            if len(kept) >= self.query.k:
                return
            if (group := catalog.groups.get(row)) in groups:
                continue
            if cap and (listing := catalog.listings.get(row)):
                if any(categories[category] >= cap for category in listing.categories):
                    continue
                categories.update(set(listing.categories))
            if group:
                groups.add(group)
            kept[row] = score


class Likeness(Rule):
    """Nothing is similar to an unknown item, however popular it is."""

    def __init__(self, site: Site, query: Query) -> None:
        super().__init__(site, query)
        self.applies = query.placement == "similar" and query.candidates is None

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        drafts.lengths[drafts.sources == TRENDING] = 0


RULES: tuple[type[Rule], ...] = (Filter, Pin, Boost, Explore, Diversity, Likeness)


def _left_out(site: Site, query: Query, now: int) -> list[int]:
    """The rows that the caller excludes, and those of earlier pages with their groups."""
    if not (query.exclude or query.shown):
        return []
    shown = _known(site.items.rows(np.array(query.shown, np.uint64))).tolist()
    if query.conceals:
        shown = [row for row in shown if not site.is_withheld(row, now)]
    return [*_known(site.items.rows_of(query.exclude)).tolist(), *site.catalog.with_groups(shown)]


def _without(flags: Bytes, rows: list[int]) -> Bytes:
    flags = flags.copy()
    flags[rows] |= FILTERED
    return flags


def _known(rows: Ints) -> Ints:
    return rows[rows >= 0]


def _flags(scope: Scope) -> Bytes:
    assert scope.flags is not None, "the filter comes first"
    return scope.flags
