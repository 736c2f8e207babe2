"""Confluent's wire format: a zero, a schema's id in four bytes, then Avro or JSON."""

import json
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from io import BytesIO
from time import monotonic
from typing import Any

import fastavro
import httpx2
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from headrace.errors import HeadraceError, Outage
from headrace.events.cells.values import MAX_RECORD_BYTES, Invalid, shown
from headrace.events.formats.parsing import FRAME_BYTES, parse_json
from headrace.settings.events import EventSettings

_TIMEOUT_SECONDS = 5
# The registry's own codes: no such subject, version or schema, or no right to this one.
_NO_SCHEMA = (40301, 40401, 40402, 40403)
_MISS_SECONDS = 60
_MISSES = 20
_DECIMAL_BYTES = 64
_DECIMAL_SCALE = 1000
_EMPTY_VALUES = 100_000
_COUNTER = "headrace.Counter"

Reader = Callable[[bytes], Any]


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
        self._client = SchemaRegistryClient({"url": url, "max.retries": 0})
        # Its own session would read an answer of any size, and ignore the system's authorities.
        self._client._rest_client.session = httpx2.Client(
            transport=_BoundedTransport(verify=_tls_context(settings)),
            auth=(user, password.get_secret_value()) if user and password else None,
            timeout=_TIMEOUT_SECONDS,
        )

    def by_id(self, schema_id: int) -> Schema | None:
        return self._get(lambda: self._client.get_schema(schema_id))

    def by_reference(self, reference: SchemaReference) -> Schema | None:
        place: Any = reference.subject, reference.version
        return self._get(lambda: self._client.get_version(place[0], place[1], deleted=True).schema)

    def _get(self, ask: Callable[[], Schema]) -> Schema | None:
        status = 200
        try:
            if isinstance((found := ask()).schema_str, str):
                return found
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status in (403, 404) and error.error_code in _NO_SCHEMA:
                return None
        except httpx2.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise HeadraceError(
                    f"{self._name} has a certificate that cannot be trusted ({error}); "
                    "name its authority with schema_registry_ca_file"
                ) from None
            raise Outage(f"{self._name} is not answering ({error})") from None
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass  # The answer is not a schema's JSON.
        if status in (401, 403):
            raise HeadraceError(
                f"{self._name} refused the login; "
                "check schema_registry_username and schema_registry_password"
            )
        # Any other 404 is a proxy's or a wrong path's, and says nothing about the record.
        raise Outage(f"{self._name} gave no schema (HTTP {status}); check schema_registry_url")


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
        # Junk has a new id in each record. A limit for each size still lets real ids through.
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
            return _AvroReader(schema_id, found, self._registry)
        except HeadraceError:
            raise
        except Exception as error:  # fastavro raises many kinds.
            raise Invalid(f"schema {schema_id} cannot be used: {error!s:.200}") from None


class _CountingStream(BytesIO):
    _empty = 0

    def read(self, size: int | None = -1) -> bytes:
        self._empty += size == 0
        if self._empty > _EMPTY_VALUES:
            raise Invalid(f"it has over {_EMPTY_VALUES:,} empty values")
        return super().read(size)


class _AvroReader:
    """Gives fastavro a schema of the same bytes, in which no record can cost much.

    It takes quadratic time over a long decimal, so those are converted here. And it lets five bytes
    ask for 2 GB of empty records, so each of those gets a field of size 0, whose reads are counted.
    """

    def __init__(self, schema_id: int, schema: Schema, registry: Registry) -> None:
        self._id, self._registry = schema_id, registry
        self._named: dict[str, Any] = {_COUNTER: {"type": "fixed", "name": _COUNTER, "size": 0}}
        self._references: set[SchemaReference] = set()
        self._wrappers: dict[str, int | None] = {}
        """The records that were put around a type, with the scale if that is a decimal."""
        self._empty: set[str] = set()
        """The names of the records that take no bytes."""
        # Only a record carries the types that it refers to; a wrapper adds no bytes.
        wrapper = _record_of("HeadraceWrapper", self._load(schema))
        self._schema = fastavro.parse_schema(wrapper, self._named)

    def __call__(self, body: bytes) -> Any:
        stream = _CountingStream(body) if self._empty else BytesIO(body)
        try:
            wrapper: Any = fastavro.schemaless_reader(stream, self._schema)
            wrapper = self._unwrapped(wrapper) if self._wrappers or self._empty else wrapper
        except Exception as error:  # fastavro raises many kinds.
            cause = str(error)[:120] or "it is cut short"
            raise Invalid(f"not Avro of schema {self._id}: {cause}") from None
        if stream.tell() < len(body):
            raise Invalid(f"not Avro of schema {self._id}: bytes are left over")
        return wrapper["HeadraceWrapper"]

    def _load(self, schema: Schema) -> Any:
        for reference in schema.references or ():
            if reference not in self._references:
                self._references.add(reference)
                if (inner := self._registry.by_reference(reference)) is None:
                    raise Invalid(f"it refers to {shown(reference.subject)}, which is missing")
                fastavro.parse_schema(self._load(inner), self._named)
        return json.loads(schema.schema_str or "", object_hook=self._bounded)

    def _bounded(self, node: dict[str, Any]) -> dict[str, Any]:
        """Is given each object of the schema, after those inside it."""
        node.pop("default", None)  # Reading needs none, and a decimal's would no longer fit.
        kind, is_decimal = node.get("type"), node.get("logicalType") == "decimal"
        if kind == "array" and self._is_empty(node.get("items")):
            node["items"] = self._bounded(self._wrap(node["items"], None))
        elif kind in ("record", "error") and all(map(self._is_empty, node.get("fields", ()))):
            node.setdefault("fields", []).append({"name": _COUNTER, "type": _COUNTER})
            self._empty.add(node["name"].rpartition(".")[2])
        elif is_decimal and kind == "fixed" and node["size"] > _DECIMAL_BYTES:
            del node["logicalType"]
        elif is_decimal and kind == "bytes" and "name" not in node:  # With a name, it is a field.
            scale = int(node.get("scale", 0))
            return self._wrap("bytes", scale) if 0 <= scale <= _DECIMAL_SCALE else {"type": "bytes"}
        return node

    def _is_empty(self, kind: Any) -> bool:
        """Of a type or a field."""
        if isinstance(kind, dict):
            is_named = kind.get("type") in ("record", "error")
            return self._is_empty(kind.get("name" if is_named else "type"))
        return isinstance(kind, str) and (kind == "null" or kind.split(".")[-1] in self._empty)

    def _wrap(self, kind: Any, scale: int | None) -> dict[str, Any]:
        name = f"HeadraceWrapper{len(self._wrappers)}"
        self._wrappers[name] = scale
        return _record_of(name, kind)

    def _unwrapped(self, content: Any) -> Any:
        """A long decimal stays bytes."""
        if isinstance(content, list):
            return [self._unwrapped(part) for part in content]
        if not isinstance(content, dict):
            return content
        content.pop(_COUNTER, None)
        if len(content) == 1 and (name := next(iter(content))) in self._wrappers:
            if (scale := self._wrappers[name]) is None or len(content[name]) > _DECIMAL_BYTES:
                return self._unwrapped(content[name])
            return Decimal(f"{int.from_bytes(content[name], signed=True)}e-{scale}")
        return {key: self._unwrapped(part) for key, part in content.items()}


def _record_of(name: str, kind: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind}]}
