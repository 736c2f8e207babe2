"""Running the API: in processes of its own, or in a thread beside something else."""

import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import structlog
import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.api.auth import check_address
from headrace_stream.api.connections import Connection
from headrace_stream.monitoring.health import serve_status
from headrace_stream.monitoring.multiprocess import Reporter, Reports
from headrace_stream.monitoring.series import registry_of

if TYPE_CHECKING:
    from headrace_stream.api.app import App
    from headrace_stream.api.state import StatusOf
    from headrace_stream.monitoring.monitor import Monitor

log = structlog.get_logger()

_NOT_STARTED = "the API could not start; the log says why"


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # If the supervisor keeps the child's end of the pipe open, it does not see the child die,
        # and the health check waits for its whole timeout.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()


class _SayReady:
    """uvicorn calls this regularly once the process listens, which is after the app has started."""

    _said = False

    async def __call__(self) -> None:
        if not self._said:
            self._said = True
            log.info("Ready")


def serve(settings: Settings, status: "StatusOf", prepare: Callable[[], None]) -> None:
    """Serves until SIGTERM or SIGINT, and finishes open requests. Each process runs `prepare`."""
    reports = Reports()
    with _reserved(settings) as (listener, url), reports.collecting() as reporter:
        log.info("Starting the API", url=url, processes=settings.api_processes)
        make_app = partial(_app, settings, status, None, reporter, prepare)
        stack = web_stack(make_app, settings.api_processes)
        stack.callback_notify = _SayReady()
        supervisor = _Supervisor(stack, [one_for_each_process(listener)])
        with serve_status(None, registry_of(reports.readings), settings):
            supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise HeadraceError(_NOT_STARTED)


@contextmanager
def serve_in_background(
    settings: Settings, status: "StatusOf | None" = None, monitor: "Monitor | None" = None
) -> Iterator[str]:
    """Enters once it answers, and gives the base URL. `status` answers /v1/status."""
    with (
        _reserved(settings) as (listener, url),
        ThreadPoolExecutor(1, thread_name_prefix="headrace-api") as thread,
    ):
        server = uvicorn.Server(web_stack(partial(_app, settings, status, monitor)))
        running = thread.submit(server.run, [listener])
        try:
            while not server.started:
                if running.done():
                    raise HeadraceError(_NOT_STARTED) from running.exception()
                time.sleep(0.02)
            yield url
        finally:
            server.should_exit = True


def web_stack(make_app: Callable[[], Any], processes: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        interface="asgi3",
        workers=processes,
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # Paths hold user ids.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=20,
        timeout_worker_healthcheck=60,
    )


def _app(
    settings: Settings,
    status: "StatusOf | None",
    monitor: "Monitor | None",
    reporter: Reporter | None = None,
    prepare: Callable[[], None] | None = None,
) -> "App":
    try:
        if prepare:
            prepare()
        from headrace_stream.api.app import App  # The supervisor needs no engine.
        from headrace_stream.api.state import running
        from headrace_stream.monitoring.monitor import Monitor

        monitor = monitor or Monitor(settings)
        return App(settings, monitor, running(settings, status, monitor, reporter))
    except Exception:
        # uvicorn would hide a TypeError's traceback, and after any other error try again for ever.
        log.exception("The API could not start")
        sys.exit(STARTUP_FAILURE)


@contextmanager
def _reserved(settings: Settings) -> Iterator[tuple[socket.socket, str]]:
    check_address(settings)
    Store.open(settings).close()  # So that a wrong redis_url is told once, and plainly.
    host, port = settings.api_host, settings.api_port
    shown = f"[{host}]" if ":" in host else host
    try:
        listener = bound(host, port)
    except OSError as error:
        raise HeadraceError(
            f"the API cannot listen on {shown}:{port} ({error.strerror}); change --host or --port"
        ) from None
    with listener:
        yield listener, f"http://{shown}:{listener.getsockname()[1]}"


def bound(host: str, port: int, shared: bool = False) -> socket.socket:
    """A socket that does not listen yet. Unless it is `shared`, a port in use is an error."""
    own = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        own.bind((host, port))
    except OSError:
        own.close()
        raise
    return own


def one_for_each_process(reserved: socket.socket) -> socket.socket:
    """Stands for a socket in the supervisor, and becomes a new one in each of its processes.

    On a shared socket the first process to wake takes a client's whole pool of connections. With
    SO_REUSEPORT, Linux spreads them, and only over processes that have begun to listen.
    """
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return cast(socket.socket, _SocketOnUnpickling(*reserved.getsockname()[:2]))


class _SocketOnUnpickling:
    def __init__(self, host: str, port: int) -> None:
        self._arguments = host, port, True

    def __reduce__(self) -> tuple[Callable[..., socket.socket], tuple[str, int, bool]]:
        return bound, self._arguments
