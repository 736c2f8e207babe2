"""Every route's handler, then the table of their paths and keys. A docstring is a summary."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import cast

import msgspec

from headrace.arrays import name_key
from headrace.data.catalog import Listing
from headrace.data.histories import visit
from headrace.data.query import Query
from headrace.errors import Outage
from headrace.events.catalog import BadField, to_edit
from headrace.placements import Seen, check_seen, placement_named, window_days
from headrace.predictions import Prediction, Predictions, predicted
from headrace.store.catalog import Change
from headrace.store.journal import links, listings
from headrace.store.journal.entries import JournalEntry
from headrace.store.serving.recent import recent_events
from headrace_stream.api.auth import Access
from headrace_stream.api.cursors import read_cursor
from headrace_stream.api.endpoint import Endpoint
from headrace_stream.api.errors import ApiError, naming_the_field, refuse_any, shown_to_caller
from headrace_stream.api.ingest import KAFKA_SECONDS, ToRedis, read_posted
from headrace_stream.api.privacy import access_for
from headrace_stream.api.recommend import ListRequest
from headrace_stream.api.schemas import (
    Accepted,
    Batch,
    Candidates,
    Erased,
    Healthy,
    History,
    HistoryOptions,
    ItemList,
    ItemLists,
    Link,
    ListOptions,
    PageOptions,
    PastEvent,
    Problem,
    Record,
    Records,
    Removed,
    ToRate,
    Visit,
)
from headrace_stream.api.state import Service
from headrace_stream.jobs import erase

# Other requests to the process wait while a batch is ranked.
MOST_ENTRIES = 20_000
MOST_USERS_EXPLAINED = 20
_NO_ITEM = ""


async def recommendations(api: Service, user: str, query: PageOptions, access: Access) -> ItemList:
    """A user's list, ranked now."""
    return await _for_user(api, user, query, _query(api, query), access)


async def similar(api: Service, item: str, query: PageOptions, access: Access) -> ItemList:
    """Items like this one."""
    return await _for_items(api, (item,), query, _query(api, query, "similar"), access)


async def trending(api: Service, query: PageOptions, access: Access) -> ItemList:
    """What is popular now."""
    return await _for_items(api, (), query, _query(api, query, "trending"), access)


async def for_anyone(api: Service, query: Visit, access: Access) -> ItemList:
    """A list that needs no user, such as the best sellers, or what is bought with an item."""
    return await for_visit(api, query, access)


async def for_visit(api: Service, body: Visit, access: Access) -> ItemList:
    """The list for a cart or an anonymous visit. The items are not stored."""
    return await _for_items(api, body.items, body, _query(api, body), access)


async def rank(api: Service, body: Candidates, access: Access) -> ItemList:
    """The caller's own items, best first; all of them unless k is given."""
    items = tuple(dict.fromkeys(body.items))
    query = _query(api, body)._replace(k=body.k or len(items), candidates=items, explore=False)
    if body.user is None:
        return await _for_items(api, (), body, query, access)
    return await _for_user(api, body.user, body, query, access)


async def batch(api: Service, body: Batch, access: Access) -> ItemLists:
    """A list for each of several users."""
    query = _query(api, body)
    if len(body.users) > (
        most := MOST_USERS_EXPLAINED if body.explain else MOST_ENTRIES // query.k
    ):
        raise ApiError(f"with this k and explain, send at most {most:,} users at a time", "users")
    lists = [_for_user(api, user, body, query, access) for user in body.users]
    return ItemLists(await asyncio.gather(*lists))


def _for_user(
    api: Service, user: str, options: ListOptions, query: Query, access: Access
) -> asyncio.Future[ItemList]:
    access.require(access_for(query), "this list can show a named user's history, so it")
    return api.users.submit(ListRequest(options, query, user, access=access))


def _for_items(
    api: Service, items: tuple[str, ...], options: ListOptions, query: Query, access: Access
) -> asyncio.Future[ItemList]:
    if query.placement == "similar":  # An item's own variants are too much like it.
        shown = dict.fromkeys([*query.shown, *map(name_key, items)])
        query = query._replace(shown=tuple(shown), explore=False)
    return api.visits.submit(ListRequest(options, query, items=items, access=access))


def _query(api: Service, options: ListOptions, usual: str = "for-you") -> Query:
    query = Query(
        k=options.k or api.settings.list_size,
        placement=usual if options.placement is None else options.placement,
        categories=options.category,
        attributes=tuple([pair.partition(":")[::2] for pair in options.attribute]),
        exclude=options.exclude,
        shown=read_cursor(options.cursor) if isinstance(options, PageOptions) else (),
        explore=options.track,
    )
    if options.placement is not None:
        with shown_to_caller("placement"):
            placement_named(options.placement)
    if options.seen is not None:
        with shown_to_caller("seen"):
            check_seen(options.seen)
        query = query._replace(seen=cast(Seen, options.seen))
    if options.window is not None:
        with shown_to_caller("window"):
            query = query._replace(window=window_days(options.window))
    return query


async def predict(api: Service, body: ToRate, access: Access) -> Predictions:
    """The rating that a user would give each item. A 409 means that no refit has had ratings."""
    live, snapshot = api.breaker.live, api.breaker.read([body.user])
    histories = snapshot.histories if snapshot else visit((), 0)

    def as_known(item: str) -> str:
        """Only the write key learns anything of a hidden item."""
        listing = None if access is Access.WRITE else live.catalog.get(item)
        return _NO_ITEM if listing and listing.hidden else item

    with shown_to_caller("", HTTPStatus.CONFLICT):
        ratings = predicted(live.engine, histories, list(map(as_known, body.items)))
    entries = list(map(Prediction, body.items, ratings))
    return Predictions(entries, live.generation, degraded=api.breaker.degraded)


async def post_events(api: Service, body: Records | Record) -> Accepted:
    """Takes an event, an array of them or {"events": [...]}: all, or none if one is bad."""
    events, skipped = read_posted(_records(body, "events"), api.settings)
    dropped = 0
    if events.total:
        if isinstance(api.events, ToRedis):
            api.require_redis()
        dropped = await api.events.send(events)
    return Accepted(events.total - dropped, skipped, dropped or msgspec.UNSET)


async def history(api: Service, user: str, query: HistoryOptions) -> History:
    """A user's newest events, newest first."""
    events = await api.in_thread(recent_events, api.store, user, query.k)
    title = api.lists.title
    return History([PastEvent(item, kind, time / 1e6, title(item)) for item, kind, time in events])


async def erase_user(api: Service, user: str) -> Erased:
    """Erases a user and their aliases, for good."""
    with shown_to_caller("user", HTTPStatus.SERVICE_UNAVAILABLE):
        forgotten = await api.in_thread(erase.forget, api.store, api.settings, user)
    return Erased(forgotten.events, forgotten.dead_letters)


async def link_alias(api: Service, body: Link) -> Link:
    """Joins a visitor's history to an account. The answer names the account that has it."""
    with shown_to_caller("user", HTTPStatus.CONFLICT):
        account, entries = await api.in_thread(links.link, api.store, body.alias, body.user)
    await _write_journal(api, entries)
    return Link(body.alias, account)


async def get_item(api: Service, item: str, access: Access) -> Listing:
    """An item of the catalogue. A hidden one needs the write key."""
    (listing,) = await api.in_thread(api.store.catalog.get, [item])
    if not listing or (listing.hidden and access < Access.WRITE):
        raise ApiError("the catalogue has no such item", "item", HTTPStatus.NOT_FOUND)
    return listing


async def put_item(api: Service, item: str, body: Record) -> Listing:
    """Adds an item to the catalogue, or replaces it. A hidden one stays so unless told."""
    try:
        edit = to_edit({"item": item} | body)
    except BadField as error:
        raise ApiError(str(error), error.field) from None
    if edit.item != item:
        raise ApiError("the body names another item than the path; leave it out", "item")
    await _change_catalog(api, [edit])
    return await get_item(api, item, Access.WRITE)


async def post_items(api: Service, body: Records | Record) -> Accepted:
    """Adds or replaces an item, an array of them or {"items": [...]}: all, or none."""
    edits, problems = [], []
    for row, record in enumerate(_records(body, "items")):
        try:
            edits.append(to_edit(record))
        except BadField as error:
            problems.append(Problem(f"item {row}: {error}", f"items[{row}].{error.field}"))
    refuse_any(problems)
    await _change_catalog(api, edits)
    return Accepted(len(edits))


async def delete_item(api: Service, item: str) -> Removed:
    """Drops what the catalogue says of an item. To keep it out of lists, hide it instead."""
    await _change_catalog(api, [item])
    return Removed(item)


async def status(api: Service) -> Record:
    """What `headrace status --json` prints."""
    if not api.status:
        raise ApiError("this server was started without a status", "path", HTTPStatus.NOT_FOUND)
    found: Record = msgspec.to_builtins(await api.in_thread(api.status, api.store))
    return found


async def _change_catalog(api: Service, changes: Sequence[Change]) -> None:
    _, entries = await api.in_thread(listings.change, api.store, changes, whole=True)
    await _write_journal(api, entries)


async def _write_journal(api: Service, entries: list[JournalEntry]) -> None:
    try:
        await asyncio.wait_for(api.journal.write(entries), KAFKA_SECONDS)
    except TimeoutError:
        raise Outage(f"Kafka did not acknowledge the write in {KAFKA_SECONDS} s") from None


def _records(body: list[Record] | Record, name: str) -> list[Record]:
    if isinstance(body, list):
        return body
    with naming_the_field(name):
        records: list[Record] = msgspec.convert(
            body[name] if body.keys() == {name} else [body], Records
        )
    return records


async def alive(api: Service) -> Healthy:
    """Answers while the process does."""
    return Healthy()


async def ready(api: Service) -> Healthy:
    """Answers once the model is loaded: ok, or degraded while Redis is down or lost its data."""
    # Not a failure: a balancer would take every process away, and the degraded lists with them.
    return Healthy("degraded" if api.breaker.degraded else "ok")


ENDPOINTS = [
    Endpoint("GET", "/v1/users/{user}/recommendations", Access.READ, recommendations),
    Endpoint("GET", "/v1/items/{item}/similar", Access.READ, similar),
    Endpoint("GET", "/v1/trending", Access.READ, trending),
    Endpoint("GET", "/v1/recommendations", Access.READ, for_anyone),
    Endpoint("POST", "/v1/recommendations", Access.READ, for_visit),
    Endpoint("POST", "/v1/rank", Access.READ, rank),
    Endpoint("POST", "/v1/batch", Access.READ, batch),
    Endpoint("POST", "/v1/predict", Access.READ, predict),
    Endpoint("GET", "/v1/items/{item}", Access.READ, get_item),
    Endpoint("PUT", "/v1/items/{item}", Access.WRITE, put_item),
    Endpoint("DELETE", "/v1/items/{item}", Access.WRITE, delete_item),
    Endpoint("POST", "/v1/items", Access.WRITE, post_items),
    Endpoint("POST", "/v1/events", Access.WRITE, post_events),
    Endpoint("POST", "/v1/aliases", Access.WRITE, link_alias),
    Endpoint("GET", "/v1/users/{user}/history", Access.WRITE, history),
    Endpoint("DELETE", "/v1/users/{user}", Access.WRITE, erase_user),
    Endpoint("GET", "/v1/status", Access.WRITE, status),
    Endpoint("GET", "/healthz", Access.OPEN, alive),
    Endpoint("GET", "/readyz", Access.OPEN, ready),
]
