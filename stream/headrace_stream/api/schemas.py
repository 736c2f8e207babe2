"""What requests hold. These types check them and make the OpenAPI document."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from headrace.answers import Id
from headrace.events.cells.values import MAX_ID_CHARACTERS
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacement

MOST_ITEMS = 500
"""In a list, a visit or a filter, and in all the pages that one cursor leads through."""
MOST_RECORDS = 1000
"""Users in a batch, candidates, and events or items in one write."""

Ids = Annotated[tuple[Id, ...], Meta(max_length=MOST_ITEMS)]
ManyIds = Annotated[tuple[Id, ...], Meta(min_length=1, max_length=MOST_RECORDS)]
Pair = Annotated[str, Meta(pattern=r"^[^:]+:", max_length=2 * MAX_ID_CHARACTERS)]
Word = Annotated[str, Meta(max_length=100)]
Text = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)]
Fields = Annotated[
    tuple[Text, ...],
    Meta(max_length=50, description="What each entry tells of its item, such as price,image."),
]
Count = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
Record = dict[str, Any]
Records = Annotated[list[Record], Meta(max_length=MOST_RECORDS)]


class _Input(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ListOptions(_Input, frozen=True, kw_only=True):
    k: Annotated[Count | None, Meta(description="How many items; list_size if unset.")] = None
    placement: Annotated[
        Word | None, Meta(description=f"One of the site's own, or {', '.join(PLACEMENTS)}.")
    ] = None
    seen: Annotated[
        Word | None, Meta(description="hide, keep or only; the placement's own way if unset.")
    ] = None
    window: Annotated[
        float | Word | None, Meta(description="The days that bestsellers counts: 7, 7d or 24h.")
    ] = None
    category: Annotated[Ids, Meta(description="An item must be in one of them.")] = ()
    attribute: Annotated[
        tuple[Pair, ...],
        Meta(max_length=100, description="NAME:VALUE. An item needs one value of every name."),
    ] = ()
    filter: Annotated[str, Meta(description="An SQL condition on the catalogue.")] = ""
    fields: Fields = ()
    exclude: Annotated[Ids, Meta(description="Items to leave out.")] = ()
    explain: Annotated[bool, Meta(description="Whether each entry gives its reasons.")] = False
    track: Annotated[
        bool, Meta(description="False: no list id, counting, exploration or control group.")
    ] = True


class PageOptions(ListOptions, frozen=True, kw_only=True):
    cursor: Annotated[str, Meta(description="From the answer with the page before.")] = ""


class Visit(PageOptions, frozen=True):
    items: Annotated[Ids, Meta(description="What was seen or chosen, oldest first.")] = ()


class Candidates(ListOptions, frozen=True):
    items: ManyIds
    user: Id | None = None


class Batch(ListOptions, frozen=True):
    users: ManyIds


class Slot(ListOptions, frozen=True):
    rules: Annotated[
        SitePlacement | None, Meta(description="An unsaved placement, to try with the write key.")
    ] = None


class WebPage(_Input, frozen=True):
    placements: Annotated[tuple[Slot, ...], Meta(min_length=1, max_length=20)]
    user: Id | None = None
    items: Annotated[Ids, Meta(description="The page's own item, or the cart.")] = ()


class ToRate(_Input, frozen=True):
    user: Id
    items: ManyIds


class HistoryOptions(_Input, frozen=True):
    k: Annotated[Count, Meta(description="How many events.")] = 100


class UserSearch(_Input, frozen=True):
    q: Annotated[Text, Meta(description="A part of the id.")] = ""
    k: Annotated[int, Meta(ge=1, le=100, description="How many users.")] = 20


class ItemQuery(_Input, frozen=True):
    q: Annotated[Text, Meta(description="Words, or parts of words, of the title or the id.")] = ""
    category: Annotated[Id | None, Meta(description="An item must be in it.")] = None
    k: Annotated[Count, Meta(description="How many items.")] = 20
    fields: Fields = ()
