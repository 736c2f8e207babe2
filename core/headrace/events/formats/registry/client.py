"""Fetching schemas from a registry that has Confluent's API."""

from contextlib import suppress
from urllib.parse import quote

import httpx2
import msgspec

from headrace.errors import HeadraceError, Outage
from headrace.events.cells.values import MALFORMED, MAX_RECORD_BYTES
from headrace.events.formats.registry.frames import SchemaId
from headrace.settings.events import EventSettings
from headrace.settings.tls import tls_context, untrusted

_TIMEOUT_SECONDS = 5
_MEDIA_TYPES = "application/vnd.schemaregistry.v1+json, application/json"
# The registry's own codes: no such subject, version or schema, or no right to this one.
_NO_SCHEMA = (40301, 40401, 40402, 40403)


class Reference(msgspec.Struct, frozen=True):
    name: str = ""
    subject: str = ""
    version: int = -1


class Schema(msgspec.Struct, rename={"text": "schema", "kind": "schemaType"}):
    text: str
    kind: str = "AVRO"
    references: list[Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class _UnknownPath(Outage):
    """A 404 from a proxy or for a wrong path, which says nothing about the record."""


class Registry:
    """It never retries. None means that the registry has no such schema."""

    def __init__(self, url: str, settings: EventSettings) -> None:
        self._name = f"the schema registry at {url}"
        user, password = settings.schema_registry_username, settings.schema_registry_password
        own = settings.schema_registry_cert_file, settings.schema_registry_key_file
        self._client = httpx2.Client(
            base_url=url,
            auth=(user, password.get_secret_value()) if user and password else None,
            # A compressed answer could unpack to any size.
            headers={"Accept": _MEDIA_TYPES, "Accept-Encoding": "identity"},
            verify=tls_context("schema_registry", settings.schema_registry_ca_file, *own),
            timeout=_TIMEOUT_SECONDS,
            trust_env=False,
        )

    def by_id(self, schema_id: SchemaId, **query: str) -> Schema | None:
        if isinstance(schema_id, int):
            return self._get(f"schemas/ids/{schema_id}", query) if schema_id < 2**31 else None
        try:
            return self._get(f"schemas/guids/{schema_id}", query)
        except _UnknownPath:
            # If the registry answers for ids, it is only too old to know GUIDs. Calling that an
            # outage would let one junk record stop a partition for good.
            self.by_id(1)
            return None

    def by_reference(self, reference: Reference, **query: str) -> Schema | None:
        path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
        return self._get(path, query | {"deleted": "true"})

    def _get(self, path: str, query: dict[str, str]) -> Schema | None:
        try:
            with self._client.stream("GET", path, params=query) as answer:
                status, body = answer.status_code, next(answer.iter_raw(MAX_RECORD_BYTES), b"")
        except httpx2.HTTPError as error:
            if refusal := untrusted(self._name, error, "schema_registry_ca_file"):
                raise HeadraceError(refusal) from None
            raise Outage(f"{self._name} is not answering ({error})") from None
        with suppress(RecursionError, *MALFORMED):  # The answer may not be the registry's JSON.
            if answer.is_success:
                return msgspec.json.decode(body, type=Schema)
            code = msgspec.json.decode(body, type=_Refusal).error_code
            if status in (403, 404) and code in _NO_SCHEMA:
                return None
        if status in (401, 403):
            raise HeadraceError(
                f"{self._name} refused the login; "
                "check schema_registry_username and schema_registry_password"
            )
        kind = _UnknownPath if status == 404 else Outage
        raise kind(f"{self._name} gave no schema (HTTP {status}); check schema_registry_url")
