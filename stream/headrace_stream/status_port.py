"""The server of probes and metrics, with bounds on what its clients can hold."""

import io
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

MOST_HEAD_BYTES = 16_000
MOST_CONNECTIONS = 32
CONNECTION_SECONDS = 10


class StatusServer(ThreadingTCPServer):
    """Unlike `HTTPServer`, it does not wait on DNS to learn its own name."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def server_activate(self) -> None:
        super().server_activate()
        self._opened: dict[socket.socket, float] = {}

    def process_request(self, request: Any, client_address: Any) -> None:
        self._opened[request] = time.monotonic()
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._opened.pop(request, None)
        super().close_request(request)

    def service_actions(self) -> None:
        """Runs after each new connection too. The oldest go, so a probe always gets in."""
        for newer, (connection, opened) in enumerate(reversed(self._opened.copy().items())):
            if newer >= MOST_CONNECTIONS or time.monotonic() - opened > CONNECTION_SECONDS:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class StatusHandler(BaseHTTPRequestHandler):
    def handle(self) -> None:
        head, line = b"", b""
        with suppress(ConnectionError):
            while line not in (b"\r\n", b"\n"):
                if not (line := self.rfile.readline(MOST_HEAD_BYTES + 1 - len(head))):
                    return
                if len(head := head + line) > MOST_HEAD_BYTES:
                    self.requestline = self.request_version = self.command = ""
                    return self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
            self.rfile.close()
            self.rfile = io.BytesIO(head)
            self.handle_one_request()
