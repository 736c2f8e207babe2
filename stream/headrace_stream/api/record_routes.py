"""The handlers that read and write what the store holds. A docstring is its route's summary."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from headrace.data.catalog import Listing
from headrace.errors import Outage
from headrace.events.catalog import BadField, to_edit
from headrace.store.catalog import Change
from headrace.store.journal import links, listings
from headrace.store.journal.entries import JournalEntry
from headrace.store.serving.recent import recent_events
from headrace_stream.api.errors import ApiError, naming_the_field, passing_on, refuse_any
from headrace_stream.api.ingest import KAFKA_SECONDS, ToRedis, read_posted
from headrace_stream.api.schemas import (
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
from headrace_stream.api.state import Service
from headrace_stream.jobs import erase as erasing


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
        account, entries = await api.in_thread(links.link, api.store, body.alias, body.user)
    await _keep(api, entries)
    return Link(body.alias, account)


async def get_item(api: Service, item: str, trusted: bool) -> Listing:
    """An item of the catalogue. A hidden one needs the write key."""
    (listing,) = await api.in_thread(api.store.catalog.get, [item])
    if not listing or (listing.hidden and not trusted):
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
    await _keep(api, entries)


async def _keep(api: Service, entries: list[JournalEntry]) -> None:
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
