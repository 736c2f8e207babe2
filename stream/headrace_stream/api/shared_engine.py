"""The one engine of an API process, which its event loop and the thread of posted events share."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from headrace.ranking.pipeline import Plans
from headrace.settings import Settings
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store

Result = TypeVar("Result")


class SharedEngine(LiveEngine):
    """Both may rank at once. It learns only on the loop, while the thread is idle or waits."""

    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store, settings, checkpoints=False)
        self.plans: Plans = {}
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="headrace-step")
        self._jobs: set[Future[Any]] = set()

    async def in_thread(self, work: Callable[..., Result], *given: Any) -> Result:
        job = self._thread.submit(work, *given)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return await asyncio.wrap_future(job)

    async def catch_up_in_turn(self) -> None:
        if self._jobs:
            await self.in_thread(self.catch_up)
        else:
            self.catch_up()

    def catch_up(self) -> None:
        async def on_the_loop() -> None:
            self.catch_up()

        if threading.get_ident() != self._loop_thread:
            return asyncio.run_coroutine_threadsafe(on_the_loop(), self._loop).result()
        self.plans.clear()
        super().catch_up()

    async def stop(self) -> None:
        """The loop must run until the thread has ended."""
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)
        self.close()
