"""From a vendor's record to a flat one for each of its events."""

from typing import Any

from headrace.events.fields import ROLES, advice, chosen_fields, nested
from headrace.events.presets import PRESETS, preset_advice
from headrace.events.presets.preset import Record, first, small
from headrace.events.standard_types import usual_name
from headrace.events.types import own_types
from headrace.events.values import (
    LINK,
    MAX_PRODUCTS,
    STANDARD_TYPES,
    Invalid,
    event_type,
    is_absent,
    plain,
    shown,
)
from headrace.settings.events import EventSettings

Flat = dict[str, Any]
"""An event's fields by role, and as `line` its place among the products that came with it."""

_TYPES_REMEMBERED = 1000


class Flattener:
    """A field that the settings name replaces the preset's: in the product, else in the record."""

    def __init__(self, settings: EventSettings) -> None:
        self.preset, self._name = PRESETS[settings.preset], settings.preset
        self._chosen = dict(zip(ROLES, chosen_fields(settings), strict=True))
        self._forget = settings.forget_event and event_type(settings.forget_event)
        self._identify = settings.identify_event and event_type(settings.identify_event)
        self._own_types = own_types(settings) | {self._forget}
        self._kinds: dict[str, str | None] = {}

    def kind(self, name: str) -> str | None:
        """The type that a vendor's item event is stored under."""
        if name not in self._kinds:
            if len(self._kinds) > _TYPES_REMEMBERED:
                self._kinds.clear()
            own = event_type(name)
            self._kinds[name] = (
                own if own in self._own_types else self.preset.types.get(plain(name))
            )
        return self._kinds[name]

    def meaning(self, name: str) -> str | None:
        """The usual name of a type that the preset would take for a plain click."""
        return usual_name(name) if self.preset.other_type and not self.kind(name) else None

    def flatten(self, record: Record) -> list[Flat] | str:
        """The record's events or, if it has none, the type that it is skipped for."""
        if other := preset_advice(frozenset(record), self._name):
            raise Invalid(other)
        events: list[Flat] = []
        for action in self.preset.actions(record):
            name = self._type_of(action)
            events += self._events(action, name)
            if self._identify and event_type(name) == self._identify:
                events += self._links(action)
            if len(events) > MAX_PRODUCTS:
                raise Invalid(f"the record has more than {MAX_PRODUCTS:,} products")
        return events or name

    def user(self, record: Record) -> Any:
        return self._field("user", record)

    def _type_of(self, action: Record) -> str:
        chosen = self._chosen["event"]
        name = nested(action, chosen) if chosen else self.preset.type_of(action)
        if is_absent(small(name, "event")):
            found = advice("event", action, vendors=False)
            raise Invalid(f"no event type of {self.preset.vendor}'s {found}")
        if not isinstance(name, str):
            raise Invalid(f"event {shown(name)} is not text")
        return name

    def _links(self, action: Record) -> list[Flat]:
        """A visitor who has not logged in has only the one id."""
        link = {role: self._field(role, action) for role in ("user", "timestamp", "id")}
        alias = self._field("alias", action)
        return [] if alias in (None, link["user"]) else [link | {"event": LINK, "item": alias}]

    def _events(self, action: Record, name: str) -> list[Flat]:
        kind = self.kind(name)
        if not (kind or self.preset.other_type):
            return []
        field = self._field
        shared = {
            "event": kind or self.preset.other_type,
            "meaning": self.meaning(name),
            "user": field("user", action),
            "timestamp": field("timestamp", action),
            "id": field("id", action),
        }
        if kind and kind == self._forget:
            return [shared]
        events = [
            {
                **shared,
                "line": line,
                "item": field("item", product, action),
                "value": field("value", product, action),
                "list": field("list", product, action),
            }
            for line, product in enumerate(self.preset.products(action)[: MAX_PRODUCTS + 1])
        ]
        if kind and (kind in STANDARD_TYPES or kind in self._own_types):
            return events
        # The refund of a whole order, for one, need name no product.
        return [event for event in events if event["item"] is not None]

    def _field(self, role: str, record: Record, outer: Record | None = None) -> Any:
        if (name := self._chosen[role]) is None:
            return first(record, self.preset.fields.get(role, ()))
        for place in (record, outer) if name else ():
            if place and not is_absent(content := small(nested(place, name), name)):
                return content
        return None
