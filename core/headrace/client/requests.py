"""What the API's requests hold, for the server and the client alike.

The server checks requests against these types, and makes the OpenAPI document from them. The
client's methods take their fields as arguments.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from headrace.answers import Id
from headrace.events.cells.values import MAX_ID_CHARACTERS
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacement

MOST_ITEMS = 500
"""The limit on items in a list, a visit or a filter."""
MOST_RECORDS = 1000
"""The limit on users in a batch, on candidates, and on events or items in one write."""

Ids = Annotated[Sequence[Id], Meta(max_length=MOST_ITEMS)]
ManyIds = Annotated[Sequence[Id], Meta(min_length=1, max_length=MOST_RECORDS)]
Pair = Annotated[str, Meta(pattern=r"^[^:]+:", max_length=2 * MAX_ID_CHARACTERS)]
Word = Annotated[str, Meta(max_length=100)]
Text = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)]
Fields = Annotated[
    Sequence[Text],
    Meta(max_length=50, description="What each entry tells of its item, such as price,image."),
]
Count = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
Record = dict[str, Any]
Records = Annotated[list[Record], Meta(max_length=MOST_RECORDS)]


class _Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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
    category: Annotated[Ids, Meta(description="An item must be in one of them.")] = []
    attribute: Annotated[
        Sequence[Pair],
        Meta(max_length=100, description="NAME:VALUE. An item needs one value of every name."),
    ] = []
    filter: Annotated[str, Meta(description="An SQL condition on the catalogue.")] = ""
    param: Annotated[
        Sequence[Pair], Meta(max_length=20, description="NAME:VALUE, for a condition's param.NAME.")
    ] = []
    storefront: Annotated[
        Word | None, Meta(description="The country, language or store that the list is for.")
    ] = None
    fields: Fields = []
    exclude: Annotated[Ids, Meta(description="Items to leave out.")] = []
    explain: Annotated[bool, Meta(description="Whether each entry gives its reasons.")] = False
    track: Annotated[
        bool, Meta(description="False: no list id, counting, exploration or control group.")
    ] = True


class CursorOptions(ListOptions, frozen=True, kw_only=True):
    cursor: Annotated[str, Meta(description="From the answer with the page before.")] = ""


class Visit(CursorOptions, frozen=True):
    items: Annotated[Ids, Meta(description="What was seen or chosen, oldest first.")] = []


class ToRank(ListOptions, frozen=True):
    items: ManyIds
    user: Id | None = None
    scores: Annotated[
        Sequence[float],
        Meta(max_length=MOST_RECORDS, description="Each item's relevance, on any scale."),
    ] = []
    personal: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="How far taste may move items against their scores, from 0 to 1."),
    ] = None


class BatchRequest(ListOptions, frozen=True):
    users: ManyIds


class PageSlot(ListOptions, frozen=True):
    rules: Annotated[
        SitePlacement | None, Meta(description="An unsaved placement, to try with the write key.")
    ] = None


class WebPage(_Input, frozen=True):
    placements: Annotated[Sequence[PageSlot], Meta(min_length=1, max_length=20)]
    user: Id | None = None
    items: Annotated[Ids, Meta(description="The page's own item, or the cart.")] = []


class ToRate(_Input, frozen=True):
    user: Id
    items: ManyIds


class HistoryOptions(_Input, frozen=True):
    k: Annotated[int, Meta(ge=1, le=10_000, description="How many events.")] = 100
    cursor: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")] | None = None


class ForgetOptions(_Input, frozen=True):
    for_good: Annotated[bool, Meta(description="Keeps later events out too.")] = False


class UserSearch(_Input, frozen=True):
    q: Annotated[Text, Meta(description="A part of the id.")] = ""
    k: Annotated[int, Meta(ge=1, le=100, description="How many users.")] = 20


class FieldOptions(_Input, frozen=True):
    fields: Fields = []


class ItemQuery(_Input, frozen=True):
    q: Annotated[Text, Meta(description="Parts of the title, the id or a category.")] = ""
    category: Annotated[Id | None, Meta(description="An item must be in it.")] = None
    k: Annotated[Count, Meta(description="How many items.")] = 20
    fields: Fields = []
    unlisted: Annotated[bool, Meta(description="Whether to find only what is in no list.")] = False
