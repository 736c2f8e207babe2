"""Lists under a query's filters and the catalogue's rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from headrace.arrays import Ints, Longs, name_key, rows_between
from headrace.data.histories import Histories
from headrace.data.items import Items
from headrace.data.profile import FILTERED, EncodedHistories
from headrace.data.query import Lists, Query, empty_lists
from headrace.data.weights import weighed
from headrace.errors import HeadraceError
from headrace.ranking.filters import CatalogIndex, Eligible
from headrace.ranking.ranker import fixed_blend
from headrace.ranking.scoring import Scorer
from headrace.settings.model import ModelSettings

if TYPE_CHECKING:
    from headrace.engine import Engine


class Picks:
    """A list that takes the entries it is offered, if the rules allow them, until it has `k`."""

    def __init__(self, stock: CatalogIndex, k: int, per_category: int | None) -> None:
        self._stock, self._k, self._cap = stock, k, per_category
        self.scores: dict[int, float] = {}
        """By row."""
        self._groups: set[str] = set()
        self._categories: Counter[str] = Counter()

    @property
    def room(self) -> int:
        return self._k - len(self.scores)

    def offer(self, rows: list[int], scores: list[float]) -> None:
        taken, groups, cap = self.scores, self._stock.groups, self._cap
        for row, score in zip(rows, scores, strict=True):
            if len(taken) >= self._k:
                return
            group = groups.get(row)
            if row in taken or group in self._groups:
                continue
            if cap and (listing := self._stock.listings.get(row)):
                if any(self._categories[category] >= cap for category in listing.categories):
                    continue
                self._categories.update(set(listing.categories))
            if group:
                self._groups.add(group)
            taken[row] = score

    def full_categories(self) -> list[str]:
        return [category for category, count in self._categories.items() if count == self._cap]

    def best_first(self) -> list[int]:
        return sorted(self.scores, key=self.scores.__getitem__, reverse=True)


RANKED_WHOLE = 1024
"""A filter that leaves no more items than this has them all ranked, with no retrieval."""
_DEPTH = 3
"""How many times `k` entries are ranked at first, where rules may refuse some."""
_LIKING = fixed_blend({"taste_dot": 1})


class Request:
    """One query, for any number of users."""

    def __init__(self, scorer: Scorer, query: Query) -> None:
        engine = scorer.engine
        self._scorer, self._engine, self._query, self._now = scorer, engine, query, scorer.now
        cap = engine.settings.per_category if query.per_category is None else query.per_category
        if cap is not None and cap < 1:
            raise HeadraceError(f"per_category is {cap}; ask for 1 or more")
        self._cap = cap if engine.stock.listings else None
        self._allowed = self._allow()
        self._offered = self._offer()

    def fill(self, past: EncodedHistories, offsets: Longs, lists: Lists) -> None:
        """Writes the list of each user that `offsets` delimits."""
        engine, k = self._engine, self._query.k
        marks = self._allowed.marks
        slots = self._slots(len(lists))
        if engine.stock.groups or self._cap:
            ranked = self._scorer.best(past, offsets, _DEPTH * k, marks, self._offered)
            lists.sources[:], users = ranked.sources, list(range(len(lists)))
        else:
            self._scorer.fill(past, offsets, marks, self._offered, lists)
            ranked, users = lists, list(slots)
        draws = engine.bandit.draws(engine.live.trend, len(engine.items), self._allowed)
        for user in users:
            picks, span = Picks(engine.stock, k, self._cap), offsets[user : user + 2]
            if user in slots:
                rows, scores = ranked.columns(user)
                picks.offer(rows[:1], scores[:1])
                usual = set(rows[:k])
                arms = np.array([row for row in next(draws) if row not in usual], np.int32)
                self._explore(picks, past, span, slots[user], arms)
            picks.offer(*ranked.columns(user))
            if picks.room and ranked.lengths[user] == ranked.rows.shape[1]:
                self._top_up(picks, past, span)
            rows = picks.best_first()
            lists.write(user, rows, [picks.scores[row] for row in rows])

    def _slots(self, users: int) -> dict[int, int]:
        """How many entries go to exploration, for the users who get any. The best never does."""
        query, k, share = self._query, self._query.k, self._engine.settings.explore_share
        if not (query.explore and share) or query.candidates is not None or k == 1:
            return {}
        chance = min(share * k / (k - 1), 1)
        drawn = self._engine.bandit.random.binomial(k - 1, chance, users).tolist()
        return {user: slots for user, slots in enumerate(drawn) if slots}

    def _allow(self) -> Eligible:
        engine, query = self._engine, self._query
        allowed = engine.stock.allowed(query, self._now)
        if query.candidates is None and allowed.rows is None and not query.unverified:
            allowed = Eligible(engine.unverified(allowed.marks))
        if not query.exclude and not query.shown:
            return allowed
        shown = engine.items.rows(np.array(query.shown, np.uint64)).tolist()
        out = np.array([*engine.rows_of(query.exclude), *engine.stock.with_groups(shown)], np.int32)
        marks = allowed.marks.copy()
        marks[out[out >= 0]] |= FILTERED
        return allowed._replace(marks=marks)

    def _offer(self) -> Ints | None:
        """The only items to rank, or None to retrieve."""
        if self._query.candidates is not None:
            rows = self._engine.rows_of(self._query.candidates)
            return rows[rows >= 0]
        few = self._allowed.rows
        return few if few is not None and len(few) <= RANKED_WHOLE else None

    def _explore(
        self, picks: Picks, past: EncodedHistories, span: Longs, slots: int, arms: Ints
    ) -> None:
        """Takes the bandit's arms that best suit the user's taste, at their real scores."""
        engine, marks = self._engine, self._allowed.marks
        liked = Scorer(engine, _LIKING, self._now).best(past, span, slots, marks, arms)
        chosen = liked.rows[0, : liked.lengths[0]]
        picks.offer(*self._scorer.best(past, span, slots, marks, chosen).columns(0))
        engine.bandit.shown[chosen] += 1

    def _top_up(self, picks: Picks, past: EncodedHistories, span: Longs) -> None:
        """Retrieves again without all that the rules now refuse, until no item is left."""
        stock, depth = self._engine.stock, _DEPTH * self._query.k
        marks = self._allowed.marks.copy()
        while picks.room:
            marks[stock.with_groups(list(picks.scores))] |= FILTERED
            for category in picks.full_categories():
                marks[stock.in_category(category)] |= FILTERED
            more = self._scorer.best(past, span, depth, marks, self._offered)
            picks.offer(*more.columns(0))
            if more.lengths[0] < depth:
                break


def answer(
    engine: "Engine", past: EncodedHistories, offsets: Longs, queries: Sequence[Query], now: int
) -> Lists:
    """Users with equal queries are ranked together."""
    users_of: dict[Query, list[int]] = defaultdict(list)
    for user, query in enumerate(queries):
        users_of[query].append(user)
    if len(users_of) == 1:
        return engine.rank(past, offsets, queries[0], now)
    lists = empty_lists(len(queries), max((query.k for query in users_of), default=1), engine.names)
    for query, users in users_of.items():
        found = engine.rank(*_of_users(past, offsets, np.array(users)), query, now)
        lists.rows[users, : query.k], lists.scores[users, : query.k] = found.rows, found.scores
        lists.lengths[users], lists.sources[users] = found.lengths, found.sources
    return lists


def _of_users(
    past: EncodedHistories, offsets: Longs, users: Longs
) -> tuple[EncodedHistories, Longs]:
    if users[-1] - users[0] == len(users) - 1:
        return past, offsets[users[0] : users[-1] + 2]
    events, bounds = rows_between(offsets[users], offsets[users + 1])
    return EncodedHistories._make(
        column[events] if len(column) else column for column in past
    ), bounds


def with_strangers(
    lists: Lists,
    items: Items,
    histories: Histories,
    queries: Sequence[Query],
    settings: ModelSettings,
) -> Lists:
    """Puts them last, in the caller's order, each with the lowest score of its list."""
    added: dict[int, list[str]] = {}
    for user, query in enumerate(queries):
        if not query.candidates or query.categories or query.attributes:
            continue
        names = {name_key(name): name for name in query.candidates}
        keys = np.array(list(names), np.uint64)
        own = slice(*histories.offsets[user : user + 2])
        weights, _, void = weighed(histories.of_user(user), settings)
        met = histories.item[own][weights < 0 if settings.repeats else ~void]
        out = {*met.tolist(), *query.shown, *map(name_key, query.exclude)}
        if unknown := [names[key] for key in keys[items.rows(keys) < 0].tolist() if key not in out]:
            added[user] = unknown[: query.k - lists.lengths[user]]
    if not added:
        return lists
    whole = replace(lists, names=[])
    for user in range(len(lists)):
        (rows, scores), more = lists.columns(user), added.get(user, [])
        first = len(whole.names)
        whole.names.extend([*(lists.names[row] for row in rows), *more])
        scores += [min(scores, default=0.0)] * len(more)
        whole.write(user, list(range(first, len(whole.names))), scores)
    return whole
