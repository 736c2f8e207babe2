"""`worker` and `produce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli.options import COLUMNS, KAFKA, REDIS, with_settings

if TYPE_CHECKING:
    from headrace.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(REDIS, KAFKA, COLUMNS)
def worker(
    settings: "Settings",
    file: Annotated[
        Path | None, typer.Option(help="Take this file's events, not Kafka's, then exit.")
    ] = None,
) -> None:
    """Consume events and keep each user's list fresh."""
    if file is None:
        from headrace_stream.service import run_worker

        run_worker(settings)
        return

    from headrace_cli.terminal import progress_bar, say
    from headrace_stream.replay import run_file

    with progress_bar(file.name) as progress:
        tally = run_file(file, settings, progress)
    say(f"{tally.stored:,} events stored")
