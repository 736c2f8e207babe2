"""The handlers that give lists. A docstring is its route's summary."""

import asyncio
from http import HTTPStatus

from headrace.data.histories import visit
from headrace.data.query import Query
from headrace.predictions import Prediction, Predictions, predicted
from headrace_stream.api.cursors import read_cursor
from headrace_stream.api.errors import ApiError, passing_on
from headrace_stream.api.recommend import ListRequest
from headrace_stream.api.schemas import (
    Batch,
    Candidates,
    ItemList,
    ItemLists,
    ListOptions,
    PageOptions,
    ToRate,
    Visit,
)
from headrace_stream.api.state import Service

# Other requests to the process wait while a batch is ranked.
MOST_ENTRIES = 20_000
MOST_USERS_EXPLAINED = 20


async def recommendations(api: Service, user: str, query: PageOptions, trusted: bool) -> ItemList:
    """A user's list, ranked now."""
    ask = ListRequest(query, _query(api, query), user, sees_history=trusted, paged=True)
    return await api.users.ask(ask)


async def similar(api: Service, item: str, query: PageOptions) -> ItemList:
    """Items like this one."""
    plain = _query(api, query)._replace(explore=False)
    return api.answerer.similar(ListRequest(query, plain, items=(item,), paged=True))


async def trending(api: Service, query: PageOptions) -> ItemList:
    """What is popular now."""
    return await api.visits.ask(ListRequest(query, _query(api, query), paged=True))


async def for_visit(api: Service, body: Visit) -> ItemList:
    """The list for a cart or an anonymous visit. The items are not stored."""
    return await api.visits.ask(ListRequest(body, _query(api, body), items=body.items, paged=True))


async def rank(api: Service, body: Candidates, trusted: bool) -> ItemList:
    """The caller's own items, best first; all of them unless k is given."""
    items = tuple(dict.fromkeys(body.items))
    query = _query(api, body)._replace(k=body.k or len(items), candidates=items, explore=False)
    if body.user is None:
        return await api.visits.ask(ListRequest(body, query))
    return await api.users.ask(ListRequest(body, query, body.user, sees_history=trusted))


async def batch(api: Service, body: Batch, trusted: bool) -> ItemLists:
    """A list for each of several users."""
    query = _query(api, body)
    if len(body.users) > (
        most := MOST_USERS_EXPLAINED if body.explain else MOST_ENTRIES // query.k
    ):
        raise ApiError(f"with this k and explain, send at most {most:,} users at a time", "users")
    asks = [ListRequest(body, query, user, sees_history=trusted) for user in body.users]
    return ItemLists(await asyncio.gather(*map(api.users.ask, asks)))


def _query(api: Service, options: ListOptions) -> Query:
    return Query(
        k=options.k or api.settings.list_size,
        categories=options.category,
        attributes=tuple([pair.partition(":")[::2] for pair in options.attribute]),
        exclude=options.exclude,
        shown=read_cursor(options.cursor) if isinstance(options, PageOptions) else (),
        explore=options.track,
    )


_NO_ITEM = ""


async def predict(api: Service, body: ToRate, trusted: bool) -> Predictions:
    """The rating that a user would give each item. A 409 means that no refit has had ratings."""
    live, snapshot = api.link.live, api.link.read([body.user])
    histories = snapshot.histories if snapshot else visit((), 0)

    def as_known(item: str) -> str:
        """The read key learns nothing of a hidden item."""
        listing = None if trusted else live.catalog.get(item)
        return _NO_ITEM if listing and listing.hidden else item

    with passing_on("", HTTPStatus.CONFLICT):
        ratings = predicted(live.engine, histories, list(map(as_known, body.items)))
    entries = list(map(Prediction, body.items, ratings))
    return Predictions(entries, live.generation, degraded=api.link.degraded)
