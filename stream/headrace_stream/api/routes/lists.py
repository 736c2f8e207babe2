"""Lists, and predicted ratings."""

import asyncio
import math
from http import HTTPStatus

from msgspec.structs import replace

from headrace.answers import ItemList, ItemLists, Prediction, Predictions
from headrace.arrays import name_key
from headrace.client.requests import (
    BatchRequest,
    CursorOptions,
    PageSlot,
    ToRank,
    ToRate,
    Visit,
    WebPage,
)
from headrace.data.histories import visit
from headrace.ranking.candidates import check_search
from headrace_stream.api.auth import Access
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.privacy import is_withheld
from headrace_stream.api.routes.queries import CheckedOptions, check_cost
from headrace_stream.api.state import Service

# Other requests to the process wait while a batch is ranked.
MOST_ENTRIES = 20_000
MOST_USERS_EXPLAINED = 20
_SECONDS_A_TURN = 0.1
_NO_ITEM = ""
_UNSAVED = "(unsaved)"


async def recommendations(
    api: Service, user: str, query: CursorOptions, access: Access
) -> ItemList:
    """A user's list, ranked now."""
    return await CheckedOptions(api, query, access).answer(user)


async def similar(api: Service, item: str, query: CursorOptions, access: Access) -> ItemList:
    """Items like this one."""
    return await CheckedOptions(api, query, access, "similar").answer(items=(item,))


async def trending(api: Service, query: CursorOptions, access: Access) -> ItemList:
    """What is popular now."""
    return await CheckedOptions(api, query, access, "trending").answer()


async def for_anyone(api: Service, query: Visit, access: Access) -> ItemList:
    """A list that needs no user, such as the best sellers, or what is bought with an item."""
    return await for_visit(api, query, access)


async def for_visit(api: Service, body: Visit, access: Access) -> ItemList:
    """The list for a cart or an anonymous visit. The items are not stored."""
    return await CheckedOptions(api, body, access).answer(items=body.items)


async def rank(api: Service, body: ToRank, access: Access) -> ItemList:
    """The caller's own items, best first; all of them unless k is given."""
    options, items = CheckedOptions(api, body, access), tuple(body.items)
    query = options.query._replace(
        k=body.k or len(items),
        candidates=items,
        relevance=tuple(body.scores),
        personal=body.personal,
        explore=False,
    )
    with shown_to_caller("scores"):
        check_search(query)
    options.query = query._replace(relevance=query.relevance or (0.0,) * len(items))
    return await options.answer(body.user)


async def batch(api: Service, body: BatchRequest, access: Access) -> ItemLists:
    """A list for each of several users."""
    options = CheckedOptions(api, body, access)
    most = MOST_USERS_EXPLAINED if body.explain else MOST_ENTRIES // options.query.k
    if len(body.users) > most:
        raise ApiError(f"with this k and explain, send at most {most:,} users at a time", "users")
    requests, lists = [options.list_request(user) for user in body.users], list[ItemList]()
    # Costly lists are made a few at a time, so that other requests are served in between.
    turns = 1 + await check_cost(api, requests, "users") // _SECONDS_A_TURN
    size = math.ceil(len(requests) / turns)
    for first in range(0, len(requests), size):
        lists += await asyncio.gather(*map(api.lists.submit, requests[first : first + size]))
    return ItemLists(lists)


async def page(api: Service, body: WebPage, access: Access) -> ItemLists:
    """Several placements at once, with no item twice. An earlier one has the first choice."""
    requests = []
    # All are checked before any is made, so that a refused page counts no list as served.
    for at, slot in enumerate(body.placements):
        try:
            requests.append(_slot_options(api, slot, access).list_request(body.user, body.items))
        except ApiError as error:
            if error.status == HTTPStatus.BAD_REQUEST:
                error.problem.field = f"placements[{at}].{error.problem.field}"
            raise
    await check_cost(api, requests, "placements")
    lists, shown = [], list[int]()
    for request in requests:
        query = request.query
        request.query = query._replace(
            shown=(*query.shown, *shown), exclude=(*query.exclude, *body.items)
        )
        lists.append(await api.lists.submit(request))
        shown += [name_key(entry.item) for entry in lists[-1].items]
    return ItemLists(lists)


def _slot_options(api: Service, slot: PageSlot, access: Access) -> CheckedOptions:
    if slot.rules is None:
        return CheckedOptions(api, slot, access)
    access.require(Access.WRITE, "a preview of rules")
    placements = {**api.live.placements, _UNSAVED: slot.rules}
    with shown_to_caller("rules"):
        api.live.engine.check_placements(placements, [_UNSAVED])
    return CheckedOptions(
        api, replace(slot, placement=_UNSAVED, track=False), access, placements=placements
    )


async def predict(api: Service, body: ToRate, access: Access) -> Predictions:
    """The rating that a user would give each item. A 409 means that no refit has had ratings."""
    live, snapshot = api.live, api.breaker.read([body.user])
    histories = snapshot.histories if snapshot else visit((), 0)

    def as_known(item: str) -> str:
        """Only the write key learns anything of a withheld item."""
        return _NO_ITEM if access < Access.WRITE and is_withheld(live.catalog.get(item)) else item

    with shown_to_caller("", HTTPStatus.CONFLICT):
        ratings = live.engine.predict(histories, 0, list(map(as_known, body.items)))
    entries = list(map(Prediction, body.items, ratings))
    return Predictions(entries, live.generation, degraded=api.breaker.degraded)
