"""Jobs that end together. A fatal error wins over a cancellation, and that over an outage."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from headrace.errors import Outage

Result = TypeVar("Result")


async def first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Runs the jobs until one ends, cancels the others and waits for them to wind up."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await wind_up(asyncio.gather(*tasks, return_exceptions=True))
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        for error in errors:
            if not isinstance(error, Outage):
                raise error
    if errors:
        raise errors[0]


async def wind_up(work: Awaitable[Result]) -> Result:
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
