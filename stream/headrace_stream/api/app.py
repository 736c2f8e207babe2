"""The ASGI application: it finds the endpoint, checks the caller and encodes the answer."""

import re
from collections.abc import Awaitable, Mapping
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from time import perf_counter

import msgspec
import structlog
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.answers import Failure, Problem
from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.redis.faults import RedisFault, cause_of
from headrace_stream.api import browser
from headrace_stream.api.auth import Access, Auth
from headrace_stream.api.endpoint import Endpoint, document
from headrace_stream.api.errors import ApiError
from headrace_stream.api.routes import ENDPOINTS
from headrace_stream.api.state import Service
from headrace_stream.console import FILES
from headrace_stream.kafka.errors import KafkaOutage
from headrace_stream.monitoring.monitor import Monitor

log = structlog.get_logger()

MOST_BODY_BYTES = 1_000_000
MOST_OPEN_BODY_BYTES = 64_000
"""The limit for a route that needs no key, whose body is read before the caller is known."""
MOST_QUERY_BYTES = 32_000

Headers = list[tuple[bytes, bytes]]
Reply = tuple[int, Headers, bytes]

_AROUND_ID = re.compile(rb"(/v1/[^/]*/)([^/]*)(.*)")
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_RETRY = {"retry-after": "1"}
_encode = msgspec.json.Encoder().encode


def _headers(kind: str, others: Mapping[str, str] = {}) -> Headers:
    usual = {"content-type": kind, "cache-control": "no-store", "x-content-type-options": "nosniff"}
    return [(name.encode(), value.encode()) for name, value in {**usual, **others}.items()]


_JSON = _headers("application/json")


class App:
    _service: Service

    def __init__(
        self, settings: Settings, monitor: Monitor, service: AbstractAsyncContextManager[Service]
    ) -> None:
        """`service` is entered when the server starts, and left when it stops."""
        self._monitor, self._running = monitor, service
        self._auth = Auth(settings)
        endpoints = [*ENDPOINTS, browser.BEACON]
        self._routes: dict[bytes, dict[str, Endpoint | Reply]] = {
            path.encode(): {"GET": reply} for path, reply in _files(endpoints, settings).items()
        }
        for each in endpoints:
            # A space marks the id's place, since a real path cannot hold one.
            path = each.path.replace(f"{{{each.id}}}", " ").encode()
            self._routes.setdefault(path, {})[each.method] = each
        self._for_pages: ASGIApp = CORSMiddleware(
            self._serve, settings.api_origins, ["GET", "POST"], ["Authorization"], max_age=7200
        )

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan":
            return self._lifespan(receive, send)
        headers = scope["by_name"] = dict(scope["headers"])
        return (self._for_pages if b"origin" in headers else self._serve)(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, label = perf_counter(), "other"
        try:
            found, segment = self._find(scope["method"], scope["raw_path"])
            if isinstance(found, Endpoint):
                label = found.label
                found = 200, _JSON, _encode(await self._answer(found, segment, scope, receive))
        except Exception as error:
            found = _failure(error)
        status, headers, body = found
        self._monitor.answered(label, status, perf_counter() - began)
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _find(self, method: str, path: bytes) -> tuple[Endpoint | Reply, bytes]:
        """Also gives the id's segment. The path is as it was sent, since an id may hold %2F."""
        segment = b""
        if path not in self._routes and (parts := _AROUND_ID.fullmatch(path)):
            path, segment = parts[1] + b" " + parts[3], parts[2]
        if not (by_method := self._routes.get(path)):
            message = "no such path; /openapi.json lists them, and a / in an id is written %2F"
            raise ApiError(message, "path", HTTPStatus.NOT_FOUND)
        if not (found := by_method.get("GET" if method == "HEAD" else method)):
            allowed = ", ".join(by_method).replace("GET", "GET, HEAD")
            status = HTTPStatus.METHOD_NOT_ALLOWED
            raise ApiError(
                f"this path takes {allowed}", "method", status, headers={"allow": allowed}
            )
        return found, segment

    async def _answer(
        self, endpoint: Endpoint, segment: bytes, scope: Scope, receive: Receive
    ) -> object:
        caller = self._auth.admit(endpoint.access, scope["by_name"])
        if isinstance(caller, str):
            browser.check_route(endpoint)
        if len(query := scope["query_string"]) > MOST_QUERY_BYTES:
            message = f"the query is over {MOST_QUERY_BYTES:,} bytes"
            raise ApiError(message, "query", HTTPStatus.REQUEST_URI_TOO_LONG)
        body = await _read_body(endpoint, scope, receive) if endpoint.body else b""
        arguments = endpoint.arguments(segment, query, body)
        if isinstance(caller, str):
            return await browser.answer(self._service, endpoint, arguments, caller)
        return await endpoint.call(self._service, arguments, caller)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            async with self._running as self._service:
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except HeadraceError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})


def _files(endpoints: list[Endpoint], settings: Settings) -> dict[str, Reply]:
    for_tokens = browser.ROUTES if settings.api_token_secret else ()
    described = document(endpoints, bool(settings.api_write_key), for_tokens)
    script = _headers("text/javascript; charset=utf-8", {"cache-control": "max-age=3600"})
    origins = " ".join(settings.api_image_origins)
    policy = {"content-security-policy": f"{_POLICY}; img-src 'self' {origins}".rstrip()}
    return {
        "/openapi.json": (200, _JSON, _encode(described)),
        "/headrace.js": (200, script, browser.SCRIPT),
    } | {
        path: (200, _headers(kind, policy), body.replace(b"{image origins}", origins.encode()))
        for path, (kind, body) in FILES.items()
    }


async def _read_body(endpoint: Endpoint, scope: Scope, receive: Receive) -> bytes:
    is_open = endpoint.access is Access.OPEN
    # A browser sends this type for another site's page only if a preflight allows it.
    kind = scope["by_name"].get(b"content-type", b"").partition(b";")[0]
    if kind.strip().lower() != b"application/json" and not is_open:
        message = "send the body with `Content-Type: application/json`"
        raise ApiError(message, "Content-Type", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    body, most = bytearray(), MOST_OPEN_BODY_BYTES if is_open else MOST_BODY_BYTES
    while (part := await receive())["type"] == "http.request":
        body += part["body"]
        if len(body) > most:
            message = f"the body is over {most:,} bytes; send it in parts"
            raise ApiError(message, "body", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if not part["more_body"]:
            return bytes(body)
    raise ApiError("the body was cut short", "body")


def _failure(error: Exception) -> Reply:
    """Redis's and Kafka's messages go only to the log: they may name an address or another user."""
    if isinstance(error, ApiError):
        return _refusal(error.status, error.problem, error.headers)
    log.error("A request failed", reason=str(error), exc_info=not isinstance(error, HeadraceError))
    if isinstance(error, KafkaOutage):
        return _refusal(503, Problem("Kafka is not answering; try again shortly"), _RETRY)
    if isinstance(error, Outage | RedisFault):
        return _refusal(503, Problem(str(cause_of(error))), _RETRY)
    return _refusal(500, Problem("the request failed; the server's log says why"))


def _refusal(status: int, problem: Problem, headers: Mapping[str, str] = {}) -> Reply:
    return status, _headers("application/json", headers), _encode(Failure(problem))
