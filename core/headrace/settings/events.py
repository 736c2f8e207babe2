"""How a site's records are read as events."""

import re
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import FilePath, SecretStr, field_validator, model_validator

from headrace.settings.base import Section
from headrace.settings.event_types import STANDARD_TYPES

_TIME_FORMATS = (
    "auto",
    "seconds",
    "milliseconds",
    "microseconds",
    "nanoseconds",
    "spreadsheet",
    "day-first",
    "month-first",
)


class EventSettings(Section):
    """A field left unset goes by its usual names. A dot reaches a nested field; "" reads none."""

    preset: Literal["segment", "rudderstack", "snowplow", "ga4", "personalize"] | None = None
    """The vendor whose format the events have: segment, rudderstack, snowplow, ga4 or
    personalize."""
    user_field: str | None = None
    """The field with the user id, if not user, user_id or the like. Dots reach nested fields."""
    user_from_key: bool = False
    """Whether a Kafka record's key is the user id, in place of a field."""
    item_field: str | None = None
    """The field with the item id, if not item, item_id, product_id or the like."""
    timestamp_field: str | None = None
    """The field with the event's time, if not timestamp, time or the like. "" reads none."""
    event_field: str | None = None
    """The field with the event's type, if not event, event_type or the like. "" reads none."""
    value_field: str | None = None
    """The field with the event's number, if not value or rating. "" reads none."""
    id_field: str | None = None
    """The field with the event's own id, if not id, event_id or message_id. "" reads none."""
    list_field: str | None = None
    """The field with the served list that led to the event, if not list or list_id."""
    order_field: str | None = None
    """The field with the id of the event's order, if not order, order_id or the like. "" reads
    none."""
    price_field: str | None = None
    """The field with the item's unit price, if not price or unit_price. "" reads none."""
    currency_field: str | None = None
    """The field with the price's ISO 4217 code, if not currency or currency_code. "" reads none."""
    storefront_field: str | None = None
    """The field with the shop or edition where it happened, if not storefront. "" reads none."""
    progress_field: str | None = None
    """The field with the share that was watched or read, if not progress. "" reads none."""
    cancelled_field: str | None = None
    """A file's column that marks an order as cancelled or refunded, besides status and the like.
    Status=closed,lost adds statuses that do. "" reads none."""
    default_event: str | None = None
    """The type of events that name none. If unset, it is purchase with an order, else click."""
    item_separator: str | None = None
    """What stands between the items of a file's row, if a row may have several."""
    alias_field: str | None = None
    """The field with an identify event's earlier id, if not alias, anonymous_id or previous_id."""
    identify_event: str | None = None
    """The event type that links a visitor's earlier id to their account. None by default, since
    any browser can send a tracking event."""
    forget_event: str | None = None
    """The event type that erases its user, as `headrace forget` does. None by default, since any
    browser can send a tracking event."""
    time_format: str = "auto"
    """auto, seconds, milliseconds, microseconds, nanoseconds, spreadsheet (day numbers),
    day-first, month-first, or a strptime pattern."""
    time_zone: str = "UTC"
    """The zone of times that name none, such as Europe/Berlin."""
    decimal_mark: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark of numbers that are written as text."""
    encoding: str | None = None
    """The encoding of text files that are not Unicode, such as cp1252."""
    columns: str | None = None
    """The columns of a CSV file that has no header, in order, such as user,item,timestamp."""
    sheet: str | None = None
    """The sheet to read, if several of a workbook's sheets have data."""
    schema_registry_url: str | None = None
    """The schema registry, for records in Confluent's wire format."""
    schema_registry_username: str | None = None
    """The name or API key to log in with."""
    schema_registry_password: SecretStr | None = None
    """The password or API secret to log in with."""
    schema_registry_ca_file: FilePath | None = None
    """The authority that signed the registry's certificate, if the system does not trust it."""
    schema_registry_cert_file: FilePath | None = None
    """A client certificate, as PEM, for a registry that asks for one."""
    schema_registry_key_file: FilePath | None = None
    """The client certificate's private key, unless the certificate's file holds it."""

    @model_validator(mode="after")
    def _check_registry(self) -> Self:
        url = self.schema_registry_url or ""
        if url and not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^@?#\s]*)?", url
        ):
            raise ValueError(
                "schema_registry_url must be like https://host:port; give a login as "
                "schema_registry_username and schema_registry_password"
            )
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise ValueError("schema_registry_username and schema_registry_password go together")
        certificate = self.schema_registry_ca_file or self.schema_registry_cert_file
        if certificate and not url.startswith("https"):
            raise ValueError("a certificate is set, so schema_registry_url must start https://")
        return self

    @model_validator(mode="after")
    def _check_identify_event(self) -> Self:
        name, erasing = (self.identify_event or "").strip(), (self.forget_event or "").strip()
        if name and (name.lower() in STANDARD_TYPES or name == erasing):
            raise ValueError("identify_event must be a type of its own, such as identify or login")
        return self

    @field_validator("time_format")
    @classmethod
    def _known_time_format(cls, name: str) -> str:
        if name not in _TIME_FORMATS and "%" not in name:
            raise ValueError(f"use {', '.join(_TIME_FORMATS)} or a pattern such as %Y%m%d")
        return name

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            if name != "UTC":
                ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError("no such time zone; use a name such as Europe/Berlin") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("no such encoding; use a name such as cp1252") from None
        return name
