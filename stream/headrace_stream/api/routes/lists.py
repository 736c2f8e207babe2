"""Lists, and predicted ratings."""

from http import HTTPStatus

from msgspec.structs import replace

from headrace.answers import ItemList, ItemLists, Prediction, Predictions
from headrace.arrays import name_key
from headrace.data.histories import visit
from headrace_stream.api.auth import Access
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.privacy import is_withheld
from headrace_stream.api.routes.queries import Asked, check_cost
from headrace_stream.api.schemas import Batch, Candidates, PageOptions, Slot, ToRate, Visit, WebPage
from headrace_stream.api.state import Service

# Other requests to the process wait while a batch is ranked.
MOST_ENTRIES = 20_000
MOST_USERS_EXPLAINED = 20
_NO_ITEM = ""
_UNSAVED = "(unsaved)"


async def recommendations(api: Service, user: str, query: PageOptions, access: Access) -> ItemList:
    """A user's list, ranked now."""
    return await Asked(api, query, access).answer(user)


async def similar(api: Service, item: str, query: PageOptions, access: Access) -> ItemList:
    """Items like this one."""
    return await Asked(api, query, access, "similar").answer(items=(item,))


async def trending(api: Service, query: PageOptions, access: Access) -> ItemList:
    """What is popular now."""
    return await Asked(api, query, access, "trending").answer()


async def for_anyone(api: Service, query: Visit, access: Access) -> ItemList:
    """A list that needs no user, such as the best sellers, or what is bought with an item."""
    return await for_visit(api, query, access)


async def for_visit(api: Service, body: Visit, access: Access) -> ItemList:
    """The list for a cart or an anonymous visit. The items are not stored."""
    return await Asked(api, body, access).answer(items=body.items)


async def rank(api: Service, body: Candidates, access: Access) -> ItemList:
    """The caller's own items, best first; all of them unless k is given."""
    asked, items = Asked(api, body, access), tuple(dict.fromkeys(body.items))
    asked.query = asked.query._replace(k=body.k or len(items), candidates=items, explore=False)
    return await asked.answer(body.user)


async def batch(api: Service, body: Batch, access: Access) -> ItemLists:
    """A list for each of several users."""
    asked = Asked(api, body, access)
    if len(body.users) > (
        most := MOST_USERS_EXPLAINED if body.explain else MOST_ENTRIES // asked.query.k
    ):
        raise ApiError(f"with this k and explain, send at most {most:,} users at a time", "users")
    return ItemLists(await asked.answer_each(body.users))


async def page(api: Service, body: WebPage, access: Access) -> ItemLists:
    """Several placements at once, with no item twice. An earlier one has the first choice."""
    requests = []
    for at, slot in enumerate(body.placements):  # A refused page must count no list as served.
        try:
            asked = _asked_for(api, slot, access)
            requests.append((asked, *asked.list_request(body.user, body.items)))
        except ApiError as error:
            if error.status == HTTPStatus.BAD_REQUEST:
                error.problem.field = f"placements[{at}].{error.problem.field}"
            raise
    await check_cost(api, [request for _, request, _ in requests], "placements")
    lists, shown = [], list[int]()
    for asked, request, fields in requests:
        query = request.query
        request.query = query._replace(
            shown=(*query.shown, *shown), exclude=(*query.exclude, *body.items)
        )
        lists.append(await asked.submit(request, fields))
        shown += [name_key(entry.item) for entry in lists[-1].items]
    return ItemLists(lists)


def _asked_for(api: Service, slot: Slot, access: Access) -> Asked:
    if slot.rules is None:
        return Asked(api, slot, access)
    access.require(Access.WRITE, "a preview of rules")
    placements = {**api.breaker.live.placements, _UNSAVED: slot.rules}
    with shown_to_caller("rules"):
        api.breaker.live.engine.check_placements(placements, [_UNSAVED])
    return Asked(api, replace(slot, placement=_UNSAVED, track=False), access, placements=placements)


async def predict(api: Service, body: ToRate, access: Access) -> Predictions:
    """The rating that a user would give each item. A 409 means that no refit has had ratings."""
    live, snapshot = api.breaker.live, api.breaker.read([body.user])
    histories = snapshot.histories if snapshot else visit((), 0)

    def as_known(item: str) -> str:
        """Only the write key learns anything of a withheld item."""
        return _NO_ITEM if access < Access.WRITE and is_withheld(live.catalog.get(item)) else item

    with shown_to_caller("", HTTPStatus.CONFLICT):
        ratings = live.engine.predict(histories, 0, list(map(as_known, body.items)))
    entries = list(map(Prediction, body.items, ratings))
    return Predictions(entries, live.generation, degraded=api.breaker.degraded)
