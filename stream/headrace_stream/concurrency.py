"""Tasks that end together, the thread of the batches, and waits between retries."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import structlog

from headrace.errors import Outage

log = structlog.get_logger()

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 5.0


async def first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Runs the jobs until one ends, cancels the others and waits for them.

    A fatal error wins over a cancellation, and that over an outage.
    """
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await finish_shielded(asyncio.gather(*tasks, return_exceptions=True))
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        for error in errors:
            if not isinstance(error, Outage):
                raise error
    if errors:
        raise errors[0]


async def finish_shielded(work: Awaitable[Result]) -> Result:
    """For a `finally`. A cancellation is put off until the next wait, so it replaces no error."""
    job, cancelled = asyncio.ensure_future(work), False
    while not job.done():
        try:
            await asyncio.wait([job])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and (task := asyncio.current_task()):
        task.cancel()
    return job.result()


class StepThread(ThreadPoolExecutor):
    """Leaves the event loop free for Kafka's heartbeats, however long a batch takes."""

    def __init__(self) -> None:
        super().__init__(1, thread_name_prefix="headrace-step")
        self.helper = ThreadPoolExecutor(1, thread_name_prefix="headrace-ahead")
        """Appends the next batch of a backlog."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.helper.shutdown()

    async def call(
        self, work: Callable[Arguments, Result], *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        return await asyncio.wrap_future(self.submit(work, *given, **named))


class Backoff:
    def __init__(self) -> None:
        self._ceiling = _SHORTEST_WAIT

    def after(self, outage: Outage) -> float:
        """Logs the outage and gives the seconds to wait. Jitter keeps a fleet out of step."""
        seconds = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, _LONGEST_WAIT)
        log.warning("Outage; trying again", cause=str(outage), seconds=round(seconds, 1))
        return seconds

    def reset(self) -> None:
        self._ceiling = _SHORTEST_WAIT
