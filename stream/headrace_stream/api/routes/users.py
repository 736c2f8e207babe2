"""Events, and what is done to one user."""

from contextlib import nullcontext
from http import HTTPStatus

import msgspec

from headrace.answers import (
    Accepted,
    ActiveUser,
    ActiveUsers,
    Erased,
    History,
    Lifted,
    Link,
    UserData,
)
from headrace.client.requests import ForgetOptions, HistoryOptions, Record, Records, UserSearch
from headrace.events.batch import Events
from headrace.events.cells.values import is_placeholder
from headrace.store.serving.recent import recent_events, recent_users, user_data
from headrace_stream.api.endpoint import records_in
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.ingest import read_posted
from headrace_stream.api.state import Service
from headrace_stream.changes import erase, site


async def post_events(api: Service, body: Records | Record) -> Accepted:
    """Takes an event, an array of them or {"events": [...]}: all, or none if one is bad."""
    records = records_in(body, "events")
    try:
        posted = read_posted(records, api.settings)
    except ApiError:
        api.breaker.monitor.counters.refused += len(records)
        raise
    return await accept(api, *posted)


async def accept(api: Service, events: Events, skipped: int) -> Accepted:
    dropped = await api.send(events) if events.total else 0
    return Accepted(events.total - dropped, skipped, dropped or msgspec.UNSET)


async def history(api: Service, user: str, query: HistoryOptions) -> History:
    """A user's newest events, newest first."""
    with shown_to_caller("cursor") if query.cursor else nullcontext():
        page = await api.in_thread(recent_events, api.store, user, query.k, query.cursor)
    for event in page.events:
        event.title = api.lists.title(event.item)
    return page


async def export_user(api: Service, user: str, query: HistoryOptions) -> UserData:
    """Everything that is stored for a user and their linked ids. Later pages hold only events."""
    with shown_to_caller("cursor") if query.cursor else nullcontext():
        return await api.in_thread(user_data, api.store, user, query.k, query.cursor)


async def active_users(api: Service, query: UserSearch) -> ActiveUsers:
    """Users who have had events lately, newest first."""
    users, sampled = await api.in_thread(recent_users, api.store, query.q, query.k)
    return ActiveUsers([ActiveUser(user, time / 1e6) for user, time in users], sampled)


async def erase_user(api: Service, user: str, query: ForgetOptions) -> Erased:
    """Erases a user and their aliases."""
    with shown_to_caller("user", HTTPStatus.SERVICE_UNAVAILABLE):
        forgotten = await api.change(erase.forget, user, query.for_good)
    return Erased(forgotten.events, forgotten.dead_letters)


async def lift(api: Service, user: str) -> Lifted:
    """Takes events again from a user who was forgotten for good, and from their former aliases."""
    with shown_to_caller("user", HTTPStatus.SERVICE_UNAVAILABLE):
        return Lifted(await api.change(erase.lift, user))


async def link_alias(api: Service, body: Link) -> Link:
    """Joins a visitor's history to an account. The answer names the account that has it."""
    for field, name in ("alias", body.alias), ("user", body.user):
        if is_placeholder(name):
            raise ApiError(f"{name!r} stands for no one, so it would join strangers", field)
    with shown_to_caller("user", HTTPStatus.CONFLICT):
        account = await api.change(site.link, body.alias, body.user)
    return Link(body.alias, account)
