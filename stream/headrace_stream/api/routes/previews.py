"""What the editor of a placement needs: the catalogue's values, and the effects of its rules."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from headrace.answers import Id, ItemList
from headrace.client.requests import Ids, PageSlot, Text
from headrace.data.histories import DAY, SECOND
from headrace.placements.built_in import USUAL_WINDOW
from headrace.placements.definition import SitePlacements
from headrace.placements.inheritance import with_inherited
from headrace.ranking.preview import AbsentPin, Effects, Reach
from headrace_stream.api.auth import Access
from headrace_stream.api.errors import shown_to_caller
from headrace_stream.api.routes.queries import CheckedOptions, check_cost
from headrace_stream.api.state import Service

_VALUES_OFFERED = 50


class ValueSearch(Struct, frozen=True, forbid_unknown_fields=True):
    q: Annotated[Text, Meta(description="A part of the value, in any letter case.")] = ""


class Values(Struct):
    values: Annotated[list[tuple[str, int]], Meta(description="Each with its number of items.")]


class Trial(PageSlot, frozen=True):
    user: Id | None = None
    items: Annotated[Ids, Meta(description="The page's own item, or the cart.")] = []
    time: Annotated[int, Meta(ge=0, le=10**11, description="Unix seconds; never before now.")] = 0


class Preview(Struct):
    list: ItemList
    absent: tuple[AbsentPin, ...]
    filter: Annotated[Reach | None, Meta(description="Of the filter in `rules`.")] = None
    boosts: Annotated[tuple[Reach | None, ...], Meta(description="Of the boosts in `rules`.")] = ()


async def column_values(api: Service, name: str, query: ValueSearch) -> Values:
    """A column's values that contain `q`: those that equal it, and then the commonest."""
    catalog = api.live.engine.catalog
    with shown_to_caller("name"):
        catalog.check_names([name])
    return Values(catalog.column(name).commonest(query.q, _VALUES_OFFERED))


async def preview(api: Service, name: str, body: Trial) -> Preview:
    """A user's list at a chosen time, with their group's rules or unsaved ones, never counted."""
    placements: SitePlacements = api.live.placements
    if body.rules:
        with shown_to_caller("rules"):
            api.live.engine.check_placements({**placements, name: body.rules}, [name])
        # A save would draw new groups, so the user's group is not known.
        placements = {**placements, name: replace(body.rules, variants=())}
    # Only a tracked request is given its user's group.
    tracked = replace(body, placement=name, track=True)
    options = CheckedOptions(api, tracked, Access.WRITE, placements=placements)
    request = options.list_request(body.user, body.items)
    await check_cost(api, [request], "filter")
    histories, present, revisions = api.lists.histories_for([request])
    now = max(present, body.time * SECOND)
    # No later sales are known, so the best sellers of a later day are today's.
    window = (request.query.window or USUAL_WINDOW) + (now - present) / DAY
    request.query = query = request.query._replace(explore=False, window=window)
    request.options = replace(body, track=False)
    (found,), engine = api.lists.answer([request], histories, now, revisions), api.live.engine
    if request.assignment and request.assignment.experiment:
        found.variant = request.assignment.served
    effects = Effects(engine.site, query, engine.encode(histories), now)
    listed = engine.items.rows_of([entry.item for entry in found.items]).tolist()
    answer = Preview(found, tuple(effects.absent_pins(listed)))
    if rules := body.rules:
        answer.filter = effects.reach(rules.filter, with_inherited(rules.base, placements).filter)
        answer.boosts = tuple(
            effects.reach(each.where, query.rules.filter) for each in rules.boosts
        )
    return answer
