"""Lists under a query's filters and the catalogue's rules."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.arrays import Ints, Longs
from headrace.errors import HeadraceError
from headrace.model.lists import Lists, empty_lists
from headrace.model.profile import BARRED, Past
from headrace.model.query import Query
from headrace.model.ranker import fixed_blend
from headrace.model.scoring import Scorer
from headrace.model.stock import Allowed
from headrace.model.variety import Picks
from headrace.runs import rows_between

if TYPE_CHECKING:
    from headrace.model.engine import Engine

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

    def fill(self, past: Past, offsets: Longs, lists: Lists) -> None:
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

    def _allow(self) -> Allowed:
        engine, query = self._engine, self._query
        allowed = engine.stock.allowed(query, self._now)
        if query.candidates is None and allowed.rows is None and not query.unverified:
            allowed = Allowed(engine.unverified(allowed.marks))
        if not query.exclude and not query.shown:
            return allowed
        shown = engine.items.rows(np.array(query.shown, np.uint64)).tolist()
        out = np.array([*engine.rows_of(query.exclude), *engine.stock.with_groups(shown)], np.int32)
        marks = allowed.marks.copy()
        marks[out[out >= 0]] |= BARRED
        return allowed._replace(marks=marks)

    def _offer(self) -> Ints | None:
        """The only items to rank, or None to retrieve."""
        if self._query.candidates is not None:
            rows = self._engine.rows_of(self._query.candidates)
            return rows[rows >= 0]
        few = self._allowed.rows
        return few if few is not None and len(few) <= RANKED_WHOLE else None

    def _explore(self, picks: Picks, past: Past, span: Longs, slots: int, arms: Ints) -> None:
        """Takes the bandit's arms that best suit the user's taste, at their real scores."""
        engine, marks = self._engine, self._allowed.marks
        liked = Scorer(engine, _LIKING, self._now).best(past, span, slots, marks, arms)
        chosen = liked.rows[0, : liked.lengths[0]]
        picks.offer(*self._scorer.best(past, span, slots, marks, chosen).columns(0))
        engine.bandit.shown[chosen] += 1

    def _top_up(self, picks: Picks, past: Past, span: Longs) -> None:
        """Retrieves again without all that the rules now refuse, until no item is left."""
        stock, depth = self._engine.stock, _DEPTH * self._query.k
        marks = self._allowed.marks.copy()
        while picks.room:
            marks[stock.with_groups(list(picks.scores))] |= BARRED
            for category in picks.full_categories():
                marks[stock.in_category(category)] |= BARRED
            more = self._scorer.best(past, span, depth, marks, self._offered)
            picks.offer(*more.columns(0))
            if more.lengths[0] < depth:
                break


def answer(
    engine: "Engine", past: Past, offsets: Longs, queries: Sequence[Query], now: int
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


def _of_users(past: Past, offsets: Longs, users: Longs) -> tuple[Past, Longs]:
    if users[-1] - users[0] == len(users) - 1:
        return past, offsets[users[0] : users[-1] + 2]
    events, bounds = rows_between(offsets[users], offsets[users + 1])
    return Past._make(column[events] if len(column) else column for column in past), bounds
