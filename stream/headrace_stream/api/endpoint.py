"""A handler's types say how a request becomes its arguments, and make the OpenAPI document."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Any, get_type_hints
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec

from headrace.answers import Failure, Id
from headrace.client.requests import Record, Records
from headrace.events.cells.values import MAX_ID_CHARACTERS
from headrace_stream.api.auth import Access
from headrace_stream.api.errors import ApiError, naming_the_field

ID_IN_QUERY = "-"
"""In a path, it means that the id is in the query. Clients remove `.` and `..` from a path."""


class Endpoint:
    """The handler's parameters say what it takes: the path's id, `query`, `body` and `access`."""

    def __init__(
        self, method: str, path: str, access: Access, handler: Callable[..., Awaitable[Any]]
    ) -> None:
        self.method, self.path, self.access, self.handler = method, path, access, handler
        self.label = f"{method} {path}"
        hints = get_type_hints(handler, include_extras=True)
        self.query, self.body, self.answer = hints.get("query"), hints.get("body"), hints["return"]
        self.id = path.partition("{")[2].partition("}")[0]
        self._asks_access = "access" in hints
        self.parameters = msgspec.structs.fields(self.query) if self.query else ()
        self._repeatable = {each.name: each.default_factory is list for each in self.parameters}
        self._decoder = msgspec.json.Decoder(self.body or Any)
        self._read_query = lru_cache(256)(self._parse_query)

    def arguments(self, segment: bytes, query_string: bytes, body: bytes) -> dict[str, Any]:
        query, name = self._read_query(query_string)
        arguments: dict[str, Any] = {"query": query} if self.query else {}
        if name is not None and segment != ID_IN_QUERY.encode():
            raise ApiError(f"id is only for a path with {ID_IN_QUERY} in the id's place", "id")
        if self.id:
            arguments[self.id] = self._checked(_text(segment, self.id) if name is None else name)
        if self.body:
            with naming_the_field():
                arguments["body"] = self._decoder.decode(body)
        return arguments

    def call(self, api: object, arguments: dict[str, Any], access: Access) -> Awaitable[Any]:
        if self._asks_access:
            arguments["access"] = access
        return self.handler(api, **arguments)

    def _checked(self, name: str) -> str:
        # msgspec words the error. It is slow to ask, so it only sees ids that are known to be bad.
        if not (name.strip() and len(name) <= MAX_ID_CHARACTERS):
            with naming_the_field(self.id):
                msgspec.convert(name, Id)
        return name

    def _parse_query(self, query_string: bytes) -> tuple[Any, str | None]:
        given: dict[str, Any] = {}
        try:
            pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise ApiError("the query is not percent-encoded UTF-8", "query") from None
        for name, value in pairs:
            if name not in self._repeatable and name != "id":
                known = ", ".join(self._repeatable) or "none"
                raise ApiError(f"unknown parameter {name[:60]!r}; this takes {known}", name[:60])
            if self._repeatable.get(name):
                given.setdefault(name, []).append(value)
            elif given.setdefault(name, value) != value:
                raise ApiError(f"{name} is given twice; give it once", name)
        named = given.pop("id", None)
        with naming_the_field():
            return self.query and msgspec.convert(given, self.query, strict=False), named


def _text(segment: bytes, field: str) -> str:
    try:
        return unquote_to_bytes(segment).decode()
    except UnicodeError:
        raise ApiError(f"{field} is not percent-encoded UTF-8", field) from None


def records_in(body: list[Record] | Record, name: str) -> list[Record]:
    """A write's records. The body is one record, an array, or an object with one under `name`."""
    if isinstance(body, list):
        return body
    with naming_the_field(name):
        records: list[Record] = msgspec.convert(
            body[name] if body.keys() == {name} else [body], Records
        )
    return records


Schema = dict[str, Any]

_KEYS = {access.name.lower(): access for access in Access if access is not Access.OPEN}


def document(endpoints: Sequence[Endpoint], keyed: bool, for_tokens: Collection[str]) -> Schema:
    kinds = [Failure, Id]
    for endpoint in endpoints:
        kinds += filter(
            None, [endpoint.body, endpoint.answer, *(each.type for each in endpoint.parameters)]
        )
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    paths: Schema = {}
    for endpoint in endpoints:
        operation = _operation(endpoint, lambda kind: schemas[kinds.index(kind)])
        keys: list[Schema] = [{name: []} for name in _KEYS if _KEYS[name] >= endpoint.access]
        keys += [{"token": []}] * (endpoint.label in for_tokens)
        operation["security"] = keys if keyed and endpoint.access is not Access.OPEN else []
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    schemes = {name: {"type": "http", "scheme": "bearer"} for name in [*_KEYS, "token"]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }


def _operation(endpoint: Endpoint, schema: Callable[[Any], Schema]) -> Schema:
    def content(kind: Any) -> Schema:
        return {"content": {"application/json": {"schema": schema(kind)}}}

    parameters: list[Schema] = [
        {"name": each.name, "in": "query", "schema": schema(each.type)}
        for each in endpoint.parameters
    ]
    if endpoint.id:
        instead = f"The {endpoint.id}, if the path has {ID_IN_QUERY} in its place."
        parameters += [
            {"name": endpoint.id, "in": "path", "required": True, "schema": schema(Id)},
            {"name": "id", "in": "query", "description": instead, "schema": schema(Id)},
        ]
    operation: Schema = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", **content(endpoint.answer)},
            "default": {"description": "Refused; a 503 may be retried.", **content(Failure)},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, **content(endpoint.body)}
    return operation
