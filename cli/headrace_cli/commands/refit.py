"""`refit`, `rollback` and `status`."""

import os
import signal
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli.options import RATINGS, REDIS, AsJson, with_settings

if TYPE_CHECKING:
    from headrace.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(REDIS, RATINGS)
def refit(
    settings: "Settings",
    nightly: Annotated[
        bool, typer.Option("--nightly", help="Stay, and refit every day at refit_at.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Promote it even if the gate finds it clearly worse, and apply a retention "
            "that removes most events.",
        ),
    ] = False,
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Share the work among a Dask scheduler's workers."),
    ] = None,
) -> None:
    """Fit a new generation to all histories. It is promoted unless it is clearly worse."""
    if force and nightly:
        raise typer.BadParameter("--force is for one refit, and cannot go with --nightly")
    os.nice(10)  # Workers on the same machine go first. Threads inherit it, so before any start.
    from headrace.store.store import Store
    from headrace_batch import refit as job
    from headrace_batch.distributed import cluster_module
    from headrace_cli.reports import describe, gate_rows, ratings_row
    from headrace_cli.terminal import say, show_table

    if dask is not None:
        if not dask.strip():
            raise typer.BadParameter("--dask needs a scheduler's address, such as tcp://host:8786")
        settings = settings.model_copy(update={"dask_address": dask})
    if settings.dask_address:
        cluster_module()  # A missing extra is reported now, and not at night.
    with Store.open(settings) as store:
        if nightly:
            stop = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            job.refit_nightly(store, settings, stop)
        else:
            generation = job.refit(store, settings, force)
            say(f"Promoted {describe(generation)}")
            show_table([ratings_row(generation), *gate_rows(generation.gate)])


@app.command()
@with_settings(REDIS)
def rollback(settings: "Settings") -> None:
    """Serve the generation before the current one."""
    from headrace.store.store import Store
    from headrace_batch import refit as job
    from headrace_cli.reports import describe
    from headrace_cli.terminal import say

    with Store.open(settings) as store:
        say(f"Rolled back to {describe(job.rollback(store, settings))}")


@app.command()
@with_settings(REDIS)
def status(settings: "Settings", as_json: AsJson = False) -> None:
    """Show generations, the last refit, the store and outcomes."""
    from headrace.reports import status as job
    from headrace.store.store import Store
    from headrace_cli.reports import status_rows
    from headrace_cli.terminal import show_json, show_table

    with Store.open(settings) as store:
        found = job.status(store)
    if as_json:
        show_json(found)
    else:
        show_table(status_rows(found))
