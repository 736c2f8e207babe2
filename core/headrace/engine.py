"""The engine: it learns from updates and turns histories into lists.

It does no I/O, and is handed its clock.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Self

import numpy as np

from headrace.arrays import Array, Keys, name_key
from headrace.data.catalog import Catalog, Listing
from headrace.data.damping import LEAST_SHARE
from headrace.data.encoding import encode
from headrace.data.histories import RECENT, Histories, visit
from headrace.data.items import pack_names, unpack_names
from headrace.data.lists import Lists, Reasons, empty_lists
from headrace.data.products import ProductCatalog, Products, variant_sales
from headrace.data.profile import VISIT, EncodedHistories
from headrace.data.query import Query
from headrace.data.updates import Purged, Table, Updates, blank_ratings
from headrace.errors import HeadraceError
from headrace.format_1 import upgraded
from headrace.placements.built_in import placement_named
from headrace.placements.definition import Pin, SitePlacement, SitePlacements
from headrace.ranking.candidates import check_search, finish_candidates, for_pipeline
from headrace.ranking.catalog_index import CatalogIndex
from headrace.ranking.checks import check_placements
from headrace.ranking.explain import explain
from headrace.ranking.pipeline import Plan, Plans, plan_for, reads_cart
from headrace.ranking.scoring import OTHER_VERSION, Scorers
from headrace.ranking.site import Site
from headrace.settings.model import ModelSettings
from headrace.signals.registry import Signals
from headrace.signals.shared.tables import State

_PLAIN = Query()


class Engine:
    """Any number of threads may ask for lists at once, but whatever changes it runs alone."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self.items, self.signals = settings, Products(), Signals(settings)
        self.scorers, self.catalog = Scorers(self.signals), CatalogIndex(self.items)
        self.site = Site(settings, self.items, self.signals, self.scorers, self.catalog)
        self._source: Catalog | None = None
        self._source_version = 0

    @property
    def names(self) -> list[str]:
        """Of the products, by row."""
        return self.items.names

    @property
    def fitted_items(self) -> int:
        """The first so many items have ALS factors."""
        return len(self.signals.factors.fitted.factors)

    def recommend(
        self,
        histories: Histories,
        queries: Query | Sequence[Query],
        now: int,
        plans: Plans | None = None,
    ) -> Lists:
        """A list for each user, by one query or by their own. `now` is in Unix microseconds."""
        queries = [queries] * len(histories) if isinstance(queries, Query) else queries
        if len(queries) != len(histories):
            raise HeadraceError(f"{len(queries)} queries for {len(histories)} users; give one each")
        events, users_of = self.encode(histories), defaultdict(list)
        if queries and queries.count(queries[0]) == len(queries):  # Quicker than hashing each.
            users_of[queries[0]] = list(range(len(queries)))
        else:
            for user, query in enumerate(queries):
                users_of[query].append(user)
            _join_storefronts(users_of, events)
        found = [
            plan_for(self.site, for_pipeline(query), now, plans).rank(
                events.of_users(np.array(users)), now
            )
            for query, users in users_of.items()
        ]
        names = self.items.ids.names
        lists = found[0] if len(found) == 1 else _joined(found, list(users_of.values()), names)
        return finish_candidates(self.site, lists, histories, queries, now)

    def check(self, query: Query) -> None:
        """Refuses wrong scores, and a filter that is no condition or has an unknown name."""
        check_search(query)
        for text in query.filters:
            self.catalog.check_condition(text)

    def check_names(self, names: Iterable[str]) -> None:
        """Refuses a name that the catalogue has never had."""
        self.catalog.check_names(names)

    def check_placements(self, placements: SitePlacements, changed: Iterable[str]) -> None:
        """Refuses a site's placements if one that has changed, or any variant, is wrong."""
        check_placements(self.site, placements, changed)

    def rank(self, events: EncodedHistories, query: Query, now: int) -> Lists:
        """As `recommend`, for histories that are encoded already."""
        return Plan(self.site, query, now).rank(events, now)

    def ranking(
        self, events: EncodedHistories, query: Query, now: int
    ) -> AbstractContextManager[tuple[Lists, Iterator[slice]]]:
        """As `rank`, but gives each run of users as soon as their lists are ready."""
        return Plan(self.site, query, now).ranking(events, now)

    def similar(self, item: str, query: Query, now: int) -> Lists:
        """The items most like one, outside its group. An unknown item gets none."""
        query = query._replace(placement="similar", shown=(*query.shown, name_key(item)))
        return self.recommend(visit([item], now), query, now)

    def explain(
        self,
        histories: Histories,
        user: int,
        items: Sequence[str],
        now: int,
        query: Query = _PLAIN,
    ) -> list[Reasons]:
        """The reasons for each item's score in the user's list for that query."""
        history = self.encode(histories.of_user(user))
        return explain(self.site, history, for_pipeline(query), now, self.items.rows_of(items))

    def predict(self, histories: Histories, user: int, items: Sequence[str]) -> list[float]:
        """The rating that the user should give each item, within the scale.

        An unknown user gets the item's usual rating, and an unknown item the user's.
        """
        events = self.encode(histories.of_user(user))
        ratings = self.signals.rating.predict(events, self.items.rows_of(items))
        # The shortest decimal of each float32, so that 0.1 stays inside a scale that starts there.
        return list(map(float, ratings.astype(str)))

    def encode(self, histories: Histories) -> EncodedHistories:
        return encode(histories, self.items, self.settings)

    def updates_from(self, histories: Histories, names: dict[int, str]) -> Updates:
        """What the fresh events teach their products. It may run while the engine changes."""
        merged, names = self.items.merged(histories, names)
        sold = variant_sales(histories, merged, histories.fresh)
        return replace(Updates.of(merged, names, self.settings), sold=dict(sold))

    def learn(self, updates: Updates) -> None:
        """An item gets a row only from a user who counts as a person, and so not from a bot."""
        liked, rated = updates.columns, updates.ratings
        self.add_items(liked.item[liked.first], updates.names)
        self.signals.learn(self.look_up(liked))
        if rated:
            self.add_items(rated.item[rated.weight >= LEAST_SHARE], updates.names)
            self.signals.learn_ratings(self.look_up(rated))
        if updates.sold:
            self.items.count_sales(updates.sold)
        if updates.purged:
            rows = self.items.rows(updates.purged.item)
            self.signals.unlearn(
                Purged._make(each[rows >= 0] for each in updates.purged._replace(item=rows))
            )
        self.scorers.refresh()

    def look_up(self, updates: Table) -> Table:
        """The updates of the items that this engine knows, with their rows for keys."""
        rows = self.items.rows
        found = updates._replace(item=rows(updates.item), context=rows(updates.context))
        return found if found.item.min(initial=0) >= 0 else found.part(found.item >= 0)

    def add_items(self, keys: Keys, names: Mapping[int, str]) -> None:
        """Gives a row to each key that has none."""
        self.items.add(keys, names)
        self._make_room()

    def _make_room(self) -> None:
        self.signals.make_room(len(self.items))
        self.catalog.make_room(self.signals.capacity)

    def use_catalog(self, catalog: Catalog) -> None:
        """Takes in what has changed since the last call, or all of another catalogue."""
        changed = catalog.changed_since(self._source_version if catalog is self._source else 0)
        if catalog is not self._source:
            changed += [listing.item for listing in self.catalog.by_id.values()]
        self._source, self._source_version = catalog, catalog.version
        if changed:
            by_id, by_product = self.items.regroup(catalog, changed, self.signals.counts.people)
            self._make_room()
            self.catalog.put(by_id, by_product)
            self.signals.use_listings(by_product)
            self.scorers.refresh()

    def use_groups(self, catalog: Catalog | None) -> None:
        """Knows each variant's product from now on, with none of the catalogue's rules."""
        if isinstance(catalog, ProductCatalog):
            source = catalog.source
            self.items.regroup(source, source.changed_since(0), self.signals.counts.people)
            self._make_room()

    def describe_items(self, catalog: Catalog | None) -> None:
        """Tells the signals of the known products' listings, with none of the catalogue's rules."""
        names: Iterable[str] = self.names
        if isinstance(catalog, ProductCatalog):
            self.items.groups, self.items.sold = catalog.products.groups, catalog.products.sold
            names = map(catalog.source.product_of, names)  # An older row may bear a variant's id.
        if catalog:
            self.signals.use_listings(dict(enumerate(map(catalog.get, names))))

    def listing(self, item: str) -> Listing | None:
        """A variant's has what it takes from its product's, and a product has one too."""
        if not self.items.has_variants:
            return self._source.get(item) if self._source else None
        return self.catalog.by_id.get(self.items.ids.rows_of([item]).item())

    def warm_up(self) -> None:
        """Loads or compiles the kernels that this generation needs. It learns nothing."""
        items = [*self.names[:1], "-"]
        histories, rules = visit(items, 0), SitePlacement(pins=(Pin(items[0], 1),))
        for placement in "for-you", "bought-together":
            self.recommend(histories, Query(placement=placement, rules=rules), 0)
        if self.signals.rating.model:
            self.signals.learn_ratings(self.look_up(blank_ratings(0)))
            self.predict(histories, 0, items)

    def keep_counts(self, other: "Engine") -> None:
        """Takes over what `other` has counted, and keeps its own vectors and rankers."""
        keys = other.items.keys
        self.add_items(keys, dict(zip(keys.tolist(), other.names, strict=True)))
        self.signals.keep_counts(other.signals, self.items.rows(keys))

    def state(self) -> State:
        """Everything the engine knows, as views of plain numeric arrays."""
        items: State = {"keys": self.items.keys, "names": pack_names(self.names)}
        items |= self.items.state()
        return items | self.signals.state(len(self.items)) | self.scorers.state()

    @classmethod
    def from_state(cls, state: Mapping[str, Array], settings: ModelSettings) -> Self:
        for name, array in state.items():
            if not np.isfinite(array).all():
                raise HeadraceError(f"the model's {name} holds NaN or infinity; run a refit")
        engine, state = cls(settings), upgraded(state, "trend" in settings.signals)
        keys, names = state["keys"], unpack_names(state["names"])
        engine.add_items(keys, dict(zip(keys.tolist(), names, strict=True)))
        engine.items.load(state)
        engine._make_room()
        engine.signals.load(state, len(engine.items))
        engine.scorers.load(state)
        if not state.keys() <= engine.state().keys():
            raise HeadraceError(OTHER_VERSION)
        return engine


def _join_storefronts(users_of: defaultdict[Query, list[int]], events: EncodedHistories) -> None:
    """A personal list is the same in every storefront, so one call can make those of them all."""
    named = (query for query in users_of if query.storefront and not reads_cart(query))
    local = [query for query in named if placement_named(query.placement).reads == "history"]
    if not local:
        return
    likes = np.flatnonzero((events.weight > 0) & (events.row >= 0) & (events.kind != VISIT))
    starts, stops = events.offsets[:-1], events.offsets[1:]
    is_personal = likes.searchsorted(stops) > likes.searchsorted(np.maximum(starts, stops - RECENT))
    for query in local:
        joined = query._replace(storefront="")
        for user in users_of.pop(query):
            users_of[joined if is_personal[user] else query].append(user)


def _joined(parts: list[Lists], users: list[list[int]], names: list[str]) -> Lists:
    width = max((part.rows.shape[1] for part in parts), default=1)
    lists = empty_lists(sum(map(len, users)), width, names)
    for part, own in zip(parts, users, strict=True):
        k = part.rows.shape[1]
        lists.rows[own, :k], lists.scores[own, :k] = part.rows, part.scores
        lists.lengths[own], lists.sources[own] = part.lengths, part.sources
    return lists
