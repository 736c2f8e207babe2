"""Every route as a method. docs/guide/api.md says what each does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import msgspec

from headrace.answers import (
    Accepted,
    ActiveUsers,
    Erased,
    FoundItems,
    History,
    ItemList,
    ItemLists,
    Link,
    Predictions,
    Removed,
    SavedPlacement,
    SavedPlacements,
)
from headrace.client.calls import Call, route
from headrace.data.catalog import Listing
from headrace.placements.built_in import Seen
from headrace.placements.definition import SitePlacement

Record = Mapping[str, Any]


class ListOptions(TypedDict, total=False):
    k: int
    placement: str
    seen: Seen
    window: float | str
    category: Sequence[str]
    attribute: Sequence[str]
    filter: str
    fields: Sequence[str]
    exclude: Sequence[str]
    explain: bool
    track: bool


class PageOptions(ListOptions, total=False):
    cursor: str


class Slot(ListOptions, total=False):
    rules: SitePlacement | Record


class Routes:
    @route
    def recommend(self, user: str, **options: Unpack[PageOptions]) -> Call[ItemList]:
        """A user's list."""
        return Call(ItemList, "GET", "users/-/recommendations", {"id": user, **options})

    @route
    def similar(self, item: str, **options: Unpack[PageOptions]) -> Call[ItemList]:
        return Call(ItemList, "GET", "items/-/similar", {"id": item, **options})

    @route
    def trending(self, **options: Unpack[PageOptions]) -> Call[ItemList]:
        return Call(ItemList, "GET", "trending", options)

    @route
    def for_items(
        self, items: Sequence[str] = (), **options: Unpack[PageOptions]
    ) -> Call[ItemList]:
        """The list for a cart or an anonymous visit, or one that needs no items."""
        return Call(ItemList, "POST", "recommendations", body={"items": items, **options})

    @route
    def page(
        self, placements: Sequence[str | Slot], user: str | None = None, items: Sequence[str] = ()
    ) -> Call[ItemLists]:
        """Several lists, with no item twice. Each is a placement's name, or a list's options."""
        slots = [{"placement": each} if isinstance(each, str) else each for each in placements]
        body = {"placements": slots, "user": user, "items": items}
        return Call(ItemLists, "POST", "page", body=body)

    @route
    def rank(
        self, items: Sequence[str], user: str | None = None, **options: Unpack[ListOptions]
    ) -> Call[ItemList]:
        return Call(ItemList, "POST", "rank", body={"items": items, "user": user, **options})

    @route
    def batch(self, users: Sequence[str], **options: Unpack[ListOptions]) -> Call[ItemLists]:
        return Call(ItemLists, "POST", "batch", body={"users": users, **options})

    @route
    def predict(self, user: str, items: Sequence[str]) -> Call[Predictions]:
        return Call(Predictions, "POST", "predict", body={"user": user, "items": items})

    @route
    def send(self, events: Record | Iterable[Record]) -> Call[Accepted]:
        """One event or up to 1,000: all are taken, or none."""
        return Call(Accepted, "POST", "events", body=_many(events))

    @route
    def link(self, alias: str, user: str) -> Call[Link]:
        """Joins a visitor's history to an account."""
        return Call(Link, "POST", "aliases", body=Link(alias, user))

    @route
    def active_users(self, q: str = "", k: int | None = None) -> Call[ActiveUsers]:
        """Users who have had events lately, and whose id holds `q`."""
        return Call(ActiveUsers, "GET", "users", {"q": q, "k": k})

    @route
    def history(self, user: str, k: int | None = None) -> Call[History]:
        return Call(History, "GET", "users/-/history", {"id": user, "k": k})

    @route
    def forget(self, user: str) -> Call[Erased]:
        """Erases a user and their aliases, for good."""
        return Call(Erased, "DELETE", "users/-", {"id": user})

    @route
    def find_items(
        self,
        q: str = "",
        category: str | None = None,
        k: int | None = None,
        fields: Sequence[str] = (),
    ) -> Call[FoundItems]:
        """Items whose title or id holds every word of `q`."""
        return Call(
            FoundItems, "GET", "items", {"q": q, "category": category, "k": k, "fields": fields}
        )

    @route
    def item(self, item: str) -> Call[Listing]:
        return Call(Listing, "GET", "items/-", {"id": item})

    @route
    def put_items(self, items: Record | Listing | Iterable[Record | Listing]) -> Call[Accepted]:
        """Adds or replaces one item or up to 1,000."""
        return Call(Accepted, "POST", "items", body=_many(items))

    @route
    def patch_items(self, changes: Record | Iterable[Record]) -> Call[Accepted]:
        """Changes only the fields that are given, such as {"item": "mug", "stock": 0}."""
        return Call(Accepted, "PATCH", "items", body=_many(changes))

    @route
    def delete_item(self, item: str) -> Call[Removed]:
        return Call(Removed, "DELETE", "items/-", {"id": item})

    @route
    def placements(self) -> Call[SavedPlacements]:
        return Call(SavedPlacements, "GET", "placements")

    @route
    def placement(self, name: str) -> Call[SavedPlacement]:
        return Call(SavedPlacement, "GET", "placements/-", {"id": name})

    @route
    def put_placement(self, name: str, rules: SitePlacement | Record) -> Call[SavedPlacement]:
        return Call(SavedPlacement, "PUT", "placements/-", {"id": name}, rules)

    @route
    def delete_placement(self, name: str) -> Call[Removed]:
        return Call(Removed, "DELETE", "placements/-", {"id": name})

    @route
    def status(self) -> Call[dict[str, Any]]:
        """What `headrace status --json` prints."""
        return Call(dict[str, Any], "GET", "status")

    @route
    def outcomes(self, days: int | None = None) -> Call[dict[str, Any]]:
        """What each placement has earned, and each experiment's verdict."""
        return Call(dict[str, Any], "GET", "outcomes", {"days": days})


def _many(records: Any) -> list[Any]:
    return [records] if isinstance(records, Mapping | msgspec.Struct) else list(records)
