"""Running a worker: as the process's job, or in a thread beside something else."""

import asyncio
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

import uvloop

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace_stream.health import STALL_SECONDS, serve_status
from headrace_stream.worker import Worker


def run_worker(settings: Settings) -> None:
    """Consumes Kafka until SIGTERM or SIGINT, then drains, commits and returns."""

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await worker.run(stop)

    worker = Worker(settings)
    with serve_status(worker.health, worker.metrics.registry, settings):
        uvloop.run(until_signalled())


@contextmanager
def worker_in_background(settings: Settings) -> Iterator[Worker]:
    """Enters once the worker is ready. Leaving drains and commits, and raises what it raised."""
    worker, stop, loop = Worker(settings), asyncio.Event(), uvloop.new_event_loop()
    with (
        serve_status(worker.health, worker.metrics.registry, settings) as worker.metrics_port,
        closing(loop),
        ThreadPoolExecutor(1, thread_name_prefix="headrace-worker") as thread,
    ):
        running = thread.submit(loop.run_until_complete, worker.run(stop))
        try:
            _wait_until_ready(worker, running)
            yield worker
        finally:
            loop.call_soon_threadsafe(stop.set)
            running.result()


def _wait_until_ready(worker: Worker, running: Future[None]) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    while (obstacles := worker.health.obstacles()) and not running.done():
        if time.monotonic() > deadline:
            raise HeadraceError(f"The worker did not become ready ({'; '.join(obstacles)})")
        time.sleep(0.02)
    if running.done():
        running.result()
