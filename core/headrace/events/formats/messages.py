"""Events from the records of a topic."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.events.batch import Events, ParseResult, RejectedRow, RowError, RowErrors
from headrace.events.cells.values import MAX_RECORD_BYTES, Invalid, read_id
from headrace.events.columns import record_micros
from headrace.events.formats.parsing import parse_records
from headrace.events.formats.registry.frames import is_framed, is_glue, parse_message
from headrace.events.presets.base import Record
from headrace.events.records import read_records
from headrace.settings.events import EventSettings

Payloads = Sequence[bytes | None]


class Decoder:
    """Reads JSON, msgpack, Snowplow's TSV and Confluent's wire format, in any mix.

    It raises `Outage` if it needs the schema registry and gets no answer.
    """

    def __init__(self, settings: EventSettings) -> None:
        self._settings = settings
        self._parse = self._parse_item = parse_message
        if url := settings.schema_registry_url:
            # Imported here: most topics need neither Avro nor HTTP.
            from headrace.events.formats.registry.client import Registry
            from headrace.events.formats.registry.schemas import Schemas

            registry = Registry(url, settings)
            events, items = Schemas(registry), Schemas(registry, keep_zeros=True)
            self._parse = partial(parse_message, registered=events.read)
            self._parse_item = partial(parse_message, registered=items.read)

    def decode(
        self, payloads: Payloads, record_times_ms: Sequence[int], keys: Payloads | None = None
    ) -> tuple[Events, list[RejectedRow]]:
        """The events, in order, and a refusal for each bad payload. A skipped one is in neither."""
        reading = self.read(payloads, record_times_ms, keys)
        return reading.accepted.split(), list(reading.refusals(payloads.__getitem__))

    def read(
        self, payloads: Payloads, record_times_ms: Sequence[int], keys: Payloads | None = None
    ) -> ParseResult:
        records, unparsed = parse_records(payloads, self._parse)
        users: list[str | None] | None = None
        bad_keys = RowErrors()
        if self._settings.user_from_key:
            users = []
            for row, key in enumerate(keys or [None] * len(payloads)):
                try:
                    users.append(self.key_id(key))
                except Invalid as error:
                    users.append(None)
                    bad_keys[row] = RowError(f"the record's key is the user, and {error}")
        events, errors, rows, dropped = read_records(
            records, self._settings, record_times_ms, users
        )
        errors |= {row: bad_keys[row] for row in bad_keys if row in errors and errors[row].missing}
        for row, row_error in unparsed.items():
            errors[row] = row_error._replace(user=errors[row].user)
        return ParseResult(
            replace(events, sent=record_micros(record_times_ms)[rows]), errors, rows, dropped
        )

    def parse(self, payloads: Payloads) -> tuple[list[Record], RowErrors]:
        """The fields of a catalogue's records."""
        return parse_records(payloads, self._parse_item)

    def key_id(self, key: bytes | None) -> str:
        """The id in a record's key. Raises `Invalid`."""
        user: Any = key
        if key and len(key) > MAX_RECORD_BYTES:
            raise Invalid("it is too long")
        if key and is_framed(key) and self._settings.schema_registry_url:
            user = self._parse(key)
            if isinstance(user, dict) and len(user) == 1:
                (user,) = user.values()
        elif key and (b"\0" in key or is_framed(key) or is_glue(key)):
            raise Invalid("it is binary; a key is UTF-8 text, or needs schema_registry_url")
        try:
            name = read_id(user)
        except Invalid as error:
            raise Invalid(f"it {error}") from None
        if not name:
            raise Invalid("it has none")
        return name
