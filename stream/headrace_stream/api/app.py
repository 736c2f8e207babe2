"""The ASGI application: from a request's bytes to its handler, and back."""

import gc
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from time import perf_counter
from typing import Any

import msgspec
import structlog

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace_stream.api.auth import Guard
from headrace_stream.api.errors import ApiError
from headrace_stream.api.openapi import document
from headrace_stream.api.routes import ROUTES
from headrace_stream.api.routing import Route, Router
from headrace_stream.api.schemas import Failure, Problem
from headrace_stream.api.state import Service, StatusOf, running, stop_with_parent
from headrace_stream.console import FILES
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.monitoring.multiprocess import Reporter

log = structlog.get_logger()

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Reply = tuple[int, Sequence[tuple[bytes, bytes]], bytes]

MOST_BODY_BYTES = 1_000_000
MOST_QUERY_BYTES = 32_000

_ALWAYS = (b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")
_JSON = (b"content-type", b"application/json"), *_ALWAYS
_POLICY = b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_encode = msgspec.json.Encoder().encode


class App:
    _service: Service

    def __init__(
        self,
        settings: Settings,
        status: StatusOf | None,
        monitor: Monitor,
        reporter: Reporter | None,
    ) -> None:
        """It has a `reporter` if it runs in a process of its own."""
        self._settings, self._status = settings, status
        self._monitor, self._reporter = monitor, reporter
        self._router, self._guard = Router(ROUTES), Guard(settings)
        described = _encode(document(ROUTES, keyed=bool(settings.api_write_key)))
        self._files: dict[bytes, Reply] = {b"/openapi.json": (200, _JSON, described)}
        for path, (kind, body) in FILES.items():
            headers = (b"content-type", kind.encode()), (b"content-security-policy", _POLICY)
            self._files[path.encode()] = 200, headers + _ALWAYS, body

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        began, pattern = perf_counter(), "other"
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        try:
            if not (reply := method == "GET" and self._files.get(scope["raw_path"])):
                route, segment = self._router.find(method, scope["raw_path"])
                pattern = route.pattern
                reply = await self._answer(route, segment, scope, receive)
        except Exception as error:
            reply = _failure(error)
        status, headers, body = reply
        self._monitor.answered(pattern, int(status), perf_counter() - began)
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(
        self, route: Route, segment: bytes, scope: Message, receive: Receive
    ) -> Reply:
        query, headers = scope["query_string"], dict(scope["headers"])
        trusted = self._guard.admit(route.access, headers)
        if len(query) > MOST_QUERY_BYTES:
            message = f"the query is over {MOST_QUERY_BYTES:,} bytes"
            raise ApiError(message, "query", HTTPStatus.REQUEST_URI_TOO_LONG)
        body = await _read_body(headers, receive) if route.body else b""
        arguments = route.arguments(segment, query, body)
        if route.asks_trust:
            arguments["trusted"] = trusted
        return 200, _JSON, _encode(await route.handler(self._service, **arguments))

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            watching = self._monitor, self._reporter
            async with running(self._settings, self._status, *watching) as self._service:
                if self._reporter:
                    stop_with_parent()
                    gc.freeze()  # A full collection of what was imported would stall requests.
                    log.info("Ready", generation=self._service.link.live.generation)
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except HeadraceError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})


async def _read_body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    # A browser lets no other site's page send this type.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        message = "send the body with `Content-Type: application/json`"
        raise ApiError(message, "Content-Type", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    body = bytearray()
    while (part := await receive())["type"] == "http.request":
        body += part["body"]
        if len(body) > MOST_BODY_BYTES:
            message = f"the body is over {MOST_BODY_BYTES:,} bytes; send it in parts"
            raise ApiError(message, "body", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if not part["more_body"]:
            return bytes(body)
    raise ApiError("the body was cut short", "body")


def _failure(error: Exception) -> Reply:
    """A server's own words go to the log only: they may name its address or another user."""
    if isinstance(error, ApiError):
        return error.status, (*_JSON, *error.headers), _encode(Failure(error.problem))
    log.error("A request failed", reason=str(error), exc_info=not isinstance(error, HeadraceError))
    if isinstance(error, Outage):
        problem = Problem("Redis or Kafka is not answering; send the request again")
        return 503, (*_JSON, (b"retry-after", b"1")), _encode(Failure(problem))
    return 500, _JSON, _encode(Failure(Problem("the request failed; the server's log says why")))
