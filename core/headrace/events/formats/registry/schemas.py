"""From a framed record to its fields, with the reader of the schema that it names."""

import json
from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import Any

from headrace.errors import HeadraceError
from headrace.events.cells.values import Invalid, shown
from headrace.events.formats.avro import AvroReader
from headrace.events.formats.parsing import parse_json
from headrace.events.formats.registry.client import Reference, Registry, Schema
from headrace.events.formats.registry.frames import SchemaId, unframed
from headrace.events.formats.registry.protobuf import BUILT_IN, ProtobufReader

_MISS_SECONDS = 60
_MISSES = 20
_COMPILED = {"format": "serialized"}
"""The query that asks for a Protobuf schema's descriptor, and not its text."""

Reader = tuple[str, Callable[[bytes], Any]]
"""A format's name, and what reads it."""


class Schemas:
    """Asks for each schema once, and for one that is missing once a minute."""

    def __init__(self, registry: Registry, keep_zeros: bool = False) -> None:
        self._registry, self._keep_zeros = registry, keep_zeros
        self._readers: dict[SchemaId, Reader] = {}
        self._missing: dict[SchemaId, str] = {}
        self._misses: Counter[int] = Counter()
        self._forget_at = 0.0

    def read(self, payload: bytes) -> Any:
        """`Invalid` is the record's fault, and `Outage` the registry's."""
        schema_id, body = unframed(payload)
        kind, read = self._readers.get(schema_id) or self._fetch(schema_id)
        try:
            return read(body)
        except Invalid as error:
            raise Invalid(f"not {kind} of schema {schema_id}: {error}") from None

    def _fetch(self, schema_id: SchemaId) -> Reader:
        if monotonic() > self._forget_at:
            self._missing, self._misses = {}, Counter()
            self._forget_at = monotonic() + _MISS_SECONDS
        if schema_id in self._missing:
            raise Invalid(self._missing[schema_id])
        # Junk bytes name a new id in each record, nearly always a large one. Real ids are small,
        # so counting the misses of each bit length apart stops the junk and lets them through.
        size = int(schema_id).bit_length()
        if self._misses[size] >= _MISSES:
            raise Invalid(f"schema {schema_id} was not looked up: too many like it were unknown")
        try:
            self._readers[schema_id] = self._reader(schema_id)
        except Invalid as error:
            self._missing[schema_id] = str(error)
            self._misses[size] += 1
            raise
        return self._readers[schema_id]

    def _reader(self, schema_id: SchemaId) -> Reader:
        found = self._registry.by_id(schema_id)
        if found and found.kind == "PROTOBUF":
            found = self._registry.by_id(schema_id, **_COMPILED)
        if found is None:
            raise Invalid(f"the schema registry has no schema {schema_id} that may be read")
        try:
            return self._reader_of(found)
        except HeadraceError:
            raise
        except Exception as error:  # The libraries raise many kinds.
            raise Invalid(f"schema {schema_id} cannot be used: {error!s:.200}") from None

    def _reader_of(self, schema: Schema) -> Reader:
        if schema.kind == "JSON":
            return "JSON", parse_json
        if schema.kind == "AVRO":
            others = [json.loads(other) for _, other in self._references(schema, set())]
            return "Avro", AvroReader(json.loads(schema.text), others).record
        if schema.kind == "PROTOBUF":
            imports = dict(self._references(schema, set(), **_COMPILED))
            return "Protobuf", ProtobufReader(schema.text, imports, self._keep_zeros).read
        raise Invalid(f"it is {shown(schema.kind)}, not Avro, Protobuf or JSON Schema")

    def _references(
        self, schema: Schema, seen: set[Reference], **query: str
    ) -> list[tuple[str, str]]:
        """The name and text of each, after those that it refers to."""
        found = []
        for reference in schema.references or ():
            if reference not in seen and not reference.name.startswith(BUILT_IN):
                seen.add(reference)
                if (inner := self._registry.by_reference(reference, **query)) is None:
                    raise Invalid(f"it refers to {shown(reference.subject)}, which is missing")
                found += [*self._references(inner, seen, **query), (reference.name, inner.text)]
        return found
