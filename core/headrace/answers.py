"""What the API answers. The server encodes these types, and the client decodes them."""

import builtins
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from headrace.data.catalog import Attribute
from headrace.events.cells.values import MAX_ID_CHARACTERS
from headrace.placements.definition import SitePlacement

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARACTERS, pattern=r"\S")]


class SavedPlacement(SitePlacement, frozen=True, omit_defaults=False):
    revision: Annotated[
        int | None, Meta(description="In a write, the one that it must still have; 0 for none.")
    ] = None
    previous: Annotated[
        SitePlacement | None, Meta(description="What it was before. A write ignores it.")
    ] = None


class SavedPlacements(Struct):
    placements: dict[str, SavedPlacement]
    columns: Annotated[list[str], Meta(description="The names that a condition may use.")] = []


class Ending(Struct, frozen=True, forbid_unknown_fields=True):
    keep: Annotated[Id, Meta(description="A variant, or the placement itself for its own rules.")]
    number: Annotated[int | None, Meta(description="The experiment that must still run.")] = None


class Ended(Struct):
    placement: str
    kept: str
    rules: Annotated[SitePlacement, Meta(description="What all its users get from now on.")]


class Link(Struct, frozen=True, forbid_unknown_fields=True):
    alias: Id
    user: Id


class Cause(Struct, omit_defaults=True, gc=False):
    item: str
    weight: float
    title: str = ""


class Why(Struct, gc=False):
    text: str
    signals: dict[str, float]
    because: list[Cause]


class Entry(Struct, omit_defaults=True, gc=False):
    item: str
    score: float
    title: str = ""
    reasons: Why | None = None
    fields: dict[str, Attribute] | None = None


class ItemList(Struct, omit_defaults=True, gc=False):
    items: builtins.list[Entry]  # From Python 3.14, plain `list` would mean the field below.
    source: str
    generation: int | None
    promotion: int
    revision: int
    time: int
    list: str = ""
    cursor: str = ""
    degraded: bool = False
    variant: Annotated[str, Meta(description="In an experiment, the user's group.")] = ""


class ItemLists(Struct):
    lists: Annotated[list[ItemList], Meta(description="In the order of the request.")]


class PastEvent(Struct, omit_defaults=True):
    item: str
    event: str
    timestamp: float
    title: str = ""
    value: Annotated[float | None, Meta(description="Such as a rating's stars.")] = None
    price: float | None = None
    currency: str | None = None
    storefront: str | None = None
    progress: float | None = None
    order: str | None = None
    list: str | None = None
    user: Annotated[str | None, Meta(description="Whose it is, if ids are linked.")] = None


class History(Struct, omit_defaults=True):
    events: list[PastEvent]
    cursor: Annotated[str | None, Meta(description="Present if there is another page.")] = None


class StoredId(Struct, omit_defaults=True):
    alias_of: str | None = None
    stored_list: dict[str, Any] | None = None
    credit: Annotated[dict[str, Any] | None, Meta(description="What it adds to outcomes.")] = None
    forgotten: Annotated[float | None, Meta(description="When it was last erased.")] = None
    for_good: bool = False


class UnreadRecord(Struct):
    raw: str
    origin: str
    reason: str
    user: Annotated[str | None, Meta(description="If null, its owner is only a guess.")]


class UserData(History, omit_defaults=True):
    ids: dict[str, StoredId] = {}
    dead_letters: list[UnreadRecord] = []


class ActiveUser(Struct):
    user: str
    timestamp: Annotated[float, Meta(description="Of their newest event.")]


class ActiveUsers(Struct):
    users: list[ActiveUser]
    sampled: Annotated[bool, Meta(description="Whether only some users were looked at.")]


class FoundItem(Struct, omit_defaults=True):
    item: str
    title: str = ""
    fields: dict[str, Attribute] | None = None
    withheld: Annotated[bool, Meta(description="Hidden, or not yet available.")] = False
    unlisted: Annotated[
        list[str],
        Meta(description="Why it is in no list: recalled, hidden, removed, embargoed or expired."),
    ] = []


class Variants(Struct):
    items: Annotated[list[FoundItem], Meta(description="The product's own record is first.")]


class Category(Struct):
    name: str
    items: int


class FoundItems(Struct):
    items: list[FoundItem]
    total: Annotated[int, Meta(description="How many match in all.")]
    categories: Annotated[list[Category], Meta(description="The largest among q's matches.")]
    corrected: Annotated[
        bool | UnsetType, Meta(description="Some items match only if q has a typo.")
    ] = UNSET


class Accepted(Struct):
    accepted: int
    skipped: int = 0
    dropped: Annotated[
        int | UnsetType, Meta(description="Events that were stored before, or are erased.")
    ] = UNSET


class Erased(Struct):
    events: int
    dead_letters: int


class Lifted(Struct):
    ids: int


class Removed(Struct):
    removed: str


class Healthy(Struct):
    status: str = "ok"


class Problem(Struct, omit_defaults=True):
    message: str
    field: str = ""
    others: "list[Problem]" = []


class Failure(Struct):
    error: Problem


class Prediction(Struct, gc=False):
    item: str
    rating: float


class Predictions(Struct, omit_defaults=True):
    items: Annotated[list[Prediction], Meta(description="In the order in which they were named.")]
    generation: int | None
    degraded: bool = False
