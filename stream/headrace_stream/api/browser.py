"""What a browser may do with a token. Any visitor has one, so all that is not named is refused."""

from collections.abc import Mapping
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from headrace.answers import Accepted, Id, ItemList
from headrace.data.items import UNKNOWN
from headrace.events.cells.values import MAX_STOREFRONT_CHARACTERS
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacements
from headrace.settings.events import EventSettings
from headrace_stream.api.auth import Access, token_user
from headrace_stream.api.endpoint import Endpoint
from headrace_stream.api.errors import ApiError
from headrace_stream.api.ingest import read_posted
from headrace_stream.api.privacy import is_withheld
from headrace_stream.api.routes.users import accept
from headrace_stream.api.state import Service

SCRIPT = files(__package__).joinpath("headrace.js").read_bytes()

ROUTES = {
    "GET /v1/users/{user}/recommendations",
    "GET /v1/items/{item}/similar",
    "GET /v1/trending",
    "GET /v1/recommendations",
    "POST /v1/recommendations",
    "POST /v1/page",
}
OPTIONS = {"k", "item", "items", "category", "exclude", "cursor", "storefront", "param"}
"""The others would reveal private attributes: `filter`, `fields`, and the boosts in `explain`."""

_USUAL_FIELDS = EventSettings()
"""The site's own field names, preset, and types that link or erase do not apply to a beacon."""


def check_route(endpoint: Endpoint) -> None:
    if endpoint.label not in ROUTES:
        message = "a token only reads lists, and sends events to /v1/beacon; this needs a key"
        raise ApiError(message, "Authorization", HTTPStatus.FORBIDDEN)


async def answer(api: Service, endpoint: Endpoint, arguments: dict[str, Any], user: str) -> object:
    # Options that have their default value are left out of this.
    _check(msgspec.to_builtins(arguments), user, api.live.placements)
    found = await endpoint.call(api, arguments, Access.HISTORY)
    lists: list[ItemList] = [found] if isinstance(found, ItemList) else found.lists
    for each in lists:
        # A true score would reveal the item's boosts or its sales, so it is replaced.
        for place, entry in enumerate(reversed(each.items), 1):
            entry.score = place
    return found


def _check(chosen: Mapping[str, Any], user: str, placements: SitePlacements) -> None:
    for name, value in chosen.items():
        if name in ("query", "body"):
            _check(value, user, placements)
        elif name == "placements":
            for slot in value:
                _check(slot, user, placements)
        elif name == "user":
            if value != user:
                raise ApiError("the token is for another user", name, HTTPStatus.FORBIDDEN)
        elif name == "placement":
            _check_placement(value, placements)
        elif name not in OPTIONS:
            message = f"{name} is closed to a token; set it in a placement, or ask with a key"
            raise ApiError(message, name, HTTPStatus.FORBIDDEN)


def _check_placement(name: str, placements: SitePlacements) -> None:
    """A name that does not exist gets the same refusal, so that private names stay private."""
    if name not in PLACEMENTS and not (name in placements and placements[name].public):
        message = f'no public placement is named {name!r}; save it with "public": true'
        raise ApiError(f"{message}, or ask with a key", "placement", HTTPStatus.FORBIDDEN)


class Action(Struct, forbid_unknown_fields=True):
    event: Literal["view", "click", "cart"]
    item: Id
    list: Annotated[Id | None, Meta(description="The id of the list that led to it.")] = None
    progress: Annotated[float, Meta(ge=0, le=1)] | None = None
    storefront: Annotated[str, Meta(max_length=MAX_STOREFRONT_CHARACTERS)] | None = None


class Beacon(Struct, forbid_unknown_fields=True):
    token: str
    events: Annotated[list[Action], Meta(max_length=20)]


async def beacon(api: Service, body: Beacon) -> Accepted:
    """What a token's user did just now. The body may have any content type."""
    user = token_user(body.token, api.settings, "token")
    records = [
        msgspec.structs.asdict(action) | {"user": user}
        for action in body.events
        if _is_public(api, action.item)
    ]
    events, _ = read_posted(records, _USUAL_FIELDS)
    return await accept(api, events, skipped=len(body.events) - len(records))


def _is_public(api: Service, item: str) -> bool:
    """Only known items count. Otherwise a visitor could invent one, and have it shown to others."""
    live = api.live
    if listing := live.engine.listing(item):
        return not is_withheld(listing)
    return bool(live.engine.items.rows_of([item])[0] != UNKNOWN)


BEACON = Endpoint("POST", "/v1/beacon", Access.OPEN, beacon)
