"""The handlers that read and write what the store holds. A docstring is its route's summary."""

from http import HTTPStatus

import msgspec

from headrace.events.listings import BadField, to_edit
from headrace.model.listing import Listing
from headrace.store import catalog_edits
from headrace.store.recent import recent_events
from headrace_stream import erasing
from headrace_stream.api.intake import ToRedis, read_posted
from headrace_stream.api.messages import (
    Accepted,
    Erased,
    History,
    HistoryOptions,
    Link,
    PastEvent,
    Problem,
    Record,
    Records,
    Removed,
)
from headrace_stream.api.refusals import Refused, naming_the_field, passing_on, refuse_any
from headrace_stream.api.service import Service


async def post_events(api: Service, body: Records | Record) -> Accepted:
    """Takes an event, an array of them or {"events": [...]}: all, or none if one is bad."""
    events, skipped = read_posted(_records(body, "events"), api.settings)
    if len(events):
        if isinstance(api.events, ToRedis):
            api.require_redis()
        await api.events.send(events)
    return Accepted(len(events), skipped)


async def history(api: Service, user: str, query: HistoryOptions) -> History:
    """A user's newest events, newest first."""
    events = await api.in_thread(recent_events, api.store, user, query.k)
    title = api.answerer.title
    return History([PastEvent(item, kind, time / 1e6, title(item)) for item, kind, time in events])


async def erase_user(api: Service, user: str) -> Erased:
    """Erases a user and their aliases, for good."""
    with passing_on("user", HTTPStatus.SERVICE_UNAVAILABLE):
        forgotten = await api.in_thread(erasing.forget, api.store, api.settings, user)
    return Erased(forgotten.events, forgotten.dead_letters)


async def link_alias(api: Service, body: Link) -> Link:
    """Joins a visitor's history to an account. The answer names the account that has it."""
    with passing_on("user", HTTPStatus.CONFLICT):
        return Link(body.alias, await api.in_thread(api.store.aliases.link, body.alias, body.user))


async def get_item(api: Service, item: str, trusted: bool) -> Listing:
    """An item of the catalogue. A hidden one needs the write key."""
    (listing,) = await api.in_thread(api.store.catalog.get, [item])
    if not listing or (listing.hidden and not trusted):
        raise Refused("the catalogue has no such item", "item", HTTPStatus.NOT_FOUND)
    return listing


async def put_item(api: Service, item: str, body: Record) -> Listing:
    """Adds an item to the catalogue, or replaces it. A hidden one stays so unless told."""
    try:
        edit = to_edit({"item": item} | body)
    except BadField as error:
        raise Refused(str(error), error.field) from None
    if edit.item != item:
        raise Refused("the body names another item than the path; leave it out", "item")
    await api.in_thread(catalog_edits.apply, api.store.catalog, [edit], whole=True)
    return await get_item(api, item, trusted=True)


async def post_items(api: Service, body: Records | Record) -> Accepted:
    """Adds or replaces an item, an array of them or {"items": [...]}: all, or none."""
    edits, problems = [], []
    for row, record in enumerate(_records(body, "items")):
        try:
            edits.append(to_edit(record))
        except BadField as error:
            problems.append(Problem(f"item {row}: {error}", f"items[{row}].{error.field}"))
    refuse_any(problems)
    await api.in_thread(catalog_edits.apply, api.store.catalog, edits, whole=True)
    return Accepted(len(edits))


async def delete_item(api: Service, item: str) -> Removed:
    """Drops what the catalogue says of an item. To keep it out of lists, hide it instead."""
    await api.in_thread(api.store.catalog.write, [], [item])
    return Removed(item)


async def status(api: Service) -> Record:
    """What `headrace status --json` prints."""
    if not api.status:
        raise Refused("this server was started without a status", "path", HTTPStatus.NOT_FOUND)
    found: Record = msgspec.to_builtins(await api.in_thread(api.status, api.store))
    return found


def _records(body: list[Record] | Record, name: str) -> list[Record]:
    if isinstance(body, list):
        return body
    with naming_the_field(name):
        records: list[Record] = msgspec.convert(
            body[name] if body.keys() == {name} else [body], Records
        )
    return records
