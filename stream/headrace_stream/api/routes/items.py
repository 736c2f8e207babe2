"""The catalogue."""

import time
from http import HTTPStatus

from msgspec import UNSET

from headrace.answers import Accepted, Category, FoundItem, FoundItems, Problem, Removed, Variants
from headrace.client.requests import FieldOptions, ItemQuery, Record, Records
from headrace.data.catalog import Catalog, Listing
from headrace.data.items import UNKNOWN
from headrace.data.variants import product_named
from headrace.events.edits import BadField, to_edit
from headrace_stream.api.auth import Access
from headrace_stream.api.endpoint import records_in
from headrace_stream.api.errors import ApiError, refuse_any
from headrace_stream.api.privacy import is_withheld
from headrace_stream.api.recommend import fields_of
from headrace_stream.api.routes.queries import checked_fields
from headrace_stream.api.state import Service
from headrace_stream.changes.items import NO_SUCH_ITEM, Change, Mode, change_items, set_recalled


async def find_items(api: Service, query: ItemQuery, access: Access) -> FoundItems:
    """Items by title, id or category. Hidden and unpublished ones need the write key."""
    if query.unlisted and access < Access.WRITE:
        raise ApiError("unlisted needs the write key", "Authorization", HTTPStatus.FORBIDDEN)
    names = checked_fields(api, query.fields)
    matches = await api.items.find(query, access >= Access.WRITE)
    listings = [api.live.catalog.get(item) or Listing(item) for item in matches.items]
    items = _found(api, listings, names, access)
    categories = [Category(*each) for each in matches.categories]
    return FoundItems(items, matches.total, categories, matches.corrected or UNSET)


async def variants(api: Service, item: str, query: FieldOptions, access: Access) -> Variants:
    """The items of this item's product. One with no group is its product's only item."""
    names = checked_fields(api, query.fields)
    items = _found(api, listings := await _product(api, item), names, access)
    is_concealed = item in {each.item for each in listings} - {each.item for each in items}
    if is_concealed or not items:
        raise ApiError(NO_SUCH_ITEM, "item", HTTPStatus.NOT_FOUND)
    return Variants(items)


async def recall(api: Service, item: str) -> Variants:
    """Takes an item and all its variants out of every list. No feed brings them back."""
    return await _set_recalled(api, item, True)


async def lift_recall(api: Service, item: str) -> Variants:
    """Ends a recall. A variant that is hidden for another reason stays so, and says why."""
    return await _set_recalled(api, item, False)


async def get_item(api: Service, item: str, access: Access) -> Listing:
    """An item of the catalogue. One that is hidden or not yet available needs the write key."""
    (listing,) = await api.in_thread(api.store.catalog.get, [item])
    if not listing or listing.removed or (is_withheld(listing) and access < Access.WRITE):
        raise ApiError(NO_SUCH_ITEM, "item", HTTPStatus.NOT_FOUND)
    return listing


async def put_item(api: Service, item: str, body: Record) -> Listing:
    """Adds an item, or replaces it. Its hiding and its embargo stay unless the body names them."""
    return await _change_one(api, item, body, Mode.REPLACE)


async def patch_item(api: Service, item: str, body: Record) -> Listing:
    """Changes some fields of an item. null clears one."""
    return await _change_one(api, item, body, Mode.PATCH)


async def post_items(api: Service, body: Records | Record) -> Accepted:
    """Adds or replaces an item, an array of them or {"items": [...]}: all, or none."""
    return await _change_many(api, body, Mode.REPLACE)


async def patch_items(api: Service, body: Records | Record) -> Accepted:
    """Changes some fields of an item, an array of them or {"items": [...]}: all, or none."""
    return await _change_many(api, body, Mode.PATCH)


async def delete_item(api: Service, item: str) -> Removed:
    """Drops what the catalogue says of an item. To keep it out of lists, hide it first."""
    await api.change(change_items, [Change(item, None)], Mode.REPLACE)
    return Removed(item)


async def _product(api: Service, item: str) -> list[Listing]:
    """The listings are read from Redis, so they show a change that was made a moment ago."""
    known, stored = api.live.catalog, Catalog()
    name = known.product_of(item)
    ids = list({item, name, *(each.item for each in known.variants_of(name))})
    stored.update(filter(None, await api.in_thread(api.store.catalog.get, ids)))
    name = stored.product_of(item)
    own, variants = stored.get(name), product_named(stored, name).variants
    if listings := [own, *variants] if own and not own.group else variants:
        return listings
    if api.live.engine.items.rows_of([item])[0] == UNKNOWN:
        raise ApiError(NO_SUCH_ITEM, "item", HTTPStatus.NOT_FOUND)
    return [Listing(item)]  # Only events name it.


async def _set_recalled(api: Service, item: str, recalled: bool) -> Variants:
    await api.change(set_recalled, [each.item for each in await _product(api, item)], recalled)
    return await variants(api, item, FieldOptions(), Access.WRITE)


def _found(
    api: Service, listings: list[Listing], names: tuple[str, ...], access: Access
) -> list[FoundItem]:
    index, now, found = api.live.engine.catalog, time.time(), []
    for each in listings:
        reasons = {
            "recalled": each.recalled,
            "hidden": each.hidden,
            "removed": each.removed,
            "embargoed": (each.available_from or 0) > now,
            "expired": each.expires is not None and each.expires <= now,
        }
        if not (withheld := each.is_withheld(now)) or access >= Access.WRITE:
            fields = fields_of(index, each, names) if names else None
            unlisted = [reason for reason, holds in reasons.items() if holds]
            found.append(FoundItem(each.item, each.title, fields, withheld, unlisted))
    return found


async def _change_one(api: Service, item: str, body: Record, mode: Mode) -> Listing:
    try:
        edit = to_edit({"item": item} | body)
    except BadField as error:
        raise ApiError(str(error), error.field) from None
    if edit.item != item:
        raise ApiError("the body names another item than the path; leave it out", "item")
    if refusal := (await api.change(change_items, [Change(item, edit)], mode)).refused.get(0):
        status = HTTPStatus.NOT_FOUND if refusal.field == "item" else HTTPStatus.BAD_REQUEST
        raise ApiError(str(refusal), refusal.field, status)
    return await get_item(api, item, Access.WRITE)


async def _change_many(api: Service, body: Records | Record, mode: Mode) -> Accepted:
    changes, refused = [], {}
    for row, record in enumerate(records_in(body, "items")):
        try:
            edit = to_edit(record)
            changes.append(Change(edit.item, edit))
        except BadField as error:
            refused[row] = error
    refused = refused or (await api.change(change_items, changes, mode, all_or_none=True)).refused
    refuse_any([Problem(f"item {at}: {e}", f"items[{at}].{e.field}") for at, e in refused.items()])
    return Accepted(len(changes))
