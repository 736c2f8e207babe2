"""`refit`, `rollback` and `status`."""

import asyncio
import os
import signal
import threading
from typing import Annotated

import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import RATINGS, REDIS, AsJson, with_settings
from headrace_cli.terminal import say, show_json, show_table

app = typer.Typer()


@app.command()
@with_settings(REDIS, RATINGS)
def refit(
    context: CommandContext,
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
    # Workers on this machine go first. Threads inherit the priority, so none may start before this.
    os.nice(10)
    from headrace.reports.generations import describe, gate_rows, ratings_row
    from headrace_batch import refit as job
    from headrace_batch.distributed import cluster_module

    if dask is not None:
        if not dask.strip():
            raise typer.BadParameter("--dask needs a scheduler's address, such as tcp://host:8786")
        context.settings = context.settings.model_copy(update={"dask_address": dask})
    if context.settings.dask_address:
        cluster_module()  # A missing extra is reported now, and not at night.
    if nightly:
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        job.refit_nightly(context.store, context.settings, stop)
    else:
        generation = job.refit(context.store, context.settings, force)
        say(f"Promoted {describe(generation)}")
        show_table([ratings_row(generation), *gate_rows(generation.gate)])


@app.command()
@with_settings(REDIS)
def rollback(context: CommandContext) -> None:
    """Serve the generation before the current one."""
    from headrace.reports.generations import describe
    from headrace_batch import refit as job

    say(f"Rolled back to {describe(job.rollback(context.store, context.settings))}")


@app.command()
@with_settings(REDIS)
def status(context: CommandContext, as_json: AsJson = False) -> None:
    """Show what needs attention, generations, the last refit, the store and outcomes."""
    from headrace.reports import status as job
    from headrace_stream.kafka.backlog import watch_briefly

    found = job.status(context.store, asyncio.run(watch_briefly(context.store, context.settings)))
    if as_json:
        show_json(found)
    else:
        show_table(job.status_rows(found))
