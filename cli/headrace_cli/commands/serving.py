"""`serve`."""

from typing import TYPE_CHECKING

import typer

from headrace_cli.options import API, KAFKA, REDIS, with_settings

if TYPE_CHECKING:
    from headrace.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(API, REDIS, KAFKA)
def serve(settings: "Settings") -> None:
    """Serve lists over HTTP, with the console."""
    from headrace_batch.status import status
    from headrace_cli.terminal import configure_logs
    from headrace_stream import api

    api.serve(settings, status, prepare=configure_logs)
