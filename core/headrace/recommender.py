"""The whole loop in memory, with no servers."""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from typing import Any, Self, SupportsInt, TypedDict, Unpack

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from headrace.data.catalog import Catalog, Listing
from headrace.data.histories import visit
from headrace.data.lists import Entry, Reasons, empty_lists
from headrace.data.query import Query
from headrace.data.weights import type_counts, weight_fault
from headrace.engine import Engine
from headrace.errors import HeadraceError
from headrace.events.cells.values import Invalid, read_id, read_label, shown
from headrace.events.clock import EventClock
from headrace.events.edits import Edit, to_edit
from headrace.events.memory import to_events
from headrace.models import saving
from headrace.placements.built_in import Seen, window_days
from headrace.placements.definition import SitePlacement
from headrace.ranking.many_lists import as_frame, queries_for, query_for
from headrace.settings import Settings
from headrace.settings.events import EventSettings
from headrace.settings.model import ModelSettings
from headrace.store.placements import check_name
from headrace.store.redis.session import pages
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

Id = str | bytes | SupportsInt
"""Text or a whole number, read as in an event: 7, 7.0 and "7" are one id."""
Ids = Id | Iterable[Id]

_USUAL_K = 10
_USERS_A_BATCH = 10_000
_PAST_ANY_PIN = 1000
"""A list of this length holds every pin, so `explain` can say that an item is pinned."""
_SAVED_SETTINGS = {
    name
    for name in EventSettings.model_fields | ModelSettings.model_fields
    if not name.startswith("schema_registry")
}
"""All that a `Recommender` reads. None names a server, a secret or a file."""


class Filters(TypedDict, total=False):
    """The options of any list. Where several values are allowed, a single one needs no list."""

    placement: str
    """The kind of list, such as "next-purchase" or one of your own. The default is "for-you"."""
    filter: str
    """An SQL condition on the catalogue, such as "price < 20"."""
    seen: Seen
    window: float | str
    """The days that "bestsellers" counts, such as 7 or "7d"."""
    categories: Ids
    """An item must be in one of them."""
    attributes: Mapping[str, Any]
    """For every name, an item must have the value, or one of the values."""
    params: Mapping[str, Any]
    """The values that conditions read as `param.NAME`."""
    storefront: str
    exclude: Ids
    candidates: Ids
    """Only these are ranked."""
    scores: Sequence[float]
    """Each candidate's relevance, on any scale. Seen and disliked candidates then stay."""
    personal: float
    """How far taste may move the candidates against their scores, from 0 to 1."""
    per_category: int


class Recommender:
    """The worker's engine, over histories in memory.

    >>> recommender = Recommender()
    >>> clicks = [("ann", "tea"), ("ann", "mug"), ("bo", "soap"), ("cy", "tea")]
    >>> recommender.learn([{"user": user, "item": item} for user, item in clicks])
    >>> recommender.refit()
    >>> [entry.item for entry in recommender.recommend("cy", 10)]
    ['mug', 'soap']
    >>> recommender.update_catalog([{"item": "soap", "category": "bath"}])
    >>> [entry.item for entry in recommender.recommend("cy", categories="bath")]
    ['soap']
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._histories = MemoryHistories()
        self._engine = Engine(self.settings)
        self._catalog = Catalog()
        self._placements: dict[str, SitePlacement] = {}
        self._clock = EventClock()

    def learn(self, events: Any) -> None:
        """Takes a polars or pandas frame, or an iterable of mappings. Lists change at once.

        An event that was learned before changes nothing. If one is bad, none is learned.
        """
        batch = to_events(events, self.settings)
        arrival = time.time_ns() // 1000
        self._clock(batch, arrival)
        histories = self._histories.append(batch, arrival)
        self._engine.learn(self._engine.updates_from(histories, batch.names))

    def update_catalog(self, items: Any = (), removed: Ids = ()) -> None:
        """Takes a polars or pandas frame, or mappings or `Listing`s. Each replaces its whole item.

        A mapping ends a hiding or an embargo only if it says so, and a removal ends neither.
        If one is bad, none is taken. Expiry goes by the time of the newest event.
        """
        if hasattr(items, "iloc"):
            items = items.astype(object).where(items.notna(), None).to_dict("records")
        elif hasattr(items, "to_dicts"):
            items = items.to_dicts()
        elif isinstance(items, Mapping | Listing | str):
            items = [items]
        catalog, seconds, removed = self._catalog, self._clock.now / 1e6, _ids(removed)
        for new in [_described(each) for each in items]:
            old = catalog.get(new.item)
            catalog.update([new.in_place_of(old, seconds) if isinstance(new, Edit) else new])
        for old in filter(None, map(catalog.get, removed)):
            rest = old.after_removal(seconds)
            catalog.update([rest] if rest else [], [] if rest else [old.item])
        self._engine.use_catalog(self._catalog)

    def set_placement(self, name: str, placement: Mapping[str, Any] | None) -> None:
        """Adds or replaces a placement of your own, as the API takes it. None removes it."""
        placements = {other: own for other, own in self._placements.items() if other != name}
        if placement is not None:
            check_name(name)
            try:
                placements[name] = msgspec.convert(placement, SitePlacement)
            except msgspec.ValidationError as error:
                raise HeadraceError(f"the placement {name!r} is wrong: {error}") from None
        self._engine.check_placements(placements, placements.keys() & {name})
        self._placements = placements

    def refit(self) -> None:
        """Does the nightly job on everything learned so far. Warns if little of it weighs."""
        histories, names = self._histories.everything()
        if fault := weight_fault(type_counts(histories.kind, names), self.settings):
            warnings.warn(fault, stacklevel=2)
        self._engine = fit(histories, names, self.settings, self._catalog)

    def recommend(self, user: Id, k: int | None = None, **filters: Unpack[Filters]) -> list[Entry]:
        """The user's best `k` items, best first. An unknown user gets trending items.

        `k` is 10 by default, and a search with `scores` gives all of its candidates.
        """
        user = _id(user, "user")
        histories, query = self._histories.read([user]), self._resolved(k, filters, user)
        return self._engine.recommend(histories, query, self._clock.now).entries(0)

    def recommend_many(
        self, users: Ids | None = None, k: int | None = None, **filters: Unpack[Filters]
    ) -> pl.DataFrame:
        """The lists of `users`, or of everyone, as a frame of user, rank, item and score."""
        everyone = self._histories.users() if users is None else _ids(users, "user")
        query, now = self._checked(k, filters), self._clock.now
        frames = [as_frame([], empty_lists(0, 1, []))]
        for batch in pages(list(dict.fromkeys(everyone)), _USERS_A_BATCH):
            histories = self._histories.read(batch)
            queries = queries_for(query, batch, self._placements)
            frames.append(as_frame(batch, self._engine.recommend(histories, queries, now)))
        return pl.concat(frames)

    def recommend_after(
        self, items: Ids, k: int | None = None, **filters: Unpack[Filters]
    ) -> list[Entry]:
        """For someone who has just met `items`, such as a cart's. Nothing is stored."""
        query, now = self._resolved(k, filters), self._clock.now
        return self._engine.recommend(visit(_ids(items), now), query, now).entries(0)

    def similar(self, item: Id, k: int = 10, **filters: Unpack[Filters]) -> list[Entry]:
        """The `k` items most like one."""
        query = self._resolved(k, filters)
        return self._engine.similar(_id(item), query, self._clock.now).entries(0)

    def predict(self, user: Id, items: Ids) -> list[float]:
        """The rating that the user would give each item, in order and within the scale.

        It needs a refit that had ratings. An unknown user gets each item's usual rating.
        """
        return self._engine.predict(self._histories.read([_id(user, "user")]), 0, _ids(items))

    def explain(self, user: Id, item: Id, **filters: Unpack[Filters]) -> Reasons:
        """Why the item has its score for the user. Empty if it is unknown, or one they have met."""
        user = _id(user, "user")
        histories, query = (
            self._histories.read([user]),
            self._resolved(_PAST_ANY_PIN, filters, user),
        )
        return self._engine.explain(histories, 0, [_id(item)], self._clock.now, query)[0]

    def save(self, file: saving.File) -> None:
        """To a path, which is replaced in one step, or a binary stream. It holds every history."""
        # In order of change, by which a refit gives rows to items that have no events.
        listings = filter(None, map(self._catalog.get, self._catalog.changed_since(0)))
        packed = {
            "histories": self._histories.pack(),
            "catalog": msgspec.msgpack.encode(list(listings), enc_hook=np.generic.item),
            "placements": msgspec.msgpack.encode(self._placements),
        }
        arrays = {name: np.frombuffer(content, np.uint8) for name, content in packed.items()}
        arrays |= {"now": np.array(self._clock.now), **self._engine.state()}
        settings = self.settings.model_dump(mode="json", include=_SAVED_SETTINGS)
        saving.write(file, "Recommender", settings, arrays)

    @classmethod
    def load(cls, file: saving.File) -> Self:
        """From a path or a binary stream. Nothing in it is run as code."""
        with saving.reading(file, "Recommender") as (settings, arrays):
            loaded = cls(Settings(**settings))
            loaded._histories = MemoryHistories.unpack(arrays.pop("histories").tobytes())
            listings = msgspec.msgpack.decode(arrays.pop("catalog").data)
            loaded._placements = msgspec.msgpack.decode(
                arrays.pop("placements").data, type=dict[str, SitePlacement]
            )
            loaded._clock.now = int(arrays.pop("now"))
            loaded._engine = Engine.from_state(arrays, loaded.settings)
            loaded.update_catalog([Listing(**_with_tuples(fields)) for fields in listings])
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """For `pickle` and `copy`."""
        self.save(saved := BytesIO())
        saved.seek(0)
        return self.load, (saved,)

    def _checked(self, k: int | None, filters: Filters) -> Query:
        self._engine.check(query := _query(k, filters))
        return query

    def _resolved(self, k: int | None, filters: Filters, user: str | None = None) -> Query:
        return query_for(self._checked(k, filters), user, self._placements)


def _with_tuples(saved: Any) -> Any:
    """A listing is decoded with no types, so that a caller's whole numbers stay whole."""
    if isinstance(saved, dict):
        return {name: _with_tuples(value) for name, value in saved.items()}
    return tuple(saved) if isinstance(saved, list) else saved


def _described(item: Any) -> Listing | Edit:
    if not isinstance(item, Listing | Mapping):
        example = "{'item': 'i1', 'title': 'Tea'}"
        raise HeadraceError(f"an item is a mapping such as {example}, not {type(item).__name__}")
    return replace(item, item=_id(item.item)) if isinstance(item, Listing) else to_edit(item)


def _id(content: Any, role: str = "item") -> str:
    if _is_many(content):
        raise HeadraceError(f"{role} {shown(content)} is a collection; give one id")
    try:
        return read_id(content)
    except Invalid as error:
        raise HeadraceError(f"{role} {shown(content)} {error}") from None


def _ids(content: Any, role: str = "item") -> tuple[str, ...]:
    return tuple(_id(each, role) for each in (content if _is_many(content) else [content]))


def _labels(content: Any) -> tuple[str, ...]:
    return tuple(map(read_label, content if _is_many(content) else [content]))


def _pairs(values: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple((name, text) for name, own in values.items() for text in _labels(own))


def _is_many(content: Any) -> bool:
    return not isinstance(content, str | bytes) and np.iterable(content)


def _query(k: int | None, filters: Filters) -> Query:
    if not filters:
        return Query(_USUAL_K if k is None else k)
    if unknown := filters.keys() - Filters.__annotations__.keys():
        known = ", ".join(Filters.__annotations__)
        raise HeadraceError(f"there is no filter named {min(unknown)}; use {known}")
    given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    relevance = tuple(map(float, given.get("scores", ())))
    return Query(
        (len(relevance) or _USUAL_K) if k is None else k,
        placement=given.get("placement", "for-you"),
        filters=(str(given["filter"]),) if given.get("filter") else (),
        seen=given.get("seen"),
        window=window_days(given["window"]) if "window" in given else None,
        categories=_labels(given.get("categories", ())),
        attributes=_pairs(given.get("attributes", {})),
        params=_pairs({k: own for k, own in given.get("params", {}).items() if own is not None}),
        storefront=_id(given["storefront"], "storefront") if given.get("storefront") else "",
        relevance=relevance,
        personal=given.get("personal"),
        exclude=_ids(given.get("exclude", ())),
        candidates=_ids(given["candidates"]) if "candidates" in given else None,
        per_category=given.get("per_category"),
    )
