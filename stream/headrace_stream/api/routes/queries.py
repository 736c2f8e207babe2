"""From a request's options to what the engine is asked, if the caller may ask it."""

import asyncio
import math
from collections.abc import Awaitable, Sequence
from itertools import starmap
from typing import cast

from headrace.answers import ItemList
from headrace.arrays import name_key
from headrace.conditions.columns import value_of
from headrace.data.catalog import Attribute, Listing
from headrace.data.query import Query
from headrace.placements.built_in import PLACEMENTS, Seen, check_seen, placement_named, window_days
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.ranking.cost import allowed_seconds, columns_read, estimated_seconds
from headrace.ranking.pipeline import reads_cart
from headrace_stream.api.auth import Access
from headrace_stream.api.cursors import read_cursor
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.privacy import access_for
from headrace_stream.api.recommend import ListRequest
from headrace_stream.api.schemas import ListOptions, PageOptions
from headrace_stream.api.state import Service

_SECONDS_A_TURN = 0.1
_PAUSE_SECONDS = 0.01
_USUAL_CART = 20
"""The size that is assumed for a user's own cart, since their history is yet to be read."""
_NO_RULES = SitePlacement()
_USUAL_FIELDS = "price", "image"
"""They may be asked of any catalogue, as the console does."""


class Asked:
    """One request's options, checked. It keeps the placements as they were at that moment."""

    def __init__(
        self,
        api: Service,
        options: ListOptions,
        access: Access,
        usual: str = "for-you",
        placements: SitePlacements | None = None,
    ) -> None:
        self._api, self._live, self._options, self._access = api, api.breaker.live, options, access
        self._placements = placements or self._live.placements
        self.query = self._query(usual if options.placement is None else options.placement)
        """It still names the site's placement."""
        self._own = self._placements.get(self.query.placement, _NO_RULES)
        self._fields = asked_fields(api, options.fields) if options.fields else None

    def answer(self, user: str | None = None, items: tuple[str, ...] = ()) -> Awaitable[ItemList]:
        request, fields = self.list_request(user, items)
        if self.query.filters or self.query.attributes:
            return self._if_affordable(request, fields)
        return self.submit(request, fields)

    async def answer_each(self, users: Sequence[str]) -> list[ItemList]:
        """Costly lists are made a few at a time, so that other requests are served between."""
        wanted = [self.list_request(user, ()) for user in users]
        seconds = await check_cost(self._api, [request for request, _ in wanted], "users")
        size, lists = math.ceil(len(users) / (1 + seconds // _SECONDS_A_TURN)), list[ItemList]()
        for first in range(0, len(users), size):
            lists += await asyncio.gather(*starmap(self.submit, wanted[first : first + size]))
        return lists

    def list_request(
        self, user: str | None, items: tuple[str, ...]
    ) -> tuple[ListRequest, tuple[str, ...]]:
        """With the fields that its entries show.

        Given both, `items` count only in a list about the items in hand.
        """
        options, placements = self._options, self._placements
        assignment = self._api.lists.assign(self.query, user, options, placements)
        query = self._resolved(assignment.served)
        if user and items and not _is_about_hand(query):
            items = ()
        if user:
            self._require_history()
        if query.placement == "similar" and items:  # An item's own variants are too much like it.
            shown = dict.fromkeys([*query.shown, *map(name_key, items)])
            query = query._replace(shown=tuple(shown), explore=False)
        if self.query.shown:
            in_hand = len(set(items)) if query.placement == "similar" else 0
            query = query._replace(offset=len(query.shown) - in_hand)
        usual_fields = placements.get(assignment.served, _NO_RULES).fields or self._own.fields
        request = ListRequest(
            options, query, user, items, access=self._access, assignment=assignment
        )
        return request, usual_fields if self._fields is None else self._fields

    def submit(self, request: ListRequest, fields: tuple[str, ...]) -> Awaitable[ItemList]:
        batcher = self._api.users if request.user else self._api.visits
        answer = batcher.submit(request)
        return self._with_fields(answer, fields) if fields else answer

    def _query(self, placement: str) -> Query:
        options = self._options
        query = Query(
            k=options.k or self._api.settings.list_size,
            placement=placement,
            categories=options.category,
            attributes=tuple([pair.partition(":")[::2] for pair in options.attribute]),
            filters=(options.filter,) if options.filter.strip() else (),
            exclude=options.exclude,
            shown=read_cursor(options.cursor) if isinstance(options, PageOptions) else (),
            explore=options.track,
        )
        if options.placement is not None and placement not in self._placements:
            with shown_to_caller("placement"):
                placement_named(placement, self._placements)
        if options.seen is not None:
            with shown_to_caller("seen"):
                check_seen(options.seen)
            query = query._replace(seen=cast(Seen, options.seen))
        if options.window is not None:
            with shown_to_caller("window"):
                query = query._replace(window=window_days(options.window))
        if query.filters:
            with shown_to_caller("filter"):
                self._live.engine.check(Query(filters=query.filters))
        return query

    def _resolved(self, placement: str) -> Query:
        query = self.query
        if placement != query.placement:
            query = query._replace(placement=placement)
        return query.resolved(self._placements)

    def _require_history(self) -> None:
        """By the strictest variant, so that a key works for all users or for none."""
        if self._access >= Access.HISTORY:
            return
        for name in self.query.placement, *[each.placement for each in self._own.variants]:
            what = "this list can show a named user's history, so it"
            self._access.require(access_for(self._resolved(name)), what)

    async def _if_affordable(self, request: ListRequest, fields: tuple[str, ...]) -> ItemList:
        await check_cost(self._api, [request], "filter")
        return await self.submit(request, fields)

    async def _with_fields(self, made: Awaitable[ItemList], names: tuple[str, ...]) -> ItemList:
        answer = await made
        for entry in answer.items:
            entry.fields = fields_of(self._live.catalog.get(entry.item), names)
        return answer


async def check_cost(api: Service, requests: Sequence[ListRequest], field: str) -> float:
    """Refuses lists whose filters and boosts take too long together, or gives their seconds.

    The first list's placement is not counted, so a site can always have one list of any of them.
    """
    catalog, queries = api.breaker.live.engine.catalog, [each.query for each in requests]
    for name, case in {column for query in set(queries) for column in columns_read(query)}:
        if catalog.make_column(name, case):
            await asyncio.sleep(_PAUSE_SECONDS)  # Other requests are served between new columns.
    queries[0] = queries[0].without_rules()
    seconds = estimated_seconds(catalog, queries, max(len(requests[0].items), _USUAL_CART))
    if seconds > (most := allowed_seconds(catalog, len(requests))):
        fewer = "ask for fewer lists at a time, or " if len(requests) > 1 else ""
        raise ApiError(
            f"the filters and boosts would take about {seconds:.1f} s of CPU on "
            f"{len(catalog.listings):,} items, and this request may take {most:.1f} s; "
            f"{fewer}use simpler conditions, with fewer searches of text",
            field,
        )
    return seconds


def _is_about_hand(query: Query) -> bool:
    return PLACEMENTS[query.placement].reads == "cart" or reads_cart(query)


def asked_fields(api: Service, given: tuple[str, ...]) -> tuple[str, ...]:
    names = (name.strip() for each in given for name in each.split(","))
    fields = tuple(dict.fromkeys(filter(None, names)))
    with shown_to_caller("fields"):
        api.breaker.live.engine.check_names([name for name in fields if name not in _USUAL_FIELDS])
    return fields


def fields_of(listing: Listing | None, names: tuple[str, ...]) -> dict[str, Attribute]:
    return {name: value for name in names if (value := value_of(listing, name)) is not None}
