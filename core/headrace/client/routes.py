"""Every route as a method. docs/guide/api.md says what each does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from headrace.answers import (
    Accepted,
    ActiveUsers,
    Ended,
    Ending,
    Erased,
    FoundItems,
    History,
    ItemList,
    ItemLists,
    Lifted,
    Link,
    Predictions,
    Removed,
    SavedPlacement,
    SavedPlacements,
    UserData,
    Variants,
)
from headrace.client.calls import Call, route, route_taking
from headrace.client.requests import (
    BatchRequest,
    CursorOptions,
    ItemQuery,
    ToRank,
    ToRate,
    UserSearch,
    Visit,
)
from headrace.data.catalog import Listing
from headrace.placements.definition import SitePlacement

Record = Mapping[str, Any]


class _ForUser(CursorOptions, frozen=True):
    user: str


class _ForItem(CursorOptions, frozen=True):
    item: str


class Routes:
    recommend = route_taking(_ForUser, ItemList, "GET", "users/-/recommendations", id_field="user")
    similar = route_taking(_ForItem, ItemList, "GET", "items/-/similar", id_field="item")
    trending = route_taking(CursorOptions, ItemList, "GET", "trending")
    for_items = route_taking(Visit, ItemList, "POST", "recommendations")
    rank = route_taking(ToRank, ItemList, "POST", "rank")
    batch = route_taking(BatchRequest, ItemLists, "POST", "batch")
    predict = route_taking(ToRate, Predictions, "POST", "predict")
    link = route_taking(Link, Link, "POST", "aliases")
    active_users = route_taking(UserSearch, ActiveUsers, "GET", "users")
    find_items = route_taking(ItemQuery, FoundItems, "GET", "items")

    @route
    def page(
        self, placements: Sequence[str | Record], user: str | None = None, items: Sequence[str] = ()
    ) -> Call[ItemLists]:
        """Several lists, with no item twice. Each is a placement's name, or a list's options."""
        slots = [{"placement": each} if isinstance(each, str) else each for each in placements]
        body = {"placements": slots, "user": user, "items": items}
        return Call(ItemLists, "POST", "page", body=body)

    @route
    def send(self, events: Record | Iterable[Record]) -> Call[Accepted]:
        """One event or up to 1,000: all are taken, or none."""
        return Call(Accepted, "POST", "events", body=_many(events))

    @route
    def history(self, user: str, k: int | None = None, cursor: str | None = None) -> Call[History]:
        return Call(History, "GET", "users/-/history", {"id": user, "k": k, "cursor": cursor})

    @route
    def export(self, user: str, k: int | None = None, cursor: str | None = None) -> Call[UserData]:
        return Call(UserData, "GET", "users/-/export", {"id": user, "k": k, "cursor": cursor})

    @route
    def forget(self, user: str, for_good: bool = False) -> Call[Erased]:
        """Erases a user and their aliases. `for_good` keeps their later events out until `lift`."""
        return Call(Erased, "DELETE", "users/-", {"id": user, "for_good": for_good or None})

    @route
    def lift(self, user: str) -> Call[Lifted]:
        return Call(Lifted, "POST", "users/-/lift", {"id": user})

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
    def variants(self, item: str) -> Call[Variants]:
        return Call(Variants, "GET", "items/-/variants", {"id": item})

    @route
    def recall(self, item: str) -> Call[Variants]:
        """Takes the item and all its variants out of every list, whatever later feeds say."""
        return Call(Variants, "PUT", "items/-/recall", {"id": item})

    @route
    def lift_recall(self, item: str) -> Call[Variants]:
        return Call(Variants, "DELETE", "items/-/recall", {"id": item})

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
    def end_experiment(self, name: str, keep: str, number: int | None = None) -> Call[Ended]:
        """Gives all of a placement's users the rules of `keep`: a variant, or `name` itself."""
        return Call(Ended, "POST", "placements/-/end", {"id": name}, Ending(keep, number))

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
