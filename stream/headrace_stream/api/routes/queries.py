"""Turns a request's options into queries for the engine, and refuses those that are not allowed."""

import asyncio
from collections.abc import Sequence
from typing import cast

from headrace.answers import ItemList
from headrace.arrays import name_key
from headrace.client.requests import CursorOptions, ListOptions
from headrace.data.query import Query
from headrace.outcomes.experiments import assign
from headrace.placements.built_in import PLACEMENTS, Seen, check_seen, placement_named, window_days
from headrace.placements.definition import SitePlacements
from headrace.ranking.cost import allowed_seconds, columns_read, estimated_seconds
from headrace.ranking.many_lists import arms_of
from headrace.ranking.pipeline import reads_cart
from headrace.ranking.rules.registry import check_params
from headrace_stream.api.auth import Access
from headrace_stream.api.cursors import FIRST_PAGE, follow_cursor
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.privacy import access_for
from headrace_stream.api.recommend import ListRequest
from headrace_stream.api.state import Service

_PAUSE_SECONDS = 0.01
_USUAL_CART = 20
"""The size that is assumed for a user's own cart, since their history is yet to be read."""
_USUAL_FIELDS = "price", "image"
"""These are allowed even if the catalogue lacks them, since the console always asks for them."""


class CheckedOptions:
    """One HTTP request's options. It keeps the placements as they were when the request came."""

    def __init__(
        self,
        api: Service,
        options: ListOptions,
        access: Access,
        usual: str = "for-you",
        placements: SitePlacements | None = None,
    ) -> None:
        self._api, self._options, self._access = api, options, access
        self._placements = placements or api.live.placements
        self.query = self._query(usual if options.placement is None else options.placement)
        """Not yet resolved: it may name one of the site's own placements."""
        self._fields = checked_fields(api, options.fields) if options.fields else None
        self._cursor = FIRST_PAGE
        if isinstance(options, CursorOptions) and options.cursor:
            self._cursor = follow_cursor(options.cursor, self.query.k, api.breaker)
            self.query = self.query._replace(shown=self._cursor.shown())

    async def answer(self, user: str | None = None, items: Sequence[str] = ()) -> ItemList:
        request = self.list_request(user, items)
        if self.query.filters or self.query.attributes:
            await check_cost(self._api, [request], "filter")
        return await self._api.lists.submit(request)

    def list_request(self, user: str | None, items: Sequence[str] = ()) -> ListRequest:
        """With a user, `items` count only if the list is about an item or a cart."""
        options, placements = self._options, self._placements
        # The control group gets trending items, which cannot stand in for a user's own items.
        name, with_control = self.query.placement, self.query.seen != "only"
        assignment = assign(name, user if options.track else None, placements, with_control)
        query = self.query.assigned(assignment, placements)
        if user and items and not _is_about_cart(query):
            items = ()
        if user:
            self._require_history()
        if query.placement == "similar" and items:  # An item's own variants are too much like it.
            shown = dict.fromkeys([*query.shown, *map(name_key, items)])
            query = query._replace(shown=tuple(shown), explore=False)
        if self.query.shown:
            own_items = len(set(items)) if query.placement == "similar" else 0
            query = query._replace(offset=len(query.shown) - own_items)
        fields = query.rules.fields if self._fields is None else self._fields
        return ListRequest(
            options, query, user, items, self._access, assignment, fields, self._cursor
        )

    def _query(self, placement: str) -> Query:
        options = self._options
        query = Query(
            k=options.k or self._api.settings.list_size,
            placement=placement,
            categories=tuple(options.category),
            attributes=tuple([pair.partition(":")[::2] for pair in options.attribute]),
            filters=(options.filter,) if options.filter.strip() else (),
            params=tuple([pair.partition(":")[::2] for pair in options.param]),
            storefront=options.storefront or "",
            exclude=tuple(options.exclude),
            explore=options.track,
            conceals=self._access < Access.WRITE,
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
                self._api.live.engine.check(Query(filters=query.filters))
        if query.filters or placement in self._placements:
            with shown_to_caller("param"):
                for each in arms_of(query, self._placements):
                    check_params(each)
        return query

    def _require_history(self) -> None:
        """Every variant is checked, so that a key works for all users or for none."""
        if self._access >= Access.HISTORY:
            return
        for each in arms_of(self.query, self._placements):
            what = "this list can show a named user's history, so it"
            self._access.require(access_for(each), what)


async def check_cost(api: Service, requests: Sequence[ListRequest], field: str) -> float:
    """Estimates the seconds that the lists' filters and boosts take, and refuses if it is too long.

    The first list's placement is not counted, so a site can always have one list of any of them.
    """
    catalog, queries = api.live.engine.catalog, [each.query for each in requests]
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


def _is_about_cart(query: Query) -> bool:
    return PLACEMENTS[query.placement].reads == "cart" or reads_cart(query)


def checked_fields(api: Service, given: Sequence[str]) -> tuple[str, ...]:
    names = (name.strip() for each in given for name in each.split(","))
    fields = tuple(dict.fromkeys(filter(None, names)))
    with shown_to_caller("fields"):
        api.live.engine.check_names([name for name in fields if name not in _USUAL_FIELDS])
    return fields
