"""Each Dask worker holds one shard of the users, in an actor. This module calls those actors."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any, Literal, Self, TypeVar

from headrace.data.histories import Histories
from headrace.errors import HeadraceError, Outage
from headrace.training.als import LocalAlsTrainer
from headrace.training.thinning import SummedLikes
from headrace.training.timeline import LocalTimeline

Result = TypeVar("Result")

_POLL_SECONDS = 0.5


class ShardLost(Outage):
    """A shard's worker has died, or cannot be reached."""


@dataclass(slots=True)
class Payload:
    """Wraps a call or a reply. Dask would take a bare tuple or list apart, and change its type."""

    content: Any

    def take(self) -> Any:
        """Empties it, because Dask holds on to payloads until the next garbage collection."""
        content, self.content = self.content, None
        return content


class Shard:
    """The actor. Its attributes are set one after another as the refit goes on."""

    histories: Histories
    names: dict[int, str]
    summed: SummedLikes
    timeline: LocalTimeline
    als: LocalAlsTrainer

    def run(self, call: Payload) -> Payload:
        attribute, work, arguments = call.take()
        return Payload(work(getattr(self, attribute) if attribute else self, *arguments))


class Shards:
    """Calls a function on all shards at once. Its first argument is the worker's `Shard`.

    Dask drops the actors when the client goes, so a killed refit leaves nothing behind.
    """

    def __init__(self, client: Any, addresses: list[str]) -> None:
        self._client, self._addresses, self._attribute = client, addresses, ""
        ours = metadata.version("headrace")
        mend = f"install Headrace {ours} for the scheduler and every worker"
        try:
            # This comes first, because a worker exits if it is sent an actor that it cannot import.
            # A lambda is sent by value, so a worker can run it without this module.
            versions = client.run(lambda: metadata.version("headrace"), workers=addresses)
            for address, theirs in versions.items():
                if theirs != ours:
                    raise HeadraceError(
                        f"the Dask worker at {address} has Headrace {theirs}; {mend}"
                    )
            start = partial(client.submit, Shard, actor=True, pure=False)
            self._futures = [start(workers=[address]) for address in addresses]
            self._actors = [self._wait(future) for future in self._futures]
        except OSError as error:
            raise ShardLost(str(error)) from None
        except (ImportError, RuntimeError) as error:
            raise HeadraceError(
                f"the Dask cluster cannot load the refit: {error}; {mend}"
            ) from None

    def __len__(self) -> int:
        return len(self._addresses)

    def on(self, attribute: Literal["histories", "timeline", "als"]) -> Self:
        """The same shards, but a function's first argument is this attribute of the `Shard`."""
        view = copy(self)
        view._attribute = attribute
        return view

    def call(self, work: Callable[..., Result], *arguments: object) -> list[Result]:
        """Every shard gets the same arguments."""
        return self.call_each(work, [arguments] * len(self))

    def call_each(
        self, work: Callable[..., Result], arguments: Iterable[Iterable[object]]
    ) -> list[Result]:
        """Each shard gets arguments of its own."""
        calls = [Payload((self._attribute, work, own)) for own in arguments]
        try:
            replies = [actor.run(call) for actor, call in zip(self._actors, calls, strict=True)]
        except RuntimeError as error:  # This is how an actor says that its worker is gone.
            raise ShardLost(str(error)) from None
        results = [self._wait(reply).take() for reply in replies]
        for call in calls:
            call.take()
        return results

    def _wait(self, reply: Any) -> Any:
        """Polls, because Dask would wait for ever for a task that is tied to a dead worker."""
        try:
            while True:
                with suppress(TimeoutError):
                    return reply.result(_POLL_SECONDS)
                if any(future.status in ("lost", "cancelled") for future in self._futures):
                    raise ShardLost("the scheduler no longer has its shard")
                if gone := set(self._addresses) - self._client.nthreads().keys():
                    raise ShardLost(f"{', '.join(gone)} left the cluster")
        except (OSError, CancelledError) as error:
            raise ShardLost(str(error)) from None
