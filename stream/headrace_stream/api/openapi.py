"""The OpenAPI document, made from the types by which the routes read and answer."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from headrace_stream.api.routing import ID_IN_QUERY, Access, Route
from headrace_stream.api.schemas import Failure, Id

Schema = dict[str, Any]

_KEYS: dict[Access, list[Schema]] = {
    Access.OPEN: [],
    Access.READ: [{"read": []}, {"write": []}],
    Access.WRITE: [{"write": []}],
}


def document(routes: Sequence[Route], keyed: bool) -> Schema:
    kinds = [Failure, Id]
    for route in routes:
        kinds += filter(None, [route.body, route.answer, *(each.type for each in route.parameters)])
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    paths: Schema = {}
    for route in routes:
        operation = _operation(route, lambda kind: schemas[kinds.index(kind)])
        operation["security"] = _KEYS[route.access] if keyed else []
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"read": bearer, "write": bearer}},
    }


def _operation(route: Route, schema: Callable[[Any], Schema]) -> Schema:
    def content(kind: Any) -> Schema:
        return {"content": {"application/json": {"schema": schema(kind)}}}

    parameters: list[Schema] = [
        {"name": each.name, "in": "query", "schema": schema(each.type)} for each in route.parameters
    ]
    if route.id:
        instead = f"The {route.id}, if the path has {ID_IN_QUERY} in its place."
        parameters += [
            {"name": route.id, "in": "path", "required": True, "schema": schema(Id)},
            {"name": "id", "in": "query", "description": instead, "schema": schema(Id)},
        ]
    operation: Schema = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", **content(route.answer)},
            "default": {"description": "Refused; a 503 may be retried.", **content(Failure)},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, **content(route.body)}
    return operation
