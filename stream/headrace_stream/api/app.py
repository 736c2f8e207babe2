"""The ASGI application: Starlette finds the endpoint, which is checked, called and encoded."""

import gc
from collections.abc import Iterator, Mapping
from functools import partial
from http import HTTPStatus
from time import perf_counter

import msgspec
import structlog
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace_stream.api.auth import Auth
from headrace_stream.api.endpoint import Endpoint, document
from headrace_stream.api.errors import ApiError
from headrace_stream.api.routes import ENDPOINTS
from headrace_stream.api.schemas import Failure, Problem
from headrace_stream.api.state import Service, StatusOf, running, stop_with_parent
from headrace_stream.console import FILES
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.monitoring.multiprocess import Reporter

log = structlog.get_logger()

MOST_BODY_BYTES = 1_000_000
MOST_QUERY_BYTES = 32_000

_ALWAYS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_encode = msgspec.json.Encoder().encode


class _Segment(StringConvertor):
    regex = "[^/]*"  # An empty id gets a 400 that names it, and not a 404.


register_url_convertor("segment", _Segment())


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
        self._auth = Auth(settings)
        self._router = Router(list(self._routes()), redirect_slashes=False)

    def _routes(self) -> Iterator[Route]:
        for path in dict.fromkeys(endpoint.path for endpoint in ENDPOINTS):
            by_method = {each.method: each for each in ENDPOINTS if each.path == path}
            answer = partial(self._answer, by_method)
            yield Route(path.replace("}", ":segment}"), answer, methods=by_method)
        described = document(ENDPOINTS, keyed=bool(self._settings.api_write_key))
        yield Route("/openapi.json", _json(described), methods=["GET"])
        headers = _ALWAYS | {"content-security-policy": _POLICY}
        for path, (kind, body) in FILES.items():
            yield Route(path, Response(body, headers=headers, media_type=kind), methods=["GET"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        began = perf_counter()

        async def send_counted(message: Message) -> None:
            if status := message.get("status"):
                self._monitor.answered(scope.get("label", "other"), status, perf_counter() - began)
            await send(message)

        # Routes match the path as it was sent, since an id may hold %2F.
        scope["path"] = scope["raw_path"].decode("latin-1")
        scope["app"] = self  # So that the router raises its 404 and 405, and does not send them.
        try:
            await self._router(scope, receive, send_counted)
        except Exception as error:
            await _failure(error)(scope, receive, send_counted)

    async def _answer(self, by_method: Mapping[str, Endpoint], request: Request) -> Response:
        scope = request.scope
        endpoint = by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        scope["label"] = endpoint.label
        access = self._auth.admit(endpoint.access, dict(scope["headers"]))
        if len(query := scope["query_string"]) > MOST_QUERY_BYTES:
            message = f"the query is over {MOST_QUERY_BYTES:,} bytes"
            raise ApiError(message, "query", HTTPStatus.REQUEST_URI_TOO_LONG)
        body = await _read_body(request) if endpoint.body else b""
        arguments = endpoint.arguments(scope["path_params"].get(endpoint.id, ""), query, body)
        if endpoint.asks_access:
            arguments["access"] = access
        return _json(await endpoint.handler(self._service, **arguments))

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            watching = self._monitor, self._reporter
            async with running(self._settings, self._status, *watching) as self._service:
                if self._reporter:
                    stop_with_parent()
                    gc.freeze()  # A full collection of what was imported would stall requests.
                    log.info("Ready", generation=self._service.breaker.live.generation)
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except HeadraceError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})


async def _read_body(request: Request) -> bytes:
    # A browser lets no other site's page send this type.
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        message = "send the body with `Content-Type: application/json`"
        raise ApiError(message, "Content-Type", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            message = f"the body is over {MOST_BODY_BYTES:,} bytes; send it in parts"
            raise ApiError(message, "body", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return bytes(body)


def _json(content: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(_encode(content), status, {**_ALWAYS, **headers}, "application/json")


def _failure(error: Exception) -> Response:
    """A server's own words go to the log only: they may name its address or another user."""
    match error:
        case ApiError():
            return _json(Failure(error.problem), error.status, error.headers)
        case HTTPException(status_code=404):
            message = "no such path; /openapi.json lists them, and a / in an id is written %2F"
            return _json(Failure(Problem(message, "path")), 404)
        case HTTPException(status_code=405, headers={"Allow": allowed}):
            problem = Problem(f"this path takes {allowed}", "method")
            return _json(Failure(problem), 405, {"allow": allowed})
        case ClientDisconnect():
            return _json(Failure(Problem("the body was cut short", "body")), 400)
    log.error("A request failed", reason=str(error), exc_info=not isinstance(error, HeadraceError))
    if isinstance(error, Outage):
        problem = Problem("Redis or Kafka is not answering; send the request again")
        return _json(Failure(problem), 503, {"retry-after": "1"})
    return _json(Failure(Problem("the request failed; the server's log says why")), 500)
