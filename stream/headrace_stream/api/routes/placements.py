"""A site's own placements, and ending their experiments."""

from functools import partial
from http import HTTPStatus
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from headrace.answers import Ended, Ending, Removed, SavedPlacement, SavedPlacements
from headrace.placements.definition import SitePlacement
from headrace.ranking.checks import check_stored
from headrace.store.placements import PlacementSet, Saved, check_name
from headrace_stream.api.errors import ApiError, shown_to_caller
from headrace_stream.api.state import Service
from headrace_stream.changes.site import change_placements, read_placements, replace_placements


class Expected(Struct, frozen=True, forbid_unknown_fields=True):
    revision: Annotated[int | None, Meta(description="The one that it must still have.")] = None


async def get_placements(api: Service) -> SavedPlacements:
    """The site's own placements, by name, and the catalogue's columns."""
    found = await api.in_thread(api.store.placements.read)
    columns = sorted(api.live.engine.catalog.names)
    return SavedPlacements({name: _shown(saved) for name, saved in found.saved.items()}, columns)


async def get_placement(api: Service, name: str) -> SavedPlacement:
    """One of the site's own placements, with its revision and its previous definition."""
    found = await api.in_thread(api.store.placements.read)
    if name not in found.saved:
        raise ApiError("the site has no such placement", "name", HTTPStatus.NOT_FOUND)
    return _shown(found.saved[name])


async def put_placement(api: Service, name: str, body: SavedPlacement) -> SavedPlacement:
    """Adds or replaces a placement. A 409 means that it no longer has the revision given."""
    with shown_to_caller("name"):
        check_name(name)
    definition = SitePlacement(*[getattr(body, each) for each in SitePlacement.__struct_fields__])
    return _shown((await _change(api, name, definition, body.revision)).saved[name])


async def delete_placement(api: Service, name: str, query: Expected) -> Removed:
    """Removes a placement, unless another has it as a base or a variant."""
    with shown_to_caller("name"):
        check_name(name)
    await _change(api, name, None, query.revision)
    return Removed(name)


async def end_experiment(api: Service, name: str, body: Ending) -> Ended:
    """Ends a placement's experiment, and keeps a variant's rules or its own. 409 if none runs."""
    after = None
    while after is None:
        before = await api.change(read_placements)
        if not (running := before.current.running.get(name)):
            raise ApiError("no experiment runs on this placement", "name", HTTPStatus.CONFLICT)
        if body.number not in (None, running.number):
            message = "that experiment has ended, and another runs; read the outcomes again"
            raise ApiError(message, "number", HTTPStatus.CONFLICT)
        change = partial(before.keeping, running, body.keep)
        with shown_to_caller("keep"):
            wanted = change(before.stamp).current
            heirs = [other for other in wanted if wanted[other].base == name]
            api.live.engine.check_placements(wanted, heirs)
        after = await api.change(change_placements, before, change)
    await api.breaker.catch_up()
    return Ended(name, body.keep, after.current.get(name, SitePlacement(name)))


async def _change(
    api: Service, name: str, definition: SitePlacement | None, revision: int | None
) -> PlacementSet:
    after = None
    while after is None:
        before = await api.change(read_placements)
        _check_revision(before.saved.get(name), revision)
        others = {other: each for other, each in before.current.items() if other != name}
        wanted = others | {name: definition} if definition else others
        await api.breaker.catch_up()  # The items and attributes that it names may have just come.
        with shown_to_caller("body" if definition else "name"):
            before.followed_by(wanted, before.stamp)
            api.live.engine.check_placements(wanted, before.changed_by(wanted))
            check_stored(api.settings.list_placement, wanted)
        after = await api.change(replace_placements, before, wanted)
    await api.breaker.catch_up()
    return after


def _check_revision(saved: Saved | None, expected: int | None) -> None:
    if expected not in (None, saved.revision if saved else 0):
        message = "the placement has changed since that revision; read it again"
        raise ApiError(message, "revision", HTTPStatus.CONFLICT)


def _shown(saved: Saved) -> SavedPlacement:
    rules = asdict(saved.definition)
    return SavedPlacement(**rules, revision=saved.revision, previous=saved.previous)
