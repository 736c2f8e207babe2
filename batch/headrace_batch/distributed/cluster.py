"""Connects a refit to a Dask cluster, and starts it again when a worker is lost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from distributed import Client

from headrace.data.catalog import Catalog
from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.histories.suppression import NEVER
from headrace.training.timeline import Timeline
from headrace_batch.distributed.shards import Result, ShardLost, Shards
from headrace_batch.distributed.timeline import read_timeline

log = structlog.get_logger()

ATTEMPTS = 4
CONNECT_SECONDS = 10.0
WORKER_SECONDS = 60.0
"""How long a refit waits for a first worker."""
REPLACEMENT_SECONDS = 15.0
"""How long it waits for a lost worker to be replaced, before the others take over its users."""


def on_cluster(
    work: Callable[[Timeline], Result],
    settings: Settings,
    cut: int,
    catalog: Catalog | None = None,
    since: int = NEVER,
) -> Result:
    """Runs `work` on what had arrived by the stamp `cut`, and again if a worker is lost.

    All shards are then read again, and not only the lost one. A user may have been erased since
    the cut, so a shard that was read later might not agree with the others.
    """
    workers = 1
    for attempt in range(1, ATTEMPTS + 1):
        with connected(str(settings.dask_address)) as client:
            addresses = _workers(client, workers)
            workers = len(addresses)
            log.info("refitting on Dask", workers=workers, attempt=attempt)
            try:
                return work(read_timeline(Shards(client, addresses), settings, cut, catalog, since))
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
