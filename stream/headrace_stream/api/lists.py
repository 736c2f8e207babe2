"""The handlers that give lists. A docstring is its route's summary."""

import asyncio

from headrace.model.query import Query
from headrace_stream.api.answering import Ask
from headrace_stream.api.cursors import read_cursor
from headrace_stream.api.messages import (
    Batch,
    Candidates,
    ItemList,
    ItemLists,
    ListOptions,
    PageOptions,
    Visit,
)
from headrace_stream.api.refusals import Refused
from headrace_stream.api.service import Service

# Other requests to the process wait while a batch is ranked.
MOST_ENTRIES = 20_000
MOST_USERS_EXPLAINED = 20


async def recommendations(api: Service, user: str, query: PageOptions, trusted: bool) -> ItemList:
    """A user's list, ranked now."""
    ask = Ask(query, _query(api, query), user, sees_history=trusted, paged=True)
    return await api.users.ask(ask)


async def similar(api: Service, item: str, query: PageOptions) -> ItemList:
    """Items like this one."""
    plain = _query(api, query)._replace(explore=False)
    return api.answerer.similar(Ask(query, plain, items=(item,), paged=True))


async def trending(api: Service, query: PageOptions) -> ItemList:
    """What is popular now."""
    return await api.visits.ask(Ask(query, _query(api, query), paged=True))


async def for_visit(api: Service, body: Visit) -> ItemList:
    """The list for a cart or an anonymous visit. The items are not stored."""
    return await api.visits.ask(Ask(body, _query(api, body), items=body.items, paged=True))


async def rank(api: Service, body: Candidates, trusted: bool) -> ItemList:
    """The caller's own items, best first; all of them unless k is given."""
    items = tuple(dict.fromkeys(body.items))
    query = _query(api, body)._replace(k=body.k or len(items), candidates=items, explore=False)
    if body.user is None:
        return await api.visits.ask(Ask(body, query))
    return await api.users.ask(Ask(body, query, body.user, sees_history=trusted))


async def batch(api: Service, body: Batch, trusted: bool) -> ItemLists:
    """A list for each of several users."""
    query = _query(api, body)
    if len(body.users) > (
        most := MOST_USERS_EXPLAINED if body.explain else MOST_ENTRIES // query.k
    ):
        raise Refused(f"with this k and explain, send at most {most:,} users at a time", "users")
    asks = [Ask(body, query, user, sees_history=trusted) for user in body.users]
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
