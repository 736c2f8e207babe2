"""The one thread on which a worker talks to Redis and runs the model."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class StepThread(ThreadPoolExecutor):
    """Leaves the event loop free for Kafka's heartbeats, however long a batch takes."""

    def __init__(self) -> None:
        super().__init__(1, thread_name_prefix="headrace-step")

    async def call(
        self, work: Callable[Arguments, Result], *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        return await asyncio.wrap_future(self.submit(work, *given, **named))
