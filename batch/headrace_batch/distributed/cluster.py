"""Shards as Dask actors, one on each worker, and what happens when a worker is lost."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import structlog
from distributed import Client

from headrace.data.catalog import Catalog
from headrace.engine import Engine
from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.settings.connections import StoreSettings
from headrace.settings.model import ModelSettings
from headrace.store.histories.suppression import NEVER
from headrace.training.invented import invented_items
from headrace.training.timeline import Timeline
from headrace_batch.distributed.shard import (
    Payload,
    Shard,
    installed_version,
    on_histories,
    read,
    start_timeline,
)
from headrace_batch.distributed.timeline import ShardedTimeline

Result = TypeVar("Result")

log = structlog.get_logger()

ATTEMPTS = 4
CONNECT_SECONDS = 10.0
WORKER_SECONDS = 60.0
"""How long a refit waits for a first worker."""
REPLACEMENT_SECONDS = 15.0
"""How long it waits for a lost worker to be replaced, before the others take over its users."""
_POLL_SECONDS = 0.5


class ShardLost(Outage):
    """Its worker has died, or cannot be reached."""


def on_cluster(
    work: Callable[[Timeline], Result],
    settings: Settings,
    cut: int,
    catalog: Catalog | None = None,
    since: int = NEVER,
) -> Result:
    """Runs `work` on what had arrived by the stamp `cut`, and again if a worker is lost.

    All shards are then read anew: an erasure since the cut would leave one that was read again
    out of step with the rest.
    """
    workers = 1
    for attempt in range(1, ATTEMPTS + 1):
        with connected(str(settings.dask_address)) as client:
            shards = DaskShards(client, _workers(client, workers))
            workers = len(shards)
            log.info("refitting on Dask", workers=workers, attempt=attempt)
            try:
                return work(shards.timeline(settings, cut, catalog, since))
            except ShardLost as error:
                log.warning("a Dask worker was lost", reason=str(error))
    raise HeadraceError(
        f"the refit lost a Dask worker in each of {ATTEMPTS} attempts; see the workers' logs. "
        "If they ran out of memory, add workers. This machine must reach each worker's own port"
    )


@contextmanager
def connected(address: str) -> Iterator[Any]:
    # Calls go straight to the workers, so the scheduler sees neither settings nor events.
    try:
        client = Client(address, timeout=CONNECT_SECONDS, direct_to_workers=True)  # type: ignore[no-untyped-call]
    except OSError as error:
        raise Outage(
            f"no Dask scheduler answers at {address} (dask_address); start one, or check the "
            "address"
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise HeadraceError(
            f"Dask cannot use {address!r} (dask_address): {error}; give one such as tcp://host:8786"
        ) from error
    with client:
        yield client


def _workers(client: Any, hoped_for: int) -> list[str]:
    for least, seconds in (hoped_for, REPLACEMENT_SECONDS), (1, WORKER_SECONDS):
        try:
            client.wait_for_workers(least, seconds)
        except TimeoutError:
            continue
        if addresses := sorted(client.nthreads()):
            return addresses
    raise Outage(f"the Dask scheduler at {client.scheduler.address} has no workers; start some")


class DaskShards:
    """Dask drops the actors when the client goes, so a killed refit leaves nothing behind."""

    def __init__(self, client: Any, addresses: list[str]) -> None:
        self._client, self._addresses = client, addresses
        self._futures = [
            client.submit(Shard, actor=True, workers=[address], pure=False) for address in addresses
        ]
        self._actors: list[Any] = []

    def __len__(self) -> int:
        return len(self._addresses)

    def timeline(
        self, settings: Settings, cut: int, catalog: Catalog | None = None, since: int = NEVER
    ) -> ShardedTimeline:
        self._start_actors()
        # Kafka's and the API's secrets stay here.
        store, model = (
            kind.model_construct(**{name: getattr(settings, name) for name in kind.model_fields})
            for kind in (StoreSettings, ModelSettings)
        )
        count = len(self)
        self.ask_each(read, [(store, model, cut, index, count, since) for index in range(count)])
        ignored = invented_items(partial(self.ask, on_histories), catalog)
        return ShardedTimeline(Engine(settings), self, self.ask(start_timeline, model, ignored))

    def ask(self, work: Callable[..., Result], *arguments: object) -> list[Result]:
        return self.ask_each(work, [arguments] * len(self))

    def ask_each(
        self, work: Callable[..., Result], arguments: Sequence[Sequence[object]]
    ) -> list[Result]:
        calls = [Payload((work, own)) for own in arguments]
        try:
            replies = [actor.run(call) for actor, call in zip(self._actors, calls, strict=True)]
        except RuntimeError as error:  # How an actor says that its worker is gone.
            raise ShardLost(str(error)) from None
        results = [self._wait(reply).take() for reply in replies]
        for call in calls:
            call.take()
        return results

    def _start_actors(self) -> None:
        ours = installed_version()
        mend = f"install Headrace {ours} for the scheduler and every worker"
        try:
            self._actors = [self._wait(future) for future in self._futures]
        except (ImportError, RuntimeError) as error:
            raise HeadraceError(
                f"the Dask cluster cannot load the refit: {error}; {mend}"
            ) from None
        for address, theirs in zip(self._addresses, self.ask(installed_version), strict=True):
            if theirs != ours:
                raise HeadraceError(f"the Dask worker at {address} has Headrace {theirs}; {mend}")

    def _wait(self, reply: Any) -> Any:
        """Dask alone would wait for ever for a task that is tied to a dead worker."""
        while True:
            try:
                return reply.result(_POLL_SECONDS)
            except TimeoutError:
                self._check()
            except (OSError, CancelledError) as error:
                raise ShardLost(str(error)) from None

    def _check(self) -> None:
        if any(future.status in ("lost", "cancelled") for future in self._futures):
            raise ShardLost("the scheduler no longer has its shard")
        try:
            gone = set(self._addresses) - self._client.nthreads().keys()
        except OSError as error:
            raise ShardLost(str(error)) from None
        if gone:
            raise ShardLost(f"{', '.join(gone)} left the cluster")
