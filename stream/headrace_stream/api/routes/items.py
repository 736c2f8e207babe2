"""The catalogue."""

from http import HTTPStatus

from headrace.answers import Accepted, Category, FoundItem, FoundItems, Problem, Removed
from headrace.client.requests import ItemQuery, Record, Records
from headrace.data.catalog import Listing
from headrace.events.edits import BadField, to_edit
from headrace_stream.api.auth import Access
from headrace_stream.api.endpoint import records_in
from headrace_stream.api.errors import ApiError, refuse_any
from headrace_stream.api.privacy import is_withheld
from headrace_stream.api.recommend import fields_of
from headrace_stream.api.routes.queries import checked_fields
from headrace_stream.api.state import Service
from headrace_stream.changes.items import NO_SUCH_ITEM, Change, Mode, change_items


async def find_items(api: Service, query: ItemQuery, access: Access) -> FoundItems:
    """Items by title, id or category. Hidden and unpublished ones need the write key."""
    names, sees_all = checked_fields(api, query.fields), access >= Access.WRITE
    matches = await api.items.find(query.q, query.category, query.k, sees_all)
    index = api.live.engine.catalog
    listings = [api.live.catalog.get(item) or Listing(item) for item in matches.items]
    items = [
        FoundItem(each.item, each.title, fields_of(index, each, names) if names else None, withheld)
        for each in listings
        if not (withheld := is_withheld(each)) or sees_all  # It may have been hidden meanwhile.
    ]
    return FoundItems(items, matches.total, [Category(*each) for each in matches.categories])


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
