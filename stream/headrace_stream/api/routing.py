"""Routes, and how a request's path, query and body become a handler's arguments."""

from collections.abc import Awaitable, Callable, Iterable
from enum import Enum
from functools import lru_cache
from http import HTTPStatus
from typing import Any, get_type_hints
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec

from headrace_stream.api.errors import ApiError, naming_the_field
from headrace_stream.api.schemas import Id

ID_IN_QUERY = "-"
"""Stands in a path for the parameter `id`: clients fold `.` and `..` out of a path."""


class Access(Enum):
    OPEN = "open"
    READ = "read"
    WRITE = "write"


class Route:
    """The handler's parameters say what it takes: the path's id, `query`, `body` and `trusted`."""

    def __init__(
        self, method: str, path: str, access: Access, handler: Callable[..., Awaitable[Any]]
    ) -> None:
        self.method, self.path, self.access, self.handler = method, path, access, handler
        self.pattern = f"{method} {path}"
        hints = get_type_hints(handler, include_extras=True)
        self.query, self.body, self.answer = hints.get("query"), hints.get("body"), hints["return"]
        self.id = path.partition("{")[2].partition("}")[0]
        self.asks_trust = "trusted" in hints
        self.parameters = msgspec.structs.fields(self.query) if self.query else ()
        self._repeatable = {each.name: each.default == () for each in self.parameters}
        self._decoder = msgspec.json.Decoder(self.body or Any)
        self._read_query = lru_cache(256)(self._parse_query)

    def arguments(self, segment: bytes, query_string: bytes, body: bytes) -> dict[str, Any]:
        query, name = self._read_query(query_string)
        arguments: dict[str, Any] = {"query": query} if self.query else {}
        if name is not None and segment != ID_IN_QUERY.encode():
            raise ApiError(f"id is only for a path with {ID_IN_QUERY} in the id's place", "id")
        if self.id:
            with naming_the_field(self.id):
                name = _text(segment, self.id) if name is None else name
                arguments[self.id] = msgspec.convert(name, Id)
        if self.body:
            with naming_the_field():
                arguments["body"] = self._decoder.decode(body)
        return arguments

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


class Router:
    """An id is always a path's third segment, as in /v1/users/{user}."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._by_shape: dict[tuple[bytes, ...], dict[str, Route]] = {}
        for route in routes:
            shape, _ = _shape(route.path.encode())
            self._by_shape.setdefault(shape, {})[route.method] = route

    def find(self, method: str, raw_path: bytes) -> tuple[Route, bytes]:
        """The route, and the id in the path, still encoded."""
        shape, segment = _shape(raw_path)
        if not (methods := self._by_shape.get(shape)):
            message = "no such path; /openapi.json lists them, and a / in an id is written %2F"
            raise ApiError(message, "path", HTTPStatus.NOT_FOUND)
        if method not in methods:
            allowed = ", ".join(methods)
            raise ApiError(
                f"this path takes {allowed}",
                "method",
                HTTPStatus.METHOD_NOT_ALLOWED,
                headers=[(b"allow", allowed.encode())],
            )
        return methods[method], segment


def _shape(path: bytes) -> tuple[tuple[bytes, ...], bytes]:
    parts, segment = path.split(b"/"), b""
    if len(parts) > 3:
        segment, parts[3] = parts[3], b"{}"
    return tuple(parts), segment


def _text(segment: bytes, field: str) -> str:
    try:
        return unquote_to_bytes(segment).decode()
    except UnicodeError:
        raise ApiError(f"{field} is not percent-encoded UTF-8", field) from None
