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
    import loky

    from headrace_batch.status import status
    from headrace_cli.terminal import configure_logs
    from headrace_stream import api

    if "api_processes" not in settings.model_fields_set:
        fitting = min(settings.api_processes, loky.cpu_count())  # It knows a container's limit.
        settings = settings.model_copy(update={"api_processes": fitting})
    api.serve(settings, status, prepare=configure_logs)
