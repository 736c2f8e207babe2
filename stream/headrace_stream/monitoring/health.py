"""Whether the worker is alive and ready, and the HTTP server that says so."""

import errno
import io
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import structlog
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from headrace.errors import HeadraceError
from headrace.settings.services import WorkerSettings

log = structlog.get_logger()

DEFAULT_PORTS = range(9464, 9564)
STALL_SECONDS = 300
"""Longer than any timeout, and than compiling the kernels."""
MOST_HEAD_BYTES = 16_000
MOST_CONNECTIONS = 32
CONNECTION_SECONDS = 10


class Health:
    """A worker is alive unless it needs a restart, and ready while it turns events into lists."""

    def __init__(self) -> None:
        self._blocked = {"worker": "starting"}
        self._last_beat = time.monotonic()

    def heartbeat(self) -> None:
        """Called on each pass of the worker's loop, even while Redis or Kafka is down."""
        self._last_beat = time.monotonic()

    def block(self, part: str, reason: str) -> None:
        self._blocked[part] = reason

    def clear(self, part: str) -> None:
        self._blocked.pop(part, None)

    def stalls(self) -> list[str]:
        silence = time.monotonic() - self._last_beat
        return [f"worker: no progress for {silence:.0f} s"] if silence > STALL_SECONDS else []

    def not_ready_reasons(self) -> list[str]:
        reasons = [f"{part}: {reason}" for part, reason in self._blocked.copy().items()]
        return reasons + self.stalls()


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
        """Closes the oldest connections, so that a probe can always connect."""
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


@contextmanager
def serve_status(
    health: Health | None, registry: CollectorRegistry, settings: WorkerSettings
) -> Iterator[int]:
    """Serves from threads of its own, so it answers while the worker is stuck. Gives the port."""
    checks = {"/healthz": health.stalls, "/readyz": health.not_ready_reasons} if health else {}

    class Handler(StatusHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self.answer(200, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path in checks:
                reasons = checks[path]()
                self.answer(503 if reasons else 200, "\n".join([*(reasons or ["ok"]), ""]).encode())
            else:
                self.answer(404, f"try {' or '.join(['/metrics', *checks])}\n".encode())

        def answer(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Logs nothing, since probes come every few seconds."""

    with _listen(Handler, settings) as server:
        port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("Serving metrics", url=f"http://{settings.metrics_host}:{port}/metrics")
        try:
            yield port
        finally:
            server.shutdown()


def _listen(handler: type[StatusHandler], settings: WorkerSettings) -> StatusServer:
    host = settings.metrics_host
    ports = DEFAULT_PORTS if settings.metrics_port is None else [settings.metrics_port]
    for port in ports:
        try:
            return StatusServer((host, port), handler)
        except OSError as error:
            cause = error.strerror
            if error.errno != errno.EADDRINUSE:
                break
    raise HeadraceError(
        f"Metrics cannot be served on {host}:{port} ({cause}); change metrics_host or metrics_port"
    )
