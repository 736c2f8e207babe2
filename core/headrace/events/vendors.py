"""From a vendor's record to a flat one for each of its events."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from headrace.arrays import ODD
from headrace.events.batch import ANONYMOUS, ParseResult, RowError, RowErrors
from headrace.events.cells.times import as_moment
from headrace.events.cells.values import LINK, MAX_PRODUCTS, Invalid, is_absent, read_id, shown
from headrace.events.columns import assemble, own_types
from headrace.events.export import is_exported
from headrace.events.fields import FIELDS, NameIndex, advice, chosen_fields, is_guess, nested
from headrace.events.identity import UNSET, repeats
from headrace.events.presets import PRESETS, preset_advice
from headrace.events.presets.base import Record, checked_size, first_field
from headrace.events.reader import FieldColumn
from headrace.settings.event_types import STANDARD_TYPES, event_type, plain, usual_name
from headrace.settings.events import EventSettings

Flat = dict[str, Any]
"""An event's standard fields, and as `line` its place among the products that came with it."""

_DETAILS = ("list", "order", "price", "currency", "storefront", "progress")
_VENDORS_TIME = re.compile(r".*tstamp|(original|event)?timestamp|(sent|received|loaded)at|uuidts")


class Flattener:
    """A field that the settings name replaces the preset's: in the product, else in the record."""

    def __init__(self, settings: EventSettings) -> None:
        self.preset, self._name = PRESETS[settings.preset], settings.preset
        self._settings = settings
        self._chosen = dict(zip(FIELDS, chosen_fields(settings), strict=True))
        self._chosen["rating"] = self._chosen["value"]
        self._forget = settings.forget_event and event_type(settings.forget_event)
        self._identify = settings.identify_event and event_type(settings.identify_event)
        self._own_types = own_types(settings) | {self._forget}
        # Fields that the vendor lacks and no setting names are not looked for, which saves time.
        named = {field for field, name in self._chosen.items() if name}
        known = named | self.preset.fields.keys() - {"order"}
        self._of_product = [field for field in _DETAILS if field in known]
        self._of_order = [field for field in ("order", "currency") if self._chosen[field] is None]
        self._plain = cache(plain)  # A batch has many events and few types.

    def kind(self, name: str) -> str | None:
        """The type that a vendor's item event is stored under."""
        own = event_type(name)
        return own if own in self._own_types else self.preset.types.get(self._plain(name))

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
        if is_absent(checked_size(name, "event")):
            found = advice("event", action, vendors=False)
            raise Invalid(f"no event type of {self.preset.vendor}'s {found}")
        if not isinstance(name, str):
            raise Invalid(f"event {shown(name)} is not text")
        return name

    def _links(self, action: Record) -> list[Flat]:
        """The link from an alias to its user. A visitor who has not logged in has none."""
        link = {field: self._field(field, action) for field in ("user", "timestamp", "id")}
        alias = self._field("alias", action)
        return [] if alias in (None, link["user"]) else [link | {"event": LINK, "item": alias}]

    def _events(self, action: Record, name: str) -> list[Flat]:
        kind = self.kind(name)
        if not (kind or self.preset.other_type):
            return []
        read = self._field
        shared = {
            "event": kind or self.preset.other_type,
            "meaning": self.meaning(name),
            "user": read("user", action),
            "timestamp": read("timestamp", action),
            "id": read("id", action),
        }
        if kind and kind == self._forget:
            return [shared]
        value = "rating" if kind == "rating" else "value"
        order: Record = {}
        if kind in ("purchase", "refund"):
            with suppress(Invalid):
                order = self.preset.order_of(action)
        events = []
        for line, product in enumerate(self.preset.products(action)[: MAX_PRODUCTS + 1]):
            event = {**shared, "line": line, "item": read("item", product, action)}
            event["value"] = read(value, product, action)
            for field in self._of_product:
                event[field] = read(field, product, action)
            for field in self._of_order if order else ():
                if event.get(field) is None:
                    event[field] = read(field, order)
            events.append(event)
        if kind and (kind in STANDARD_TYPES or kind in self._own_types):
            return events
        # The refund of a whole order, for one, need name no product.
        return [event for event in events if event["item"] is not None]

    def _field(self, field: str, record: Record, outer: Record | None = None) -> Any:
        if (name := self._chosen[field]) is None:
            try:
                return first_field(record, self.preset.fields.get(field, ()))
            except Invalid:
                if is_guess(field, self._settings):
                    return None
                raise
        for place in (record, outer) if name else ():
            if place and not is_absent(content := checked_size(nested(place, name), name)):
                return content
        return None


_COLUMNS = (*FIELDS, "fingerprint", "meaning")


def read_vendor_records(
    records: Sequence[Record],
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
    users: Sequence[Any] | None = None,
) -> ParseResult:
    """A record with a bad product counts as refused, but its other products are still read."""
    flattener = Flattener(settings)
    flat: list[Flat] = []
    origins: list[int] = []
    errors: RowErrors = {}
    for row, record in enumerate(records):
        if "fingerprint" in record and is_exported(record):
            flat.append({**record, "timestamp": as_moment(record.get("timestamp")), "line": 0})
            origins.append(row)
            continue
        try:
            found = flattener.flatten(record)
        except Invalid as error:
            errors[row] = RowError(str(error))
            with suppress(Invalid):
                user = read_id(users[row] if users else flattener.user(record))
                errors[row] = RowError(str(error), user=user or None)
            continue
        if isinstance(found, str):
            errors[row] = RowError(found[:200], skipped=True)
            continue
        flat += [event | {"user": users[row]} for event in found] if users else found
        origins += [row] * len(found)
    given = set().union(*flat)
    cells = {field: [event.get(field) for event in flat] for field in _COLUMNS if field in given}
    columns = {
        field: FieldColumn(column)
        for field, column in cells.items()
        if any(cell is not None for cell in column)
    }
    times = record_times_ms and [record_times_ms[row] for row in origins]
    events, flat_errors, kept, dropped = assemble(
        columns, len(flat), _in_vendors_zone(settings), times
    )
    if any(lines := [flat[at].get("line", 0) for at in kept.tolist()]):
        # Two lines of one order may hold one product, as in two sizes. Each repeat adds one.
        keys = events.fingerprint + (kept - lines).astype(np.uint64) * ODD
        events.fingerprint[:] += repeats(keys) * (events.fingerprint != UNSET)
    for at, row_error in flat_errors.items():
        # Trackers leave out the ids of a visitor who has not consented.
        if row_error.missing == "user" and (row_error.skipped or not settings.user_field):
            row_error = row_error._replace(reason=ANONYMOUS, skipped=True)
        elif field := row_error.missing:
            chosen = getattr(settings, f"{field}_field")
            names = ", ".join([chosen] if chosen else flattener.preset.fields[field])
            reason = f"a {flat[at].get('event')} event has no {field} (looked for: {names})"
            row_error = row_error._replace(reason=reason, skipped=False)
        errors.setdefault(origins[at], row_error)
    return ParseResult(events, errors, np.array(origins, np.int64)[kept], dropped)


def _in_vendors_zone(settings: EventSettings) -> EventSettings:
    """A vendor's times are UTC even where they do not say so. `time_zone` is for a site's own."""
    name = settings.timestamp_field
    if settings.time_zone == "UTC" or (name and not _VENDORS_TIME.fullmatch(plain(name))):
        return settings
    return settings.model_copy(update={"time_zone": "UTC"})


def preset_columns(columns: Iterable[Any], settings: EventSettings) -> dict[Any, str]:
    """Each column that matters, with the vendor's spelling of it: warehouses change the case."""
    preset = PRESETS[settings.preset]
    chosen = [name for name in chosen_fields(settings) if name]
    names = [*chain(*preset.fields.values()), *preset.columns]
    prefixes = tuple(name for name in names if name.endswith("_"))
    names += chosen + [name.partition(".")[0] for name in chosen]
    index = NameIndex(name for name in names if name not in prefixes)
    found = {}
    for column in columns:
        if spellings := index.like(text := str(column)):
            found[column] = text if text in spellings else spellings[0]
        elif text.lower().startswith(prefixes) and "." not in text:
            found[column] = text.lower()
    return found
