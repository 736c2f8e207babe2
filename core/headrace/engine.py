"""The engine: it learns from updates and turns histories into lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from headrace.arrays import Array, Bytes, Floats, Ints, Longs, name_key
from headrace.data.catalog import Catalog
from headrace.data.damping import LEAST_SHARE
from headrace.data.encoding import read_past
from headrace.data.histories import Histories, visit
from headrace.data.items import Items
from headrace.data.profile import EncodedHistories
from headrace.data.query import Lists, Query, Reasons, empty_lists
from headrace.data.updates import RatingUpdates, Table, Updates
from headrace.errors import HeadraceError
from headrace.kernels.jit import under_way
from headrace.models.ann import Index
from headrace.models.content import no_map
from headrace.ranking.explain import explain
from headrace.ranking.exploration import Bandit
from headrace.ranking.filters import CatalogIndex
from headrace.ranking.invented import Verifier
from headrace.ranking.ranker import LIKENESS, Ranker, fixed_blend
from headrace.ranking.rules import Request, answer, with_strangers
from headrace.ranking.scoring import Scorer
from headrace.ranking.state import load_state, state_of
from headrace.ranking.workspace import NO_NEWCOMERS, NO_ROWS, Model, Workspace, empty_workspace
from headrace.settings.model import ModelSettings
from headrace.signals.cold import Cold
from headrace.signals.extras import Extras
from headrace.signals.factors import ItemFactors, no_taste
from headrace.signals.live import Switches, copy_rows, empty_live, learn
from headrace.signals.rating import empty_rater, learn_ratings, predict
from headrace.signals.unlearning import unlearn
from headrace.signals.user_vectors import age_boosts, fold_users

MAX_K = 10_000
_LIKENESS = fixed_blend(LIKENESS)


class Engine:
    """Any number of threads may ask for lists at once, but `learn` and `use_catalog` run alone."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        switched_on = {*settings.signals, *["repeats"] * settings.repeats}
        self.switches = Switches._make(name in switched_on for name in Switches._fields)
        self.boosts = age_boosts(settings.alpha, (settings.taste_decay, settings.visit_decay))
        self.items = Items()
        self.taste = no_taste()
        self.ranker, self.extras = fixed_blend(), Extras()
        self._capacity = 1
        self.live = empty_live(self._capacity)
        self.live.sequence.counters[1] = settings.seed % 2**63
        self.stock, self.bandit = CatalogIndex(self._capacity), Bandit(settings.seed)
        self._verifier = Verifier()
        self._workspaces: list[tuple[tuple[int, int, int], int, Workspace]] = []

    @property
    def names(self) -> list[str]:
        return self.items.names

    @property
    def taste(self) -> ItemFactors:
        return self._taste

    @taste.setter
    def taste(self, taste: ItemFactors) -> None:
        """What was built from the factors never outlives them."""
        self._taste = taste
        self.index: Index | None = None
        self.content_map = no_map(len(taste.diagonal))
        self._cold: Cold | None = None
        self._catalog: Catalog | None = None

    @property
    def fitted_items(self) -> int:
        """The first so many items have ALS factors."""
        return len(self.taste.factors)

    @property
    def model(self) -> Model:
        cold = self._cold
        taste = cold.taste if cold else self.taste
        newcomers = cold.newcomers(self.live.trend) if cold else NO_NEWCOMERS
        return Model(self.live, taste, self.boosts, self.switches, newcomers, NO_ROWS)

    def use_catalog(self, catalog: Catalog) -> None:
        """Takes in what has changed since the last call, or all of another catalogue."""
        if catalog is not self._catalog or not self._cold:
            self._catalog, self._catalog_version = catalog, 0
            self.stock, self._cold = (
                CatalogIndex(self._capacity),
                Cold(self.taste, self.content_map),
            )
        if changed := catalog.changed_since(self._catalog_version):
            names = {name_key(item): item for item in changed if catalog.get(item)}
            self.items.add(np.array(list(names), np.uint64), names)
            self.make_room()
            rows = zip(self.rows_of(changed).tolist(), changed, strict=True)
            changes = {row: catalog.get(item) for row, item in rows if row >= 0}
            self.stock.put(changes)
            self._cold.put(changes)
        self._catalog_version = catalog.version

    def use_extras(self, extras: Extras) -> None:
        self.extras = extras
        extras.resize(self._capacity)

    def rows_of(self, items: Sequence[str]) -> Ints:
        return self.items.rows(np.array([name_key(item) for item in items], np.uint64))

    def learn(self, updates: Updates) -> None:
        """Only a user who still counts as a person brings an item, so a bot's ids take no room."""
        liked, rated = updates.columns, updates.ratings
        self.items.add(liked.item[liked.first], updates.names)
        if rated:
            self.items.add(rated.item[rated.weight >= LEAST_SHARE], updates.names)
        self.make_room()
        learn(self.live, self.switches, self.look_up(liked))
        if rated:
            self.learn_ratings(rated)
        if updates.purged:
            unlearn(self.live, self.items.rows(updates.purged.item), updates.purged.time)

    def unverified(self, marks: Bytes) -> Bytes:
        """`marks`, with every id barred that could be invented."""
        return self._verifier.barring(marks, self.live.trend, self.stock, self.fitted_items)

    def learn_ratings(self, updates: RatingUpdates) -> None:
        """Until a refit has fitted a model of ratings, there is nothing to teach."""
        if model := self.extras.ratings:
            learn_ratings(model, self.look_up(updates), empty_rater(model))

    def look_up(self, updates: Table) -> Table:
        """The updates of the items that this engine knows, with their rows for keys."""
        rows = self.items.rows
        found = updates._replace(item=rows(updates.item), context=rows(updates.context))
        return found if found.item.min(initial=0) >= 0 else found.part(found.item >= 0)

    def recommend(self, histories: Histories, k: int, now: int) -> Lists:
        """Each user's best `k` items; `now` is in Unix microseconds."""
        return self.rank(self.past(histories), histories.offsets, k, now)

    def answer(self, histories: Histories, queries: Sequence[Query], now: int) -> Lists:
        """A list for each user, by that user's query."""
        if len(queries) != len(histories):
            raise HeadraceError(f"{len(queries)} queries for {len(histories)} users; give one each")
        for query in queries:
            _check_length(query.k)
        lists = answer(self, self.past(histories), histories.offsets, queries, now)
        return with_strangers(lists, self.items, histories, queries, self.settings)

    def similar(self, item: str, query: Query, now: int) -> Lists:
        """The items most like one, outside its group. An unknown item gets popular ones."""
        seen, query = visit([item], now), query._replace(shown=(*query.shown, name_key(item)))
        lists = self.rank(self.past(seen), seen.offsets, query, now, _LIKENESS)
        return with_strangers(lists, self.items, seen, [query], self.settings)

    def explain(
        self, histories: Histories, user: int, items: Sequence[str], now: int, similar: bool = False
    ) -> list[Reasons]:
        """The reasons for each item's score. For a list of `similar`, pass a visit to its item."""
        scorer = Scorer(self, _LIKENESS if similar else self.ranker, now)
        return explain(scorer, self.past(histories.of_user(user)), self.rows_of(items))

    def predict(self, histories: Histories, user: int, items: Sequence[str]) -> Floats:
        """The rating that the user should give each item, within the scale.

        An unknown user gets the item's usual rating, and an unknown item the user's.
        """
        if not (model := self.extras.ratings):
            raise HeadraceError(
                "there is no model of ratings, since no refit has seen one; send events of type "
                "`rating` with a value, or set `rating_scale`, and then run a refit"
            )
        return predict(model, self.past(histories.of_user(user)), self.rows_of(items))

    def rank(
        self,
        past: EncodedHistories,
        offsets: Longs,
        query: Query | int,
        now: int,
        ranker: Ranker | None = None,
    ) -> Lists:
        with self.ranking(past, offsets, query, now, ranker) as (lists, ready):
            list(ready)
        return lists

    @contextmanager
    def ranking(
        self,
        past: EncodedHistories,
        offsets: Longs,
        query: Query | int,
        now: int,
        ranker: Ranker | None = None,
    ) -> Iterator[tuple[Lists, Iterator[slice]]]:
        """Lists that other threads are still filling, and each run of users once it is ready.

        A number stands for a plain query with that `k`.
        """
        query = query if isinstance(query, Query) else Query(query)
        _check_length(query.k)
        lists = empty_lists(len(offsets) - 1, query.k, self.names)
        request = Request(Scorer(self, ranker or self.ranker, now), query)

        def rank_some(first: int, last: int) -> slice:
            request.fill(past, offsets[first : last + 1], lists.part(slice(first, last)))
            return slice(first, last)

        with under_way(rank_some, len(lists), 32) as ready:
            yield lists, ready

    def search_vectors(self, past: EncodedHistories, offsets: Longs) -> Floats:
        """What each user searches the factors with; zeros if they have no fitted item."""
        vectors = np.empty((len(offsets) - 1, len(self.taste.diagonal)), np.float32)
        with self.workspace(1) as space:
            fold_users(self.model, past, offsets, space, vectors)
        return vectors

    def past(self, histories: Histories) -> EncodedHistories:
        return read_past(histories, self.items, self.settings)

    def make_room(self) -> None:
        """Grows the live signals to hold every known item."""
        if len(self.items) > self._capacity:
            self._capacity = len(self.items) * 3 // 2
            self.live = copy_rows(self.live, empty_live(self._capacity))
            self.stock.grow(self._capacity)
            self.bandit.grow(self._capacity)
            self.extras.resize(self._capacity)

    @contextmanager
    def workspace(self, k: int, marks: Bytes | None = None) -> Iterator[Workspace]:
        """Lends scratch that fits the engine as it is now, with room for `k` more candidates."""
        shape = self._capacity, len(self.taste.diagonal), len(self.extras.names)
        try:
            lent_shape, room, space = self._workspaces.pop()
        except IndexError:
            lent_shape, room = None, 0
        if lent_shape != shape or room < k:
            room = max(k, 128)
            space = empty_workspace(*shape[:2], room, shape[2])
        if marks is not None:
            space.profile.marks[:] = marks
        yield space
        if marks is not None:
            space.profile.marks[:] = 0
        self._workspaces.append((shape, room, space))

    def state(self) -> dict[str, Array]:
        """Everything the engine knows, as views of plain numeric arrays."""
        return state_of(self)

    @classmethod
    def from_state(cls, state: dict[str, Array], settings: ModelSettings) -> Self:
        engine = cls(settings)
        load_state(engine, state)
        return engine


def _check_length(k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise HeadraceError(f"k is {k}; ask for between 1 and {MAX_K:,} items")
