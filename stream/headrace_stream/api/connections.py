"""uvicorn's protocol, with bounds on what a client can hold before any key is checked.

No public option of uvicorn or Granian limits the time to send a body or to read an answer.
"""

import asyncio
from collections import deque
from http import HTTPStatus
from operator import attrgetter
from time import monotonic
from typing import Any, cast

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from headrace.answers import Failure, Problem

MOST_HEAD_BYTES = 64_000
MOST_HEADERS = 100
MOST_PIPELINED = 64
MOST_CONNECTIONS = 900
"""For each process. With its other files, that fits the usual limit of 1,024."""
REQUEST_SECONDS = 20
IDLE_SECONDS = 75
"""Longer than a load balancer's limit, or it would send requests on a closing connection."""
_STEP_BYTES = 8000


class Connection(HttpToolsProtocol):
    """Time is counted by one tick a second, so that a request sets no timer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._receiving, self._seconds_left, self._head_bytes = True, REQUEST_SECONDS, 0
        self._used = monotonic()
        # uvicorn calls `self.app` for each request, in the order in which the requests came.
        self._application, self.app = self.app, self._answer
        self._unanswered = deque[RequestResponseCycle]()
        self._timer = self.loop.call_later(1, self._tick)
        if len(self.connections) > MOST_CONNECTIONS:
            # The longest unused one is closed. Otherwise silent clients could keep everyone out.
            waiting = (each for each in cast(set[Connection], self.connections) if not each._busy())
            min(waiting, key=attrgetter("_used"))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), _STEP_BYTES):
            if not self._receiving:
                self._receiving, self._seconds_left = True, REQUEST_SECONDS
            part = data[start : start + _STEP_BYTES]
            self._head_bytes += len(part)
            self._parse(part)
            if self._head_bytes and (
                self._head_bytes > MOST_HEAD_BYTES or len(self.headers or ()) > MOST_HEADERS
            ):
                message = f"the headers are over {MOST_HEAD_BYTES:,} bytes or {MOST_HEADERS} lines"
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)
            elif len(self.pipeline) > MOST_PIPELINED:
                self._drop()
            if self.transport.is_closing():
                return

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                return self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self._refuse(HTTPStatus.BAD_REQUEST, "this server is not a proxy")
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")

    def _decline_upgrade(self) -> bytes:
        """Gives the request's head without its `Upgrade`, for a new parser to read again.

        Java's client offers HTTP/2 in this way. The parser takes the offer as accepted, and would
        skip the request's body.
        """
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's has.
        return b"\r\n".join([*lines, b"", b""])

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # What follows counts again: a chunked body may end in headers.
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._receiving, self._seconds_left, self._head_bytes = False, IDLE_SECONDS, 0
        self._used = monotonic()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()  # It starts the next request.
        else:
            self.flow.resume_reading()  # uvicorn would also set an idle timer; `_tick` does that.

    async def _answer(self, scope: Any, receive: Any, _: Any) -> None:
        """Sends the head and the body in one write. uvicorn's two would wake the client twice."""
        cycle = self._unanswered.popleft()
        messages: list[Any] = []

        async def send(message: Any) -> None:
            messages.append(message)

        try:
            await self._application(scope, receive, send)
            if self.flow.write_paused:
                await self.flow.drain()
        except BaseException:
            self._drop()
            raise
        finally:
            cycle.response_started = cycle.response_complete = True
        if not self.transport.is_closing():
            self._write(cycle, *messages)

    def _write(self, cycle: RequestResponseCycle, start: Any, end: Any) -> None:
        lines = list(map(b": ".join, (*cycle.default_headers, *start["headers"])))
        if not cycle.keep_alive:
            lines.append(b"connection: close")
        lines += b"", b"" if cycle.scope["method"] == "HEAD" else end["body"]
        self.transport.write(STATUS_LINE[start["status"]] + b"\r\n".join(lines))
        if cycle.keep_alive:
            self.on_response_complete()
        else:
            self.transport.close()

    def _busy(self) -> bool:
        """Whether the client waits for the server, and not the other way round."""
        if self._receiving or self.cycle is None:
            return False
        return not (self.cycle.response_complete or self.flow.write_paused)

    def _tick(self) -> None:
        self._seconds_left -= not self._busy()
        if self._seconds_left >= 0:
            self._timer = self.loop.call_later(1, self._tick)
        elif self._receiving and self._head_bytes:
            message = f"the request did not arrive within {REQUEST_SECONDS} s"
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, message)
        else:
            self._drop()

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        # While an earlier request is unanswered, the client would take this for its answer.
        if (self.cycle is None or self.cycle.response_complete) and not self.transport.is_closing():
            body = msgspec.json.encode(Failure(Problem(message, "headers")))
            head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
            self.transport.write(STATUS_LINE[status] + head % len(body) + b"\r\n\r\n" + body)
        self._drop()

    def _drop(self) -> None:
        """`close` would wait for ever on a client that does not read."""
        self.connections.discard(self)
        self.transport.abort()
