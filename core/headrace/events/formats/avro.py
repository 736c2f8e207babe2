"""Confluent's wire format: a zero, a schema's id in four bytes, then Avro or JSON."""

import json
import ssl
from collections import Counter
from collections.abc import Callable
from functools import partial
from io import BytesIO
from time import monotonic
from typing import Any
from urllib.parse import quote

import fastavro
import msgspec
import urllib3
from fastavro.read import LOGICAL_READERS

from headrace.errors import HeadraceError, Outage
from headrace.events.cells.values import MAX_RECORD_BYTES, Invalid, shown
from headrace.events.formats.parsing import FRAME_BYTES, parse_json
from headrace.settings.events import EventSettings

_TIMEOUT_SECONDS = 5
# The registry's own codes: no such subject, version or schema, or no right to this one.
_NO_SCHEMA = {40301, 40401, 40402, 40403}


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[Reference] | None = None


class _Problem(msgspec.Struct):
    error_code: int


class Registry:
    """Nothing here retries or remembers. None means that the registry has no such schema."""

    def __init__(self, url: str, settings: EventSettings) -> None:
        self._url, self._name = url.rstrip("/"), f"the schema registry at {url}"
        password = settings.schema_registry_password
        login = password and f"{settings.schema_registry_username}:{password.get_secret_value()}"
        self._pool = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=login or None),
            timeout=_TIMEOUT_SECONDS,
            retries=False,  # Nor does it follow redirects, which could take the login elsewhere.
            ssl_context=_tls_context(settings) if url.startswith("https") else None,
        )

    def by_id(self, schema_id: int) -> Registered | None:
        return self._get(f"/schemas/ids/{schema_id}")

    def by_reference(self, reference: Reference) -> Registered | None:
        subject = quote(reference.subject, safe="")
        return self._get(f"/subjects/{subject}/versions/{reference.version}?deleted=true")

    def _get(self, path: str) -> Registered | None:
        status, body = self._request(path)
        if status == 200 and (found := _decoded(body, Registered)):
            return found  # type: ignore[no-any-return]
        problem = _decoded(body, _Problem)
        if status in (403, 404) and problem and problem.error_code in _NO_SCHEMA:
            return None
        if status in (401, 403):
            raise HeadraceError(
                f"{self._name} refused the login; "
                "check schema_registry_username and schema_registry_password"
            )
        # Any other 404 is a proxy's or a wrong path's, and says nothing about the record.
        raise Outage(f"{self._name} gave no schema (HTTP {status}); check schema_registry_url")

    def _request(self, path: str) -> tuple[int, bytes]:
        try:
            with self._pool.request("GET", self._url + path, preload_content=False) as answer:
                return answer.status, answer.read(MAX_RECORD_BYTES)
        except urllib3.exceptions.HTTPError as error:
            if error.args and isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
                raise HeadraceError(
                    f"{self._name} has a certificate that cannot be trusted "
                    f"({cause.verify_message}); name its authority with schema_registry_ca_file"
                ) from None
            raise Outage(f"{self._name} is not answering ({error})") from None


def _decoded(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _tls_context(settings: EventSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.schema_registry_ca_file)
        if certificate := settings.schema_registry_cert_file:
            # Given no password, OpenSSL would ask on the terminal.
            context.load_cert_chain(certificate, settings.schema_registry_key_file, password="")
    except OSError as error:
        raise HeadraceError(
            f"the schema registry's TLS files cannot be loaded ({error}); check "
            "schema_registry_ca_file, schema_registry_cert_file and schema_registry_key_file"
        ) from None
    return context


Reader = Callable[[bytes], Any]

_MISS_SECONDS = 60
_MISSES = 20
_DECIMAL_BYTES = 64
_read_decimal = LOGICAL_READERS["bytes-decimal"]


def _read_short_decimal(content: bytes, *schemas: Any) -> Any:
    """A long decimal takes quadratic time, and so stays bytes."""
    return _read_decimal(content, *schemas) if len(content) <= _DECIMAL_BYTES else content


LOGICAL_READERS["bytes-decimal"] = _read_short_decimal


class Schemas:
    """Asks for each schema once, and for one that is missing once a minute."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._readers: dict[int, Reader] = {}
        self._missing: dict[int, str] = {}
        self._misses: Counter[int] = Counter()
        self._forget_at = 0.0

    def read(self, payload: bytes) -> Any:
        """`Invalid` is the record's fault, and `Outage` the registry's."""
        schema_id = int.from_bytes(payload[1:FRAME_BYTES])
        reader = self._readers.get(schema_id) or self._fetch(schema_id)
        return reader(payload[FRAME_BYTES:])

    def _fetch(self, schema_id: int) -> Reader:
        if monotonic() > self._forget_at:
            self._missing, self._misses = {}, Counter()
            self._forget_at = monotonic() + _MISS_SECONDS
        if schema_id in self._missing:
            raise Invalid(self._missing[schema_id])
        # Junk has a new id in each record. Rationed by size, it leaves real ids their turn.
        size = schema_id.bit_length()
        if self._misses[size] >= _MISSES:
            raise Invalid(f"schema {schema_id} was not looked up: too many like it were unknown")
        try:
            self._readers[schema_id] = self._reader(schema_id)
        except Invalid as error:
            self._missing[schema_id] = str(error)
            self._misses[size] += 1
            raise
        return self._readers[schema_id]

    def _reader(self, schema_id: int) -> Reader:
        found = self._registry.by_id(schema_id) if schema_id < 2**31 else None
        if found is None:
            raise Invalid(f"the schema registry has no schema {schema_id} that may be read")
        if found.schema_type == "JSON":
            return parse_json
        if found.schema_type != "AVRO":
            kind = shown(found.schema_type)
            raise Invalid(f"schema {schema_id} is {kind}; only Avro and JSON Schema are read")
        try:
            named: dict[str, Any] = {}
            self._add_references(found, named, set())
            # Only a record carries the types that it refers to; a wrapper adds no bytes.
            field = {"name": "content", "type": json.loads(found.schema)}
            wrapper = {"type": "record", "name": "HeadraceWrapper", "fields": [field]}
            return partial(_read_avro, schema_id, fastavro.parse_schema(wrapper, named))
        except HeadraceError:
            raise
        except Exception as error:  # fastavro raises many kinds.
            raise Invalid(f"schema {schema_id} cannot be used: {error!s:.200}") from None

    def _add_references(self, found: Registered, named: Any, done: set[Reference]) -> None:
        for reference in found.references or ():
            if reference not in done:
                done.add(reference)
                if (inner := self._registry.by_reference(reference)) is None:
                    raise Invalid(f"it refers to {shown(reference.subject)}, which is missing")
                self._add_references(inner, named, done)
                fastavro.parse_schema(json.loads(inner.schema), named)


def _read_avro(schema_id: int, schema: Any, body: bytes) -> Any:
    stream = BytesIO(body)
    try:
        wrapper: Any = fastavro.schemaless_reader(stream, schema)
    except Exception as error:  # fastavro raises many kinds.
        cause = str(error)[:120] or "it is cut short"
        raise Invalid(f"not Avro of schema {schema_id}: {cause}") from None
    if stream.tell() < len(body):
        raise Invalid(f"not Avro of schema {schema_id}: bytes are left over")
    return wrapper["content"]
