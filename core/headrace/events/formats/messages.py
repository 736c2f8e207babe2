"""Events from the records of a topic."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from headrace.events.batch import Events, ParseResult, RejectedRow, RowError, RowErrors
from headrace.events.cells.values import MAX_RECORD_BYTES, Invalid, read_id
from headrace.events.columns import record_micros
from headrace.events.formats.parsing import FORMATS, Format, parse_records
from headrace.events.formats.registry.frames import (
    is_framed,
    is_glue,
    parse_unregistered,
    refuse_glue,
)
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
        self._formats = self._catalog_formats = _formats(parse_unregistered)
        if url := settings.schema_registry_url:
            # Imported here: most topics need neither Avro nor HTTP.
            from headrace.events.formats.registry.client import Registry
            from headrace.events.formats.registry.schemas import Schemas

            registry = Registry(url, settings)
            self._formats = _formats(Schemas(registry).read)
            self._catalog_formats = _formats(Schemas(registry, keep_zeros=True).read)

    def decode(
        self, payloads: Payloads, record_times_ms: Sequence[int], keys: Payloads | None = None
    ) -> tuple[Events, list[RejectedRow]]:
        """The events, in order, and a refusal for each bad payload. A skipped one is in neither."""
        events, errors, *_ = self.read(payloads, record_times_ms, keys)
        return events.split(), refusals_of(errors, payloads)

    def read(
        self, payloads: Payloads, record_times_ms: Sequence[int], keys: Payloads | None = None
    ) -> ParseResult:
        records, unparsed = parse_records(payloads, self._formats)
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
        return parse_records(payloads, self._catalog_formats)

    def key_id(self, key: bytes | None) -> str:
        """The id in a record's key. Raises `Invalid`."""
        user: Any = key
        if key and len(key) > MAX_RECORD_BYTES:
            raise Invalid("it is too long")
        if key and is_framed(key) and self._settings.schema_registry_url:
            user = self._formats["confluent"].parse(key)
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


def _formats(parse_framed: Callable[[bytes], Any]) -> dict[str, Format]:
    framed = {
        "confluent": Format(is_payload=is_framed, parse=parse_framed),
        "glue": Format(is_payload=is_glue, parse=refuse_glue),
    }
    return framed | FORMATS  # Tried first, since their bytes may hold tabs.


def refusals_of(errors: RowErrors, payloads: Payloads) -> list[RejectedRow]:
    return [
        RejectedRow(row, payloads[row] or b"", row_error.reason, row_error.user)
        for row, row_error in sorted(errors.items())
        if not row_error.skipped
    ]
