"""What events teach: the item, a damped weight and the items before it. No user ids."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from headrace.arrays import ODD, Array, Bools, Floats, Ints, Keys, Longs
from headrace.data.damping import (
    Contacts,
    activity_share,
    damping,
    is_newcomer,
    is_overused,
    occurrences,
)
from headrace.data.histories import DAY, RECENT, VISIT_GAP, Histories
from headrace.data.weights import weighed
from headrace.kernels.jit import in_parallel, no_alloc
from headrace.kernels.simd import pointer
from headrace.settings.model import ModelSettings

EARLIER = 32
"""How many earlier ratings an update carries. They stand in for the user's vector, which would
mean nothing to the next generation."""


class RatingUpdates(NamedTuple):
    """A row per rating. Items are keys, or an engine's rows once it has looked them up."""

    item: Array
    context: Array
    """(updates, EARLIER): other items that the user has rated, newest first, then zeros."""
    given: Floats
    """Their ratings."""
    known: Ints
    """How many of them there are."""
    rating: Floats
    weight: Floats
    time: Longs

    def part(self, rows: slice | Longs | Bools) -> "RatingUpdates":
        return RatingUpdates._make([column[rows] for column in self])


def blank_ratings(count: int) -> RatingUpdates:
    return RatingUpdates(
        np.zeros(count, np.uint64),
        np.zeros((count, EARLIER), np.uint64),
        np.zeros((count, EARLIER), np.float32),
        np.zeros(count, np.int32),
        np.zeros(count, np.float32),
        np.zeros(count, np.float32),
        np.zeros(count, np.int64),
    )


def build_rating_updates(events: Longs, contacts: Contacts, ratings: Floats) -> RatingUpdates:
    """As `build_updates`, for the ratings that no later one has replaced."""
    out = blank_ratings(len(events))
    _draw(events, contacts, ratings, out)
    return out


@no_alloc
def _draw(events: Longs, contacts: Contacts, ratings: Floats, out: RatingUpdates) -> None:
    offsets, item, time = contacts.offsets, contacts.item, contacts.time
    for update, event in enumerate(events):
        user = np.searchsorted(offsets, event, "right") - 1
        start, found = offsets[user], 0
        out.item[update], out.time[update] = item[event], time[event]
        out.rating[update] = ratings[event]
        out.weight[update], _ = damping(contacts, user, event)
        for earlier in range(event - 1, max(start, event - RECENT) - 1, -1):
            if not np.isnan(ratings[earlier]):
                out.context[update, found] = item[earlier]
                out.given[update, found] = ratings[earlier]
                found += 1
                if found == EARLIER:
                    break
        out.known[update] = found


CONTEXT = 20
"""How many earlier items an update carries."""


class UpdateColumns(NamedTuple):
    """A row per update. Items are keys, or an engine's rows once it has looked them up."""

    item: Array
    context: Array
    """(updates, CONTEXT): the user's distinct earlier items, newest first, then zeros."""
    weight: Floats
    time: Longs
    in_visit: Ints
    """How many items of the context belong to the event's own visit."""
    first: Bools
    """Whether it is its user's first contact with the item, and so counts one more person."""
    newcomer: Bools
    """Whether its user has no past, and so may be one of many ids that one sender made up."""
    bought: Floats
    """For a purchase, 1 or a hyperactive user's share. Otherwise 0, as are the columns below."""
    order: Keys
    """The same for all of an order's purchases, but that the first one's lowest bit is set."""
    repeats: Ints
    """How often the user had bought the item before."""
    gap: Floats
    """The days since they last did."""
    price: Floats
    storefront: Array
    """For any event, the key of its storefront, or 0."""

    def part(self, rows: slice | Bools) -> "UpdateColumns":
        return UpdateColumns._make([column[rows] for column in self])


class Purged(NamedTuple):
    """A row for each first contact and each purchase that a purge removed."""

    item: Array
    time: Longs
    first: Bools
    bought: Bools
    newcomer: Bools


def blank_purged(count: int) -> Purged:
    return Purged._make(np.zeros(count, kind) for kind in (np.uint64, np.int64, bool, bool, bool))


Table = TypeVar("Table", UpdateColumns, RatingUpdates)


def blank_columns(count: int) -> UpdateColumns:
    return UpdateColumns(
        np.zeros(count, np.uint64),
        np.zeros((count, CONTEXT), np.uint64),
        np.zeros(count, np.float32),
        np.zeros(count, np.int64),
        np.zeros(count, np.int32),
        np.zeros(count, np.bool_),
        np.zeros(count, np.bool_),
        np.zeros(count, np.float32),
        np.zeros(count, np.uint64),
        np.zeros(count, np.int32),
        np.zeros(count, np.float32),
        np.zeros(count, np.float32),
        np.zeros(count, np.uint32),
    )


@dataclass(frozen=True, slots=True)
class Updates:
    """An update per event that counts, in time order."""

    columns: UpdateColumns
    names: dict[int, str]
    ratings: RatingUpdates | None = None
    """What the ratings among the events teach besides, low ones too."""
    purged: Purged | None = None
    sold: dict[int, int] = field(default_factory=dict)
    """By key, the purchases of each variant. The tables name only its product."""

    @classmethod
    def of(cls, histories: Histories, names: dict[int, str], settings: ModelSettings) -> Self:
        """What the fresh events of `histories` teach."""
        weights, ratings, _ = weighed(histories, settings)
        events = in_time_order(histories, np.flatnonzero(histories.fresh & (weights > 0)))
        contacts = Contacts.of(histories, ~histories.fresh, settings)
        columns = build_updates(events, contacts, weights)
        if len(ratings) and len(rated := np.flatnonzero(histories.fresh & ~np.isnan(ratings))):
            rated = in_time_order(histories, rated)
            return cls(columns, names, build_rating_updates(rated, contacts, ratings))
        return cls(columns, names)

    def __len__(self) -> int:
        return len(self.columns.item) + (len(self.ratings.item) if self.ratings else 0)

    def pack(self) -> bytes:
        """A map of the items' names and of the tables that there are."""
        keys = {*self.columns.item.tolist(), *(self.ratings.item.tolist() if self.ratings else ())}
        tables = {name: _packed(table) for name in _BLANKS if (table := getattr(self, name))}
        names = {key: self.names[key] for key in keys}
        return msgspec.msgpack.encode({"names": names, "sold": self.sold, **tables})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        entry = msgspec.msgpack.decode(data)
        entry = entry if isinstance(entry, dict) else _from_list(*entry)
        tables = {name: _unpacked(name, *entry.pop(name)) for name in _BLANKS if name in entry}
        return cls(**tables, **entry)


_BLANKS = {"columns": blank_columns, "ratings": blank_ratings, "purged": blank_purged}


def _packed(table: Any) -> tuple[int, dict[str, memoryview]]:
    """Its length, and its columns by name. A column of zeros is left out."""
    columns = table._asdict().items()
    return len(table.item), {name: column.data for name, column in columns if column.any()}


def _unpacked(name: str, length: int, columns: dict[str, bytes]) -> Any:
    table = _BLANKS[name](length)
    for column_name, content in columns.items():
        column = getattr(table, column_name).ravel()
        column[:] = np.frombuffer(content, column.dtype)
    return table


def _from_list(length: int, names: dict[Any, Any], *rest: Any) -> dict[str, Any]:
    """Up to 0.2.0 an entry was a list: five columns, then the ratings if there were any. The other
    columns and a purge were in the map of names, under text keys."""
    fields = UpdateColumns._fields
    columns = {"first": b"\1" * length, **dict(zip(fields[:5], rest, strict=False))}
    columns |= {each: names.pop(each) for each in fields if each in names}
    entry = {"names": names, "columns": (length, columns)}
    if rated := rest[5:]:
        entry["ratings"] = rated[0], dict(zip(RatingUpdates._fields, rated[1:], strict=True))
    if purged := names.pop("purged", None):
        entry["purged"] = len(purged[-1]), dict(zip(Purged._fields, purged, strict=False))
    return entry


def in_time_order(histories: Histories, events: Longs) -> Longs:
    return events[np.argsort(histories.time[events], kind="stable")]


def build_updates(events: Longs, contacts: Contacts, weights: Floats) -> UpdateColumns:
    """What the given rows of the histories teach, each from the rows before it."""
    columns = blank_columns(len(events))
    if len(contacts.storefront):
        columns.storefront[:] = contacts.storefront[events]

    def draw(first: int, last: int) -> None:
        met, out = np.empty(2 * CONTEXT + 1, np.uint64), columns.part(slice(first, last))
        _draw_updates(events[first:last], contacts, weights, met, out)

    in_parallel(draw, len(events), 10_000)
    return columns


@no_alloc
def _draw_updates(
    events: Longs, contacts: Contacts, weights: Floats, met: Keys, out: UpdateColumns
) -> None:
    offsets, item, time = contacts.offsets, contacts.item, contacts.time
    for update, event in enumerate(events):
        user = np.searchsorted(offsets, event, "right") - 1
        start = offsets[user]
        out.item[update], out.time[update] = item[event], time[event]
        share, out.first[update] = damping(contacts, user, event)
        out.weight[update] = weights[event] * share
        out.newcomer[update] = is_newcomer(contacts, user, event)
        if len(contacts.order) and contacts.order[event] >= 0:
            _describe_purchase(contacts, user, event, out, update)
        # A repeat counts at its newest place, and a dislike takes the item back.
        met[0], met_count, found, same_visit = item[event], 1, 0, True
        looked_at, window = 0, max(start, event - RECENT)
        for earlier in range(event - 1, window - 1, -1):
            same_visit &= time[earlier + 1] - time[earlier] <= VISIT_GAP
            looked_at += weights[earlier] != 0
            if looked_at > 2 * CONTEXT:
                break
            if weights[earlier] == 0 or occurrences(pointer(met, 0), met_count, item[earlier]):
                continue
            met[met_count] = item[earlier]
            met_count += 1
            if weights[earlier] > 0 and not is_overused(contacts, earlier, window):
                out.context[update, found] = item[earlier]
                out.in_visit[update] += same_visit
                found += 1
                if found == CONTEXT:
                    break


@no_alloc
def _describe_purchase(
    contacts: Contacts, user: int, event: int, out: UpdateColumns, update: int
) -> None:
    """A second line of the same item in one order is no further purchase."""
    item, time, orders, start = contacts.item, contacts.time, contacts.order, contacts.offsets[user]
    first, repeats, gap = orders[event], 0, np.inf
    stop = min(max(contacts.learned_until[user], event), event + RECENT)
    for other in range(max(start, event - RECENT), stop):
        if item[other] != item[event] or orders[other] < 0 or other == event:
            continue
        if other < event or contacts.learned[other]:
            if orders[other] == first:
                return
            repeats, gap = repeats + 1, min(gap, abs(time[event] - time[other]) / DAY)
    before = max(first - 1, start)
    key = (
        (item[before] + np.uint64(time[before])) * ODD + item[first] + np.uint64(time[first])
    ) * ODD
    out.order[update] = key >> np.uint64(8) << np.uint64(1) | np.uint64(first == event)
    out.bought[update] = activity_share(contacts, user, event)
    out.repeats[update], out.gap[update] = repeats, gap if repeats else 0
    if len(contacts.price) and contacts.price[event] > 0:
        out.price[update] = contacts.price[event]
