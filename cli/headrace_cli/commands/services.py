"""`worker`, `produce` and `serve`."""

from pathlib import Path
from typing import Annotated

import typer

from headrace_cli.context import CommandContext
from headrace_cli.options import (
    API,
    COLUMNS,
    FILE_HELP,
    KAFKA,
    RATINGS,
    REDIS,
    ROWS_REFUSED,
    DryRun,
    with_settings,
)
from headrace_cli.terminal import progress_bar, say

app = typer.Typer()


@app.command()
@with_settings(REDIS, KAFKA, COLUMNS, RATINGS)
def worker(
    context: CommandContext,
    file: Annotated[
        Path | None, typer.Option(help="Take this file's events, not Kafka's, then exit.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Consume events and keep each user's list fresh."""
    if dry_run:
        from headrace_cli.dry_run import try_files, try_topic

        raise typer.Exit(
            try_files([file], context.settings) if file else try_topic(context.settings)
        )
    if file is None:
        from headrace_stream.worker.worker import run_worker

        run_worker(context.settings)
        return

    from headrace_cli.file_notes import skipped, warn_of_unknown_types
    from headrace_stream.worker.from_file import run_file

    with progress_bar(file.name) as progress:
        counters = run_file(file, context.settings, progress)
    say(
        f"{file}: {counters.stored:,} events stored, {counters.duplicates:,} duplicates, "
        f"{skipped(counters.skipped)}{counters.dead_letters:,} dead letters, "
        f"{counters.lists:,} lists published"
    )
    warn_of_unknown_types(counters.unknown_types)


@app.command()
@with_settings(KAFKA, COLUMNS)
def produce(context: CommandContext, file: Annotated[Path, typer.Argument(help=FILE_HELP)]) -> None:
    """Send a file's events to the Kafka topic, in time order."""
    from headrace_cli.file_notes import tell_of_other_rows
    from headrace_stream.jobs.produce import produce_file

    with progress_bar(file.name) as progress:
        sent, read = produce_file(file, context.settings, progress)
    say(f"{file}: {sent:,} events sent to {context.settings.kafka_topic}")
    tell_of_other_rows(file, read)
    if read.refused:
        raise typer.Exit(ROWS_REFUSED)


@app.command()
@with_settings(API, REDIS, KAFKA)
def serve(context: CommandContext) -> None:
    """Serve lists over HTTP, with the console."""
    from headrace.kernels.cpus import cpu_count
    from headrace.reports.status import status
    from headrace_cli.logs import configure_logs
    from headrace_stream import api

    settings = context.settings
    if "api_processes" not in settings.model_fields_set:
        fitting = min(settings.api_processes, cpu_count())  # It knows a container's limit.
        settings = settings.model_copy(update={"api_processes": fitting})
    api.serve(settings, status, prepare=configure_logs)
