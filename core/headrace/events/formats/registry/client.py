"""Fetching schemas from a registry that has Confluent's API."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import httpx2
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from headrace.errors import HeadraceError, Outage
from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.formats.registry.frames import SchemaId
from headrace.settings.events import EventSettings
from headrace.settings.tls import tls_context, untrusted

_TIMEOUT_SECONDS = 5
# The registry's own codes: no such subject, version or schema, or no right to this one.
_NO_SCHEMA = (40301, 40401, 40402, 40403)


class _UnknownPath(Outage):
    """A 404 from a proxy or for a wrong path, which says nothing about the record."""


class _BoundedTransport(httpx2.HTTPTransport):
    """Reads no more of an answer than a record may hold, and unpacks none."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.headers["Accept-Encoding"] = "identity"
        with closing(super().handle_request(request)) as answer:
            body = next(answer.iter_raw(MAX_RECORD_BYTES), b"")
        return httpx2.Response(answer.status_code, content=body)


class Registry:
    """Confluent's client, with no retries. None means that the registry has no such schema."""

    def __init__(self, url: str, settings: EventSettings) -> None:
        self._name = f"the schema registry at {url}"
        user, password = settings.schema_registry_username, settings.schema_registry_password
        own = settings.schema_registry_cert_file, settings.schema_registry_key_file
        tls = tls_context("schema_registry", settings.schema_registry_ca_file, *own)
        self._client = SchemaRegistryClient({"url": url, "max.retries": 0})
        # Its own session would read an answer of any size, and ignore the system's authorities.
        self._client._rest_client.session = httpx2.Client(
            transport=_BoundedTransport(verify=tls),
            auth=(user, password.get_secret_value()) if user and password else None,
            timeout=_TIMEOUT_SECONDS,
        )

    def by_id(self, schema_id: SchemaId, form: str | None = None) -> Schema | None:
        if isinstance(schema_id, int):
            fetch = partial(self._client.get_schema, schema_id, fmt=form)
            return self._get(fetch) if schema_id < 2**31 else None
        try:
            return self._get(lambda: self._client.get_schema_by_guid(str(schema_id), fmt=form))
        except _UnknownPath:
            # If ids are answered, the registry is only too old for GUIDs. To wait for it would
            # let one record of junk stop a partition for good.
            self.by_id(1)
            return None

    def by_reference(self, reference: SchemaReference, form: str | None = None) -> Schema | None:
        place: Any = reference.subject, reference.version
        return self._get(lambda: self._client.get_version(place[0], place[1], True, form).schema)

    def _get(self, ask: Callable[[], Schema]) -> Schema | None:
        # The caches ignore the form that is asked for.
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        status = 200
        try:
            if isinstance((found := ask()).schema_str, str):
                return found
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status in (403, 404) and error.error_code in _NO_SCHEMA:
                return None
        except httpx2.HTTPError as error:
            if refusal := untrusted(self._name, error, "schema_registry_ca_file"):
                raise HeadraceError(refusal) from None
            raise Outage(f"{self._name} is not answering ({error})") from None
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass  # The answer is not a schema's JSON.
        if status in (401, 403):
            raise HeadraceError(
                f"{self._name} refused the login; "
                "check schema_registry_username and schema_registry_password"
            )
        kind = _UnknownPath if status == 404 else Outage
        raise kind(f"{self._name} gave no schema (HTTP {status}); check schema_registry_url")
